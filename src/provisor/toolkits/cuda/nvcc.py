"""Finds CUDA toolkits, and asks one whether it can compile a cell."""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from provisor.manifest.values import origin
from provisor.support.environment import environ, which
from provisor.support.errors import PrerequisiteError, UsageError
from provisor.support.process import capture_output
from provisor.toolchains.compilers import Compiler, ToolkitInstallation
from provisor.toolkits.cuda.libraries import header_of
from provisor.toolkits.interface import Architecture

NVCC = "nvcc.exe" if os.name == "nt" else "nvcc"
_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDAToolkit_ROOT")


def how_to_get(version: str) -> str:
    advice = f"Install CUDA {version} from https://developer.nvidia.com/cuda-toolkit-archive"
    if int(version.partition(".")[0]) >= 13:
        advice += f' or with `pip install "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]=={version}.*"`'
    return f"{advice}, or name its folder with --cuda_home."


def find_toolkits(home: Path | None = None) -> list[ToolkitInstallation]:
    """The toolkits on this machine, the one that the user chose most plainly first."""
    if home:
        if toolkit := _probe(home.absolute() / "bin" / NVCC, "--cuda_home"):
            return [toolkit]
        raise PrerequisiteError(
            f"--cuda_home: there is no working {home / 'bin' / NVCC}. Give the folder that holds bin/{NVCC}."
        )
    found: dict[Path, ToolkitInstallation] = {}
    for nvcc, found_by in _candidates():
        if nvcc.resolve() not in found and (toolkit := _probe(nvcc, found_by)):
            found.setdefault(toolkit.compiler.resolve(), toolkit)
    return list(found.values())


def _candidates() -> Iterator[tuple[Path, str]]:
    if compiler := shutil.which(environ().get("CUDACXX", "")):
        yield Path(compiler), "CUDACXX"
    for variable in _VARIABLES:
        if folder := environ().get(variable):
            yield Path(folder).absolute() / "bin" / NVCC, variable
    if compiler := which(NVCC):
        yield Path(compiler), "PATH"
    program_files = Path(environ().get("PROGRAMFILES", "C:/Program Files"))
    for parent, pattern in (
        (Path("/usr/local"), "cuda"),
        (Path("/usr/local"), "cuda-*"),
        (Path("/opt"), "cuda*"),
        (program_files, "NVIDIA GPU Computing Toolkit/CUDA/v*"),
    ):
        for nvcc in sorted(parent.glob(f"{pattern}/bin/{NVCC}"), reverse=True):
            yield nvcc, "the usual places"
    for folder in filter(None, sys.path):
        for nvcc in sorted(Path(folder).glob(f"nvidia/cu*/bin/{NVCC}"), reverse=True):
            yield nvcc, "installed wheels"


def _probe(nvcc: Path, found_by: str) -> ToolkitInstallation | None:
    match = re.search(r"release (\d+\.\d+)", capture_output(nvcc, "--version") or "") if nvcc.is_file() else None
    if not match:
        return None
    nvcc = nvcc.resolve()
    if not nvcc.with_name("nvcc.profile").is_file():
        # A wrapper script. A dry run names the folder of the real program.
        plan = capture_output(nvcc, "--dryrun", "-E", "-x", "cu", os.devnull, errors=True) or ""
        if (here := re.search(r"^#\$ _HERE_=(.+)$", plan, re.M)) and Path(here[1], NVCC).is_file():
            nvcc = Path(here[1], NVCC).resolve()
    return ToolkitInstallation("cuda", nvcc, match[1], found_by)


def lacking_components(toolkit: ToolkitInstallation, components: Sequence[str]) -> list[str]:
    """A distribution's toolkit has its headers in /usr/include, and NVIDIA's HPC SDK has some in math_libs."""
    root = toolkit.root
    folders = [root / "include", *root.glob("targets/*/include"), Path("/usr/include")]
    folders += root.parent.parent.glob(f"math_libs/{root.name}/include")
    return [name for name in components if not any((folder / header_of(name)).is_file() for folder in folders)]


def check_architectures(toolkit: ToolkitInstallation, architectures: Sequence[Architecture]) -> None:
    listed = re.findall(r"sm_(\d+)", capture_output(toolkit.compiler, "--list-gpu-code") or "")
    # The list leaves out the variants, such as 90a, that the help text has.
    variants = re.findall(r"'sm_(\d+[af])'", capture_output(toolkit.compiler, "--help") or "")
    known = sorted({*listed, *variants}, key=lambda name: (int(name.rstrip("af")), name))
    if listed and (unknown := [item.name for item in architectures if item.name not in known]):
        raise UsageError(
            f"CUDA {toolkit.version} cannot compile for architecture {', '.join(unknown)}. It takes "
            f'{", ".join(known)}. Change `architectures`, or override them with "when: {{cuda: {toolkit.version}}}".',
            origin(unknown[0]),
        )


def newest_host_compilers(toolkit: ToolkitInstallation) -> dict[str, int]:
    """The newest major version of gcc and of clang that the toolkit's own header lets through."""
    headers = [
        toolkit.root / "include/crt/host_config.h",
        *toolkit.root.glob("targets/*/include/crt/host_config.h"),
    ]
    text = next((path.read_text(errors="replace") for path in headers if path.is_file()), "")
    newest = {}
    if match := re.search(r"#if __GNUC__ > (\d+)", text):
        newest["gcc"] = int(match[1])
    if limits := re.findall(r"__clang_major__ >= *(\d+)\) \|\|", text):
        newest["clang"] = int(limits[-1]) - 1
    return newest


def takes_any_compiler(defines: Mapping[str, str]) -> bool:
    variables = ("CUDAFLAGS", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
    flags = [defines.get("CMAKE_CUDA_FLAGS", ""), *(environ().get(name, "") for name in variables)]
    return "allow-unsupported-compiler" in " ".join(flags)


def host_compiler_is_chosen(defines: Mapping[str, str]) -> bool:
    return bool(defines.get("CMAKE_CUDA_HOST_COMPILER") or environ().get("CUDAHOSTCXX") or takes_any_compiler(defines))


def check_host_compiler(toolkit: ToolkitInstallation, compiler: Compiler) -> None:
    newest = newest_host_compilers(toolkit).get(compiler.family)
    if newest and compiler.major and compiler.major > newest:
        older = f"{'g++' if compiler.family == 'gcc' else 'clang++'}-{newest}"
        raise PrerequisiteError(
            f"CUDA {toolkit.version} takes {compiler.family} {newest} at the newest, and {compiler.path} is "
            f"{compiler.family} {compiler.major}. Install {older} and set CUDAHOSTCXX={older}, or use a newer CUDA."
        )


def spare_threads(compile_commands: Path, jobs: int) -> dict[str, str]:
    """With fewer CUDA sources than jobs, the rest would idle while nvcc goes through the architectures one by one.

    It is a variable and no flag, so that another number of jobs compiles nothing again.
    """
    commands = compile_commands.read_bytes() if compile_commands.is_file() else b""
    flags = environ().get("NVCC_APPEND_FLAGS", "")
    is_chosen = re.search(rb"(--threads|[ \"]-t)[ =]?\d", commands + b" " + os.fsencode(flags))
    threads = jobs // sources if (sources := commands.count(b" -x cu ")) and not is_chosen else 1
    return {"NVCC_APPEND_FLAGS": f"{flags} --threads {threads}".strip()} if threads > 1 else {}
