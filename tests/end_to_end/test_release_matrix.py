"""tinyrt's whole Linux release from one command, on a machine that has no compiler, CUDA, CMake or .NET."""

import json
import sys

import pytest

from kit import clean_python, evaluate, linux_only, members, only, provisor, provisor_json, run
from kit.tinyrt import ANSWER, CHECK, ONE_ARCHITECTURE, checkout, skipped

pytestmark = [linux_only, pytest.mark.slow]
NAMES = {"tinyrt": None, "tinyrt_gpu_cu12": "12", "tinyrt_gpu_cu13": "13"}


def test_one_command_builds_it_and_each_wheel_runs_in_its_own_python(tmp_path):
    project = checkout(tmp_path / "tinyrt")
    env = {"PROVISOR_CACHE_DIR": tmp_path / "cache", "PATH": tmp_path / "nothing", "DOTNET_ROOT": ""}
    provisor("lock", project, "--host", "linux-x86_64", env=env)
    provisor("cache", "prune", "--all", env=env)
    # --locked keeps it from a toolkit in /usr/local and from the machine's Pythons, which PATH alone does not.
    provisor("build", project, "--all", "--portable", "--locked", "--wheel", "--nuget", "--strict", env=env)

    dist = project / "dist"
    packages = {path.name.removesuffix(".1.4.0.nupkg") for path in dist.glob("*.nupkg")}
    assert packages >= {"TinyRT", "TinyRT.Managed", "TinyRT.Gpu.Cuda12", "TinyRT.Gpu.Cuda13"}
    fetched = {entry["what"]: entry["path"] for entry in provisor_json("cache", env=env)["entries"]}
    assert fetched.keys() >= {"CUDA 12.9", "CUDA 13.0", "gcc 14 for glibc 2.28", ".NET SDK 8"}
    for minor in (10, 11, 12, 13):
        for name, major in NAMES.items():
            wheel = only(dist, f"{name}-1.4.0-cp3{minor}-cp3{minor}-manylinux_2_28_x86_64.whl")
            excluded = ["--exclude", "libcudart.so.*", "--exclude", "libnvinfer*"] if major else []
            run(
                sys.executable,
                "-m",
                "auditwheel",
                "repair",
                "--plat",
                "manylinux_2_28_x86_64",
                *excluded,
                "-w",
                tmp_path / "confirmed",
                wheel,
            )
            base = f"{fetched[f'Python 3.{minor}']}/prefix/bin/python3"
            python = clean_python(tmp_path / f"{name}-{minor}", f"{wheel}[tensorrt]" if major else wheel, python=base)
            assert evaluate(python, CHECK) == ANSWER
            assert skipped(python).get("tensorrt", "").startswith("TensorRT 11.") == bool(major)
    for binary in (item for path in dist.glob("*.nupkg") for item in provisor_json("inspect", path)["binaries"]):
        assert not any("stdc++" in need for need in binary["needs"])


def test_cuda_is_cross_compiled_for_arm(tmp_path):
    project = checkout(tmp_path / "tinyrt")
    with (project / "src/providers/cuda/CMakeLists.txt").open("a") as lists:
        lists.write(
            "find_package(CUDAToolkit REQUIRED)\ntarget_link_libraries(tinyrt_providers_cuda PRIVATE CUDA::cudart)\n"
        )
    flags = ["--use_cuda", "--platform", "linux-aarch64", "--python", "3.12", "--wheel", "--strict"]
    for version in ("12.9", "13.0"):
        provisor("build", project, *flags, "--cuda", version, "--out", tmp_path / version)
        binaries = provisor_json("inspect", only(tmp_path / version, "*manylinux_2_28_aarch64.whl"))["binaries"]
        (plugin,) = (binary for binary in binaries if binary["gpu"])
        assert ("90" in plugin["gpu"]["sass"], f"libcudart.so.{version[:2]}" in plugin["needs"]) == (True, True)


def test_an_older_cuda_gets_a_gcc_that_it_takes(tmp_path):
    flags = ["--use_tensorrt", "--cuda", "12.4", ONE_ARCHITECTURE, "--wheel"]
    provisor("build", project := checkout(tmp_path / "tinyrt"), *flags, env={"PATH": tmp_path / "nothing"})
    (sbom,) = (text for name, text in members(only(project, "dist/*")).items() if name.endswith(".cdx.json"))
    tools = {tool["name"]: tool["version"] for tool in json.loads(sbom)["metadata"]["tools"]["components"]}
    assert (tools["nvcc"][:5], tools["g++"][:3]) == ("12.4.", "13.")
