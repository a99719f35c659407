"""Everything that one cell builds with, once what was missing has been fetched."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from provisor.planning.cells import untyped
from provisor.planning.model import Cell
from provisor.platforms.systems import RuntimeLibrary
from provisor.support.errors import UsageError
from provisor.support.process import Runner
from provisor.toolchains import cross, sdks
from provisor.toolchains.build_tools import unwrapped
from provisor.toolchains.compilers import ToolkitInstallation
from provisor.toolchains.environments import Environment, environment_at
from provisor.toolchains.fetching import Fetcher, python_in
from provisor.toolchains.packages import PackageRequest
from provisor.toolchains.pythons import Python, expected_python, find_python
from provisor.toolchains.resolver import PythonSelection, ToolchainSelection
from provisor.toolchains.sdks import create_symlink_prefix, needs_symlink_prefix


@dataclass(frozen=True)
class PythonBuildEnv:
    """What an extension for one Python is built with."""

    environment: Environment
    fingerprint: str
    """Stands for the versions of the build requirements in the environment."""
    target: Path | None
    """The prefix of the other machine's Python, in a cross build."""


@dataclass(frozen=True, kw_only=True)
class Toolchain:
    cmake: Path
    ninja: Path | None
    launcher: Path | None
    gcc: cross.Gcc | None
    """The compiler, if it was fetched."""
    toolkit: ToolkitInstallation | None
    toolkit_host_compiler: Path | None
    sdks: Mapping[str, sdks.SdkInstallation]
    roots: Mapping[str, Path]
    """The CMake variable of each SDK, and the folder to give it."""
    pythons: Mapping[Python, PythonBuildEnv]
    variables: Mapping[str, str | Path]
    """What tells CMake about the compiler and the machine that it compiles for."""
    environment: Mapping[str, str]
    programs: tuple[Path, ...]
    """Folders to put on PATH."""
    can_run: bool
    """Whether this machine can run what it compiles, if only in an emulator."""
    prefixes: tuple[Path, ...] = ()
    """Where the native dependencies are installed."""
    sources: Mapping[str, Path] = field(default_factory=dict)
    """Those that are yet to be built."""
    places: Mapping[str, Path] = field(default_factory=dict)
    """What `{root:NAME}` stands for."""


def library_dirs(prefixes: Iterable[Path]) -> list[Path]:
    return [path for prefix in prefixes for name in ("lib", "lib64") if (path := prefix / name).is_dir()]


def assemble_toolchain(choice: ToolchainSelection, project: Path, fetcher: Fetcher, runner: Runner) -> Toolchain:
    """`fetcher` has fetched the choice's wants, or in a dry run knows where it would put them."""
    cell = choice.cell

    def program(part: Path | PackageRequest, name: str | None = None) -> Path:
        if isinstance(part, Path):
            return part
        folder, name = fetcher.folder(part), name or part.what
        if part.interpreter:
            return unwrapped(environment_at(folder, "").program(name))
        return folder / (f"Library/bin/{name}.exe" if os.name == "nt" else f"bin/{name}")

    gcc = (
        cross.Gcc(fetcher.folder(choice.compiler), cell.platform)
        if isinstance(choice.compiler, PackageRequest)
        else None
    )
    packages = fetcher.folder(choice.programs) if choice.programs else None
    variables: dict[str, str | Path] = {}
    environment = dict(choice.environment)
    if gcc:
        is_sealed = bool(cell.glibc or choice.is_cross)
        variables |= gcc.variables(is_cross=choice.is_cross, is_sealed=is_sealed)
        environment |= {"PKG_CONFIG_LIBDIR": str(gcc.sysroot / "usr/lib/pkgconfig")} if is_sealed else {}
        if choice.emulator:
            qemu = program(choice.emulator, f"qemu-execve-{cell.platform.machine}")
            variables["CMAKE_CROSSCOMPILING_EMULATOR"] = f"{qemu};-L;{gcc.sysroot};-E;LD_LIBRARY_PATH={gcc.runtime}"
    if cell.custom_platform:
        file = cross.toolchain_file(cell.custom_platform, project, packages, must_exist=not runner.dry_run)
        variables["CMAKE_TOOLCHAIN_FILE"] = file

    toolkit = cell.toolkit.api.compiler.prepare(choice, fetcher, runner) if cell.toolkit else None
    installations, roots = _sdks(choice, fetcher, runner)
    native = (
        fetcher.folder(choice.native) / ("Library" * (cell.platform.system == "windows")) if choice.native else None
    )
    places = {name: roots[choice.sdks[name][0].define or f"{name}_ROOT"] for name in installations}
    places |= {name: native for name, item in cell.native.items() if native and item.conda}
    separate = cell.toolkit.api.compiler.separate_components(cell) if cell.toolkit else {}
    for name in cell.components:
        if root := native if name in separate else toolkit and toolkit.root:
            places.setdefault(name, root)
    return Toolchain(
        prefixes=(native,) if native else (),
        sources={name: fetcher.folder(want) for name, want in choice.archives.items()},
        places={toolkit.name: toolkit.root, **places} if toolkit else places,
        cmake=program(choice.cmake),
        ninja=program(choice.ninja) if choice.ninja else None,
        launcher=program(choice.compiler_cache) if choice.compiler_cache else None,
        gcc=gcc,
        toolkit=toolkit,
        toolkit_host_compiler=toolkit.api.choose_host_compiler(choice, toolkit, gcc, runner) if toolkit else None,
        sdks=installations,
        roots=roots,
        pythons=dict(_python(item, fetcher) for item in choice.pythons),
        variables=variables,
        environment=environment,
        programs=tuple(packages / name for name in ["bin", *(["Library/bin", "."] * (os.name == "nt"))] if packages),
        can_run=not choice.is_cross or "CMAKE_CROSSCOMPILING_EMULATOR" in {*variables, *untyped(cell.defines)},
    )


