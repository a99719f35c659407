"""Writes records/ and stored/ from the Provisor that is installed. The present files are from commit ab6a4e4.

    PYTHONPATH=tests python -m compatibility.record [NAME ...]

Run it after a release, with that release installed, so that what the release added is protected too. The diff of
records/ must then show only additions. Never run it to make a failing test pass: a failure means that a user's
script, manifest or stored file has stopped working.

NAME is the name of a record, and the default is all of them. The name `stored` writes the parts of stored/ that are
missing and replaces none, since their purpose is to be old. That needs Linux on x86-64, a C compiler, and access to
PyPI and conda-forge. Check new files for local paths and hosts before committing them.
"""

import json
import shutil
import struct
import sys
import tempfile
import zipfile
from pathlib import Path

from compatibility.surface import DESCRIBERS, EXAMPLE_SOURCES, RECORDS, STORED, cli, copy_example, isolated

import provisor
from kit import ROOT, commit, run, small_project, write

LOCKED_MANIFEST = """
    format: 1
    project: {name: demo, version: 1.0.0}
    platforms: [linux-x86_64]
    native: {zlib: zlib=1.3}
    providers: {cuda: {architectures: [80], components: []}}
    flavors: {cpu: {}, gpu: {providers: [cuda], cuda: [13.0]}}
    wheel: {abi: none, pythons: [3.12]}
"""


def format_json(value, indent=""):
    """Write a value on one line if it is short, so that a diff shows one fact on each line."""
    line, inner = json.dumps(value), indent + " "
    if len(line) <= 140 or not isinstance(value, dict | list):
        return line
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + format_json(item, inner) for item in value) + f"\n{indent}]"
    rows = (f"{inner}{json.dumps(key)}: {format_json(item, inner)}" for key, item in value.items())
    return "{\n" + ",\n".join(rows) + f"\n{indent}}}"


def write_examples(folder, target):
    write(target, {f"{name}.yaml": (ROOT / f"examples/{name}/provisor.yaml").read_bytes() for name in EXAMPLE_SOURCES})


def write_templates(folder, target):
    write(target, {path.name: path.read_bytes() for kind in ("ci", "packaging") for path in (ROOT / kind).glob("*.j2")})


def write_lock(folder, target):
    cmake = "cmake_minimum_required(VERSION 3.24)\nproject(demo C)\n"
    cli("lock", write(target, {"provisor.yaml": LOCKED_MANIFEST, "CMakeLists.txt": cmake}))


def write_release(folder, target):
    version = target.name.removeprefix("release-")
    project = small_project(folder / "demo", "platforms: [linux-x86_64]\nnuget: {id: Demo}\nsdk: {}\n")
    files = {"provisor.yaml": (project / "provisor.yaml").read_text().replace("1.0.0", version)}
    if version != "1.0.0":
        files["demo.c"] = "int answer(void) { return 42; }\nint added(void) { return 1; }\n"
        files["demo/added.py"] = "ADDED = True\n"
    commit(write(project, {**files, ".gitignore": "build\ndist\n"}))
    cli("build", project, "--wheel", "--nuget", "--sdk", "--sdist")
    cli("release", project / "dist", "--project", project)
    shutil.copytree(project / "dist", target, ignore=shutil.ignore_patterns("report.html", ".*"))


def write_index(folder, target):
    cli("publish", STORED / "release-1.0.0", "--static-index", target)


def write_pipeline_headers(folder, target):
    project = write(copy_example("tinyrt", folder), {".git/HEAD": ""})
    names = provisor.generate_pipelines(project).files
    headers = {name: "".join((project / name).read_text().splitlines(keepends=True)[:2]) for name in names}
    write(target, {"headers.json": format_json(headers) + "\n"})


def write_cuda_wheel(folder, target):
    """Write a wheel whose library has the fatbin headers of machine code for sm_80 and of PTX for compute_90."""
    entries = b"".join(
        struct.pack("<HHIQIIHHI32x", kind, 0x101, 64, 8, 0, 0, 0, 8, architecture) + bytes(8)
        for kind, architecture in ((2, 80), (1, 90))
    )
    values = ",".join(map(str, struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries))
    write(folder, {"gpu.c": f'__attribute__((section(".nv_fatbin"))) const unsigned char code[] = {{{values}}};'})
    run("cc", "-shared", "-s", "-nostdlib", "gpu.c", "-o", "libgpu.so", cwd=folder)
    target.mkdir()
    with zipfile.ZipFile(target / "gpu-1.0-py3-none-linux_x86_64.whl", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(folder / "libgpu.so", "gpu/libgpu.so")
        metadata = "Metadata-Version: 2.1\nName: gpu\nVersion: 1.0\nRequires-Dist: nvidia-cuda-runtime-cu12\n"
        archive.writestr("gpu-1.0.dist-info/METADATA", metadata)
        archive.writestr("gpu-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-linux_x86_64\n")
        archive.writestr("gpu-1.0.dist-info/RECORD", "")


WRITERS = {
    "examples": write_examples,
    "templates": write_templates,
    "release-1.0.0": write_release,
    "release-1.1.0": write_release,
    "index": write_index,
    "pipelines": write_pipeline_headers,
    "cuda": write_cuda_wheel,
    "locked": write_lock,
}


def run_isolated(function, *args):
    with tempfile.TemporaryDirectory() as folder, isolated(folder):
        return function(Path(folder), *args)


def main(names):
    for name in names or DESCRIBERS:
        if name == "stored":
            for part, writer in WRITERS.items():
                if not (STORED / part).exists():
                    run_isolated(writer, STORED / part)
        else:
            write(RECORDS, {f"{name}.json": format_json(run_isolated(DESCRIBERS[name])) + "\n"})


if __name__ == "__main__":
    main(sys.argv[1:])
