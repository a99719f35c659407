"""How many compilers to run at once."""

import os
import re
from pathlib import Path

from provisor.support.environment import environ

_GIB = 1024**3


def memory_per_job(declared: str | None, uses_nvcc: bool, nvcc_threads: int) -> int:
    """Each thread of nvcc compiles one architecture, and can take as much as a whole compiler."""
    each = int(declared) if declared else (4 if uses_nvcc else 1) * _GIB
    return each * (nvcc_threads if uses_nvcc else 1)


def affordable_jobs(cpus: int, memory: int, per_job: int) -> int:
    return max(1, min(cpus, memory // per_job))


def spare_threads(compile_commands: Path, jobs: int) -> dict[str, str]:
    """With fewer CUDA sources than jobs, the rest would idle while nvcc goes through the architectures one by one.

    It is a variable and no flag, so that another number of jobs compiles nothing again.
    """
    commands = compile_commands.read_bytes() if compile_commands.is_file() else b""
    flags = environ().get("NVCC_APPEND_FLAGS", "")
    is_chosen = re.search(rb"(--threads|[ \"]-t)[ =]?\d", commands + b" " + os.fsencode(flags))
    threads = jobs // sources if (sources := commands.count(b" -x cu ")) and not is_chosen else 1
    return {"NVCC_APPEND_FLAGS": f"{flags} --threads {threads}".strip()} if threads > 1 else {}