def _python(choice: PythonSelection, fetcher: Fetcher) -> tuple[Python, PythonBuildEnv]:
    python = choice.interpreter
    if isinstance(python, PackageRequest):
        program = python_in(prefix := fetcher.folder(python))
        python = find_python(str(program)) if program.exists() else expected_python(choice.name, program, prefix)
    environment = environment_at(fetcher.folder(choice.requirements), choice.name)
    target = fetcher.folder(choice.target) if choice.target else None
    return python, PythonBuildEnv(environment, fetcher.fingerprint(choice.requirements), target)


def extended_environment(choice: PythonSelection, fetcher: Fetcher, requirements: Sequence[str]) -> Environment:
    """The build environment, with what a backend asks for only when it runs."""
    want = choice.requirements
    present = {canonicalize_name(item.name): item.version for item in fetcher.packages_of(want)}

    def is_met(item: Requirement) -> bool:
        version = present.get(canonicalize_name(item.name))
        return version is not None and item.specifier.contains(version, prereleases=True)

    if missing := [text for text in requirements if not is_met(Requirement(text))]:
        if fetcher.is_locked:
            raise UsageError(
                f"the backend asks for {', '.join(missing)}, which the lock does not pin. "
                "Add that to wheel.backend.requires, and run `provisor lock`.",
                want.where,
            )
        want = replace(want, specs=tuple(sorted({*want.specs, *missing})))
        fetcher.fetch([want])
    return environment_at(fetcher.folder(want), choice.name)


def _sdks(
    choice: ToolchainSelection, fetcher: Fetcher, runner: Runner
) -> tuple[dict[str, sdks.SdkInstallation], dict[str, Path]]:
    installations, roots = {}, {}
    for name, (sdk, found) in choice.sdks.items():
        if isinstance(found, PackageRequest):
            found = sdks.in_fetched_wheels(name, sdk, fetcher.folder(found), found.specs, choice.cell.platform)
        installations[name], root = found, found.root
        if found.file and found.found_by != "the usual places" and needs_symlink_prefix(found.file.parent):
            root = create_symlink_prefix(found.root, found.file.parent, runner)
        roots[sdk.define or f"{name}_ROOT"] = root
    return installations, roots


def runtime_libraries(cell: Cell, installations: Mapping[str, sdks.SdkInstallation]) -> dict[str, list[RuntimeLibrary]]:
    """For each provider, the libraries that it alone adds to what must be there at run time."""
    libraries: dict[str, list[RuntimeLibrary]] = {}
    for name, provider in cell.providers.items():
        libraries[name] = cell.runtime_libraries(provider.components)
        for sdk_name, sdk in provider.sdks.items():
            found = installations.get(sdk_name)
            if not (sdk.required and found and found.file and found.file.suffix not in (".a", ".lib")):
                continue
            text = sdk.runtime.get(found.library or "") or next(iter(sdk.wheels), None)
            requirement = cell.filled(text).replace("{sdk_major}", found.major or "0") if text else None
            if requirement and found.major is None and "{sdk_major}" in (text or ""):
                requirement = Requirement(requirement).name
            folder = found.file.parent.relative_to(found.site).as_posix() if found.site else None
            libraries[name].append(RuntimeLibrary(found.file.name, requirement, folder))
    return libraries
