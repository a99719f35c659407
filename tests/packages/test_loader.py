"""How the loader reports the state of the GPU driver, against a mock libcuda.so.1."""

import sys

import pytest

from kit import evaluate, linux_only, run, write
from provisor.support.templates import Templates

pytestmark = linux_only


@pytest.mark.parametrize(
    ("version", "status", "expected"),
    [
        (13000, 0, "[] ['cuda']"),
        (
            12040,
            0,
            "runs CUDA 12.4 at most, and this is built with 13. Install the NVIDIA driver, version 580 or later",
        ),
        (13020, 100, "sees no GPU"),
        (13020, 803, "CUDA error 803"),
    ],
)
def test_driver_states(version, status, expected, tmp_path):
    loader = Templates("packaging").render(
        "loader.py",
        distribution="demo",
        version="1",
        providers={"cuda": {"plugins": [], "libraries": [], "extra": None, "cuda": True}},
        dll_folders=[],
        driver={"file": "libcuda.so.1", "cuda": 13, "version": "580"},
    )
    source = f"int cuDriverGetVersion(int* v) {{ *v = {version}; return 0; }} int cuInit(int f) {{ return {status}; }}"
    run(
        "cc",
        "-shared",
        "driver.c",
        "-o",
        "libcuda.so.1",
        cwd=write(tmp_path, {"loader.py": loader, "driver.c": source}),
    )
    code = "import sys; sys.path.append('.'); import loader; print(loader.problems('cuda'), loader.available())"
    assert expected in evaluate(sys.executable, code, cwd=tmp_path, env={"LD_LIBRARY_PATH": tmp_path})
