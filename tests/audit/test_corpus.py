"""Public wheels: the faulty ones get their findings, and the healthy ones no error."""

import re
import zipfile
from functools import cache
from pathlib import Path
from statistics import median

import pytest
from macholib.MachO import MachO

import provisor
from kit import corpus, run
from kit.compilers import gpu_listing
from kit.downloads import from_conda_forge, from_pypi
from kit.packages import said

pytestmark = pytest.mark.slow


def extracted(path, member, folder):
    with zipfile.ZipFile(path) as archive:
        return archive.extract(member, folder)


def readelf_confirms(file, finding):
    versions = re.findall(r"[A-Z]+_[\d.]+\d", finding.message)
    return versions and all(f"Name: {version} " in run("readelf", "-V", file).stdout for version in versions)


def macholib_confirms(file, finding):
    commands = [command for header in MachO(file).headers for _, command, _ in header.commands]
    minimums = [
        getattr(c, "minos", None) or c.version
        for c in commands
        if type(c).__name__ in ("build_version_command", "version_min_command")
    ]
    return any(f"macOS {version >> 16}.{version >> 8 & 255} " in finding.message for version in minimums)


def a_tool_lists_the_library(file, finding):
    name = re.match(r"needs (\S+),", finding.message)[1]
    if name.endswith(".dylib"):
        return any(name == path for header in MachO(file).headers for _, _, path in header.walkRelocatables())
    return f"Shared library: [{name}]" in run("readelf", "-d", file).stdout


def strings_name_only_numpy_1(file, finding):
    listed = run("strings", file).stdout
    return "numpy.core._multiarray_umath" in listed and "numpy._core" not in listed


CONFIRMS = {
    "library-missing": a_tool_lists_the_library,
    "numpy-abi": strings_name_only_numpy_1,
    "tag-glibc": readelf_confirms,
    "tag-macos": macholib_confirms,
}
# Popular wheels, and releases that fixed another fault, that do break their promises.
KNOWN_FAULTS = {
    # Its plugins for Intel's GPUs need glibc 2.32.
    "bitsandbytes-0.51.0-py3-none-manylinux_2_24_x86_64.whl": {"tag-glibc"},
    # Tagged for macOS 10.9, and its x86-64 slice is built for 10.13.
    "cryptography-48.0.1-cp39-abi3-macosx_10_9_universal2.whl": {"tag-macos"},
    # Tagged manylinux2014, whose libstdc++ ends at GLIBCXX_3.4.19, and needs 3.4.21.
    "cupy_cuda13x-14.2.0-cp312-cp312-manylinux2014_x86_64.whl": {"tag-glibc"},
    "lefthook-2.2.2-py3-none-macosx_11_0_arm64.whl": {"tag-macos"},
    # Its program needs glibc 2.39 and the system's libcap-ng.
    "microsandbox-0.6.9-cp310-abi3-manylinux_2_28_x86_64.whl": {"tag-glibc", "library-missing"},
    # Older than NumPy 2, which its requirement allows.
    "netCDF4-1.6.0-cp310-cp310-macosx_11_0_arm64.whl": {"numpy-abi"},
    # These import only where the user has installed unixODBC.
    "pyodbc-5.5.0-cp312-cp312-macosx_11_0_arm64.whl": {"library-missing"},
    "pyodbc-5.5.0-cp312-cp312-manylinux_2_24_x86_64.manylinux_2_28_x86_64.whl": {"library-missing"},
    "sounddevice-0.5.6-py3-none-macosx_10_6_x86_64.macosx_10_6_universal2.whl": {"tag-macos"},
}


@cache
def list_findings(file, sha256):
    return provisor.validate(from_pypi(file, sha256)).findings


