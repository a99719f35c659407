"""`provisor doctor`: what is on this machine, what is missing, and how to get it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from provisor.manifest.loader import builtin_providers, find_manifest, load_manifest
from provisor.manifest.model import Manifest, Provider
from provisor.packages.nuget import dotnet
from provisor.platforms.table import Platform, host_platform
from provisor.support.capacity import usable_cpus, usable_memory
from provisor.support.errors import PrerequisiteError
from provisor.support.files import cache_dir
from provisor.support.process import capture_output
from provisor.toolchains import compilers, sdks
from provisor.toolchains.build_tools import OLDEST_CMAKE, OLDEST_NINJA, Program, cmake_versions, find_program
from provisor.toolchains.pythons import find_python
from provisor.toolkits.cuda import nvcc
from provisor.toolkits.cuda.libraries import default_version, major_of, newest_gcc, with_major

State = Literal["found", "automatic", "optional", "missing"]


@dataclass(frozen=True)
class Check:
    name: str
    state: State
    """`automatic`: a build installs it. `optional`: only some builds need it. `missing`: no build can work."""
    detail: str


def doctor(project: Path | str = ".", *, manifest: Path | str | None = None) -> list[Check]:
    """Needs no manifest. With one, it checks that project's CUDA versions, SDKs and Pythons too."""
    folder, host = Path(project), Platform(host_platform())
    loaded = None
    if manifest or not folder.is_dir() or find_manifest(folder):
        loaded = load_manifest(folder, Path(manifest) if manifest else None)
    versions = f">={OLDEST_CMAKE}"
    if loaded and (folder / loaded.cmake.source / "CMakeLists.txt").is_file():
        versions = cmake_versions(folder / loaded.cmake.source, None, [loaded.cmake.version])
    compiler, toolkits = compilers.find_compiler(), nvcc.find_toolkits()
    gpus = capture_output("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader")
    listed = [version for flavor in loaded.flavors.values() for version in flavor.cuda] if loaded else []
    major = major_of(toolkits[0].version if toolkits else next(iter(listed), default_version()))
    return [
        Check(
            "Machine",
            "found",
            f"{host.name}, {usable_cpus()} CPUs, {usable_memory() / 1024**3:.1f} GiB free; cache in {cache_dir()}",
        ),
        *_pythons(loaded),
        Check("C++ compiler", "found", f"{compiler.family} {compiler.major or ''} at {compiler.path}")
        if compiler
        else Check("C++ compiler", "automatic", "A build fetches gcc from conda-forge.")
        if host.system == "linux"
        else Check("C++ compiler", "missing", compilers.ADVICE.get(host.system, "Install one, or set CXX.")),
        _program(
            "CMake",
            find_program("cmake", versions),
            "automatic",
            f"A build installs cmake{versions} from PyPI.",
        ),
        _program("Ninja", find_program("ninja", f">={OLDEST_NINJA}"), "automatic", "A build installs it from PyPI."),
        _program(
            "git",
            find_program("git"),
            "optional",
            "For versions from tags and --nightly. Install it from https://git-scm.com.",
        ),
        *_toolkits(toolkits, listed, compiler),
        *_sdks(loaded.providers if loaded else builtin_providers(), major, host),
        Check("GPU", "found", "; ".join(gpus.splitlines()))
        if gpus
        else Check("GPU", "optional", "None. Building, packing and validating need none."),
        _program(".NET SDK", dotnet.find_dotnet(), "automatic", "A build of a managed package fetches it."),
        _program(
            "Compiler cache",
            find_program("ccache") or find_program("sccache"),
            "automatic",
            "A build with --use_cache fetches ccache.",
        ),
    ]


def _program(name: str, found: Program | None, otherwise: State, advice: str) -> Check:
    return Check(name, "found", f"{found.version} at {found.path}") if found else Check(name, otherwise, advice)


def _pythons(manifest: Manifest | None) -> Iterator[Check]:
    running = find_python()
    for name in dict.fromkeys([running.name, *(manifest.wheel.pythons if manifest else ())]):
        try:
            python = find_python(name)
        except PrerequisiteError:
            yield Check(f"Python {name}", "automatic", "A build fetches it from conda-forge.")
            continue
        if python.has_headers:
            yield Check(f"Python {name}", "found", f"{python.version} at {python.executable}")
        else:
            yield Check(f"Python {name}", "automatic", "This one has no Python.h, so a build fetches another.")


def _toolkits(
    toolkits: list[nvcc.ToolkitInstallation], listed: list[str], compiler: compilers.Compiler | None
) -> Iterator[Check]:
    for toolkit in toolkits:
        try:
            if compiler:
                nvcc.check_host_compiler(toolkit, compiler)
        except PrerequisiteError as error:
            yield Check(f"CUDA {toolkit.version}", "optional", error.message)
        else:
            yield Check(f"CUDA {toolkit.version}", "found", f"{toolkit.root}, from {toolkit.found_by}")
    for version in dict.fromkeys(listed if listed or toolkits else [default_version()]):
        if any(toolkit.version == version for toolkit in toolkits):
            continue
        if newest_gcc(version):
            yield Check(f"CUDA {version}", "automatic", "A build fetches it from conda-forge.")
        else:
            yield Check(f"CUDA {version}", "optional", f"For GPU flavors. {nvcc.how_to_get(version)}")


def _sdks(providers: Mapping[str, Provider], cuda_major: int, host: Platform) -> Iterator[Check]:
    for provider_name, provider in providers.items():
        for name, sdk in provider.sdks.items():
            wheels = [with_major(text, str(cuda_major)) for text in sdk.wheels]
            try:
                found = sdks.find_sdk(name, sdk, str(cuda_major), host)
            except PrerequisiteError as error:
                yield Check(name, "optional", error.message)
                continue
            if found:
                yield Check(name, "found", f"{found.file or found.root}, from {found.found_by}")
            elif wheels and sdk.required:
                yield Check(name, "automatic", f"A build with {provider_name} installs {', '.join(wheels)} from PyPI.")
            else:
                yield Check(name, "optional", f"For the {provider_name} provider. {sdks.how_to_get(name, sdk)}")
