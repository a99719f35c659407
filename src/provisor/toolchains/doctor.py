"""`provisor doctor`: report what is installed, what is missing and how to get it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from provisor.manifest.loader import add_required, builtin_providers, find_manifest, load_manifest
from provisor.manifest.model import Manifest, Provider
from provisor.manifest.toolkits import ToolkitVersion, fill_major
from provisor.platforms.table import Platform, host_platform
from provisor.registry import PACKAGE_KINDS, TOOLKITS
from provisor.support.capacity import usable_cpus, usable_memory
from provisor.support.errors import PrerequisiteError
from provisor.support.files import cache_dir
from provisor.toolchains import compilers, sdks
from provisor.toolchains.compilers import (
    OLDEST_CMAKE,
    OLDEST_NINJA,
    Executable,
    ToolkitInstallation,
    find_program,
    read_cmake_versions,
)
from provisor.toolchains.pythons import find_python

State = Literal["found", "automatic", "optional", "missing"]


@dataclass(frozen=True)
class Check:
    name: str
    state: State
    """`automatic`: a build installs it. `optional`: only some builds need it. `missing`: no build can work."""
    detail: str


def doctor(project: Path | str = ".", *, manifest: Path | str | None = None) -> list[Check]:
    """Check this machine's tools and, if there is a manifest, the project's toolkit versions, SDKs and Pythons."""
    folder, host = Path(project), Platform(host_platform())
    loaded = None
    if manifest or not folder.is_dir() or find_manifest(folder):
        loaded = load_manifest(folder, Path(manifest) if manifest else None)
    versions = f">={OLDEST_CMAKE}"
    if loaded and (folder / loaded.cmake.source / "CMakeLists.txt").is_file():
        versions = read_cmake_versions(folder / loaded.cmake.source, None, [loaded.cmake.version])
    compiler, flavors = compilers.find_compiler(), loaded.flavors.values() if loaded else ()
    toolkits: list[Check] = []
    preferred = {}
    for name, toolkit in TOOLKITS.items():
        installed = toolkit.compiler.find(None)
        listed = [version for flavor in flavors for version in flavor.versions.get(name, ())]
        toolkits += _check_toolkits(name, installed, listed, compiler)
        preferred[name] = next(iter([*(found.version for found in installed), *listed]), toolkit.default_version)
    gpus = [line for toolkit in TOOLKITS.values() for line in toolkit.compiler.describe_gpus()]
    machine = f"{host.name}, {usable_cpus()} CPUs, {usable_memory() / 1024**3:.1f} GiB free; cache in {cache_dir()}"
    git_advice = "For versions from tags and --nightly. Install it from https://git-scm.com."
    compiler_cache = find_program("ccache") or find_program("sccache")
    tools = [kind.tool for kind in PACKAGE_KINDS.values() if kind.tool]
    return [
        Check("Machine", "found", machine),
        *_check_pythons(loaded),
        Check("C++ compiler", "found", f"{compiler.family} {compiler.major or ''} at {compiler.path}")
        if compiler
        else Check("C++ compiler", "automatic", "A build fetches gcc from conda-forge.")
        if host.system == "linux"
        else Check("C++ compiler", "missing", compilers.ADVICE.get(host.system, "Install one, or set CXX.")),
        _check_tool("CMake", find_program("cmake", versions), f"A build installs cmake{versions} from PyPI."),
        _check_tool("Ninja", find_program("ninja", f">={OLDEST_NINJA}"), "A build installs it from PyPI."),
        _check_tool("git", find_program("git"), git_advice, "optional"),
        *toolkits,
        *_check_sdks(loaded.providers if loaded else builtin_providers(), preferred, host),
        Check("GPU", "found", "; ".join(gpus))
        if gpus
        else Check("GPU", "optional", "None. Building, packing and validating need none."),
        *(_check_tool(tool.title, tool.find(), f"{tool.purpose} fetches it.") for tool in tools),
        _check_tool("Compiler cache", compiler_cache, "A build with --use_cache fetches ccache."),
    ]


def _check_tool(name: str, found: Executable | None, advice: str, otherwise: State = "automatic") -> Check:
    return Check(name, "found", f"{found.version} at {found.path}") if found else Check(name, otherwise, advice)


def _check_pythons(manifest: Manifest | None) -> Iterator[Check]:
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


def _check_toolkits(
    name: str, installed: Sequence[ToolkitInstallation], listed: Sequence[str], compiler: compilers.Compiler | None
) -> Iterator[Check]:
    toolkit = TOOLKITS[name]
    for found in installed:
        try:
            if compiler:
                toolkit.compiler.check_host_compiler(found, compiler)
        except PrerequisiteError as error:
            yield Check(f"{toolkit.title} {found.version}", "optional", error.message)
        else:
            yield Check(f"{toolkit.title} {found.version}", "found", f"{found.root}, from {found.found_by}")
    for version in dict.fromkeys(listed if listed or installed else [toolkit.default_version]):
        if any(found.version == version for found in installed):
            continue
        if toolkit.compiler.can_fetch(version):
            yield Check(f"{toolkit.title} {version}", "automatic", "A build fetches it from conda-forge.")
        else:
            advice = toolkit.compiler.how_to_get(version)
            yield Check(f"{toolkit.title} {version}", "optional", f"For GPU flavors. {advice}")


def _check_sdks(providers: Mapping[str, Provider], versions: Mapping[str, str], host: Platform) -> Iterator[Check]:
    for provider_name, provider in providers.items():
        owners = (providers[name].toolkit for name in add_required([provider_name], providers))
        toolkit = next((ToolkitVersion(name, versions[name]) for name in owners if name), None)
        for name, sdk in provider.sdks.items():
            wheels = [fill_major(text, toolkit) for text in sdk.wheels]
            try:
                found = sdks.find_sdk(name, sdk, toolkit, host)
            except PrerequisiteError as error:
                yield Check(name, "optional", error.message)
                continue
            if found:
                yield Check(name, "found", f"{found.file or found.root}, from {found.found_by}")
            elif wheels and sdk.required:
                yield Check(name, "automatic", f"A build with {provider_name} installs {', '.join(wheels)} from PyPI.")
            else:
                yield Check(name, "optional", f"For the {provider_name} provider. {sdks.how_to_get(name, sdk)}")