@pytest.mark.parametrize(
    ("file", "sha256"), [*corpus.wheels("healthy"), *corpus.wheels("fixed")], ids=lambda value: value[:70]
)
def test_no_false_error(file, sha256, tmp_path):
    errors = [finding for finding in list_findings(file, sha256) if finding.severity == "error"]
    assert {finding.rule for finding in errors} == KNOWN_FAULTS.get(file, set()), errors
    for finding in errors:
        for part in (finding, *finding.related):
            assert CONFIRMS[finding.rule](extracted(from_pypi(file, sha256), part.member, tmp_path), part), part


def test_most_healthy_wheels_have_no_warning():
    counts = [sum(item.severity == "warning" for item in list_findings(*pin)) for pin in corpus.wheels("healthy")]
    assert len(counts) >= 200
    assert median(counts) == 0


def test_macholib_agrees_about_a_module_that_was_never_linked(tmp_path):
    module = extracted(corpus.fetch("netCDF4-1.5.8"), "netCDF4/_netCDF4.cpython-310-darwin.so", tmp_path)
    assert [path for _, _, path in MachO(module).headers[0].walkRelocatables()] == ["/usr/lib/libSystem.B.dylib"]
    assert b"_nc_close\0" in Path(module).read_bytes()
    assert re.match("error: .* nc_close, .* and 80 more", said("symbol-undefined", corpus.fetch("netCDF4-1.5.8")))


@pytest.mark.parametrize(
    ("prefixes", "rule", "message"),
    [
        (["lightgbm-3.3.1"], "tag-glibc", "error: .* GLIBC_2.14,"),
        (["lightgbm-3.3.1"], "library-missing", "needs libgomp.so.1"),
        (["array_record-0.4.0"], "tag-pure", "error: .*array_record_module.so"),
        (["FMPy-0.3.15"], "record-missing", r"\A(error: .* is not listed in RECORD.*\n?){18}\Z"),
        (["ctranslate2-4.5.0"], "exec-stack", "error: .*libctranslate2"),
        (["ctranslate2-4.5.0"], "gpu-runtime-partial", "libcudnn.* without cudnn_graph"),
        (["onnxruntime_gpu-1.23.0"], "gpu-no-ptx", "only for 90a, so it does not run on B200.*RTX 5090"),
        (["onnxruntime_gpu-1.18.0"], "gpu-runtime-undeclared", "says CUDA 11"),
        (
            ["onnxruntime-1.18.0", "onnxruntime_gpu-1.18.0"],
            "release-overlap",
            "warning: .* one of 283 of its 290 files",
        ),
    ],
)
def test_public_faults(prefixes, rule, message):
    assert re.search(message, said(rule, *map(corpus.fetch, prefixes)))


def test_inspect_finds_onnxruntimes_providers(tmp_path):
    path = corpus.fetch("onnxruntime_gpu-1.17.0")
    package = provisor.inspect(path)
    providers = {
        binary["path"].rpartition("_")[2]: binary for binary in package["binaries"] if "_providers_" in binary["path"]
    }
    assert sorted(providers) == ["cuda.so", "shared.so", "tensorrt.so"]
    for binary in providers.values():
        file = extracted(path, binary["path"], tmp_path)
        assert binary["needs"] == re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "-d", file).stdout)
        gpu = binary["gpu"] or {}
        assert {(kind, name) for kind in ("sass", "ptx") for name in gpu.get(kind, ())} == set(gpu_listing(file))
    assert providers["cuda.so"]["gpu"]["sass"]
    assert (package["oldest"]["cuda"], package["oldest"]["driver"]) == ("11", "450")


@pytest.mark.parametrize("project", ["numpy", "scipy", "pillow", "pandas", "h5py", "xgboost", "onnxruntime_gpu"])
def test_healthy_wheels_resolve_and_install(project, monkeypatch):
    monkeypatch.setenv("PATH", str(from_conda_forge("python=3.12") / "bin"), prepend=":")
    file, sha256 = next(pin for pin in corpus.wheels("healthy") if re.match(rf"{project}-.*manylinux.*x86_64", pin[0]))
    report = provisor.validate(from_pypi(file, sha256), resolve=True, install=True)
    assert [item for item in report.findings if item.severity == "error" or item.rule == "proof-skipped"] == []
