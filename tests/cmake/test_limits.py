import pytest

from kit import write
from provisor.cmake.options import limit_jobs, memory_per_job
from provisor.cmake.output import OutputParser
from provisor.cmake.tree import check_cmake_cache
from provisor.manifest.toolkits import ToolkitVersion
from provisor.support.capacity import cgroup_values
from provisor.support.events import Reporter

GIB = 1024**3


@pytest.mark.parametrize(
    ("memory", "declared", "nvcc", "threads", "jobs"),
    [
        (64, None, False, 1, 16),
        (6, None, False, 4, 6),
        (24, None, True, 1, 6),
        (24, None, True, 2, 3),
        (1, None, True, 1, 1),
        (24, str(8 * GIB), False, 1, 3),
    ],
)
def test_jobs_are_bounded_by_memory(memory, declared, nvcc, threads, jobs):
    assert (
        limit_jobs(
            16, memory * GIB, memory_per_job(declared, ToolkitVersion("cuda", "13.0") if nvcc else None, threads)
        )
        == jobs
    )


def test_cgroup_limits_are_read_from_every_level_of_both_versions(tmp_path):
    files = {
        "own": "4:memory:/old\n0::/a/b\n",
        "a/memory.max": "1000\n",
        "a/b/memory.max": "max\n",
        "memory/old/memory.limit_in_bytes": "7\n",
    }
    write(tmp_path, files)
    assert cgroup_values("memory.max", tmp_path, tmp_path / "own") == [["max"], ["1000"]]
    assert cgroup_values("memory.limit_in_bytes", tmp_path, tmp_path / "own") == [["7"]]


@pytest.mark.parametrize(
    "line",
    [
        'dense.cu(12): error: identifier "x" is undefined',
        r"C:\src\a.cpp(3): error C2065: 'x': undeclared identifier",
        "a.obj : error LNK2019: unresolved external symbol f",
        "a.c:(.text+0x5): undefined reference to `f'",
        "nvcc fatal   : Unsupported gpu architecture 'compute_60'",
        "a.c:1:10: fatal error: b.h: No such file or directory",
    ],
)
def test_the_first_error_of_each_tool_is_found(line):
    watcher = OutputParser(Reporter())
    for text in [
        "[1/9] Building error.c.o",
        "FAILED: a.o",
        "cc -Werror -c a.c",
        "a.c:1: warning: x",
        line,
        "[2/9] Next",
        "b.c:1:1: error: later",
    ]:
        watcher(text)
    assert (watcher.first_error, watcher.failed_command) == ([line], "cc -Werror -c a.c")


def test_readback_allows_cmakes_own_respellings_only():
    wanted = {"A": "ON", "CC": "gcc", "CMAKE_C_FLAGS": "-O1", "B": "ON", "C": "x", "D": "1"}
    cache = {"A": "TRUE", "CC": "/usr/bin/gcc", "CMAKE_C_FLAGS": "-O1 -g", "B": "OFF", "D": "11"}
    assert check_cmake_cache(wanted, cache) == {"B": "OFF", "C": None, "D": "11"}
