"""Settles, for each thing that a cell builds with, whether the machine's own will do or one must be fetched.

Nothing is downloaded here, so that every cell's needs are known, and checked, before the first byte.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from provisor.manifest.model import Sdk
from provisor.planning.cells import untyped
from provisor.planning.model import Cell
from provisor.planning.names import flag_name
from provisor.support.environment import environ, which
from provisor.support.errors import PrerequisiteError
from provisor.support.process import Runner
from provisor.toolchains import compilers, sdks
from provisor.toolchains.build_tools import find_program
from provisor.toolchains.compilers import ToolkitInstallation, developer_environment
from provisor.toolchains.fetching import Fetcher
from provisor.toolchains.packages import PackageRequest
from provisor.toolchains.pythons import Python
from provisor.toolchains.requirements import ToolRequirements

if TYPE_CHECKING:
    from provisor.packages.interface import PackageTool


@dataclass(frozen=True)
class PythonSelection:
    interpreter: Python | PackageRequest
    name: str
    requirements: PackageRequest
    target: PackageRequest | None


@dataclass(frozen=True, kw_only=True)
class ToolchainSelection:
    """Each part is what the machine has, or the want that stands in for it."""

    cell: Cell
    is_cross: bool
    cmake: Path | PackageRequest
    ninja: Path | PackageRequest | None
    compiler: compilers.Compiler | PackageRequest | None
    environment: Mapping[str, str]
    """What Visual Studio's compiler needs."""
    toolkit: ToolkitInstallation | PackageRequest | None
    target_toolkit: PackageRequest | None
    sdks: Mapping[str, tuple[Sdk, sdks.SdkInstallation | PackageRequest]]
    pythons: tuple[PythonSelection, ...]
    programs: PackageRequest | None
    emulator: Path | PackageRequest | None
    compiler_cache: Path | PackageRequest | None
    native: PackageRequest | None = None
    archives: Mapping[str, PackageRequest] = field(default_factory=dict)

    @property
    def wants(self) -> list[PackageRequest]:
        parts: list[object] = [self.cmake, self.ninja, self.compiler, self.toolkit, self.target_toolkit]
        parts += [self.programs, self.emulator, self.compiler_cache, *(found for _, found in self.sdks.values())]
        parts += [self.native, *self.archives.values()]
        parts += [part for item in self.pythons for part in (item.interpreter, item.requirements, item.target)]
        return [part for part in parts if isinstance(part, PackageRequest)]


@dataclass(frozen=True)
class ToolchainResolver:
    """In a dry run, what is missing and cannot be fetched is only a warning."""

    wants: ToolRequirements
    fetcher: Fetcher
    runner: Runner

    def choose(
        self,
        source: Path,
        pythons: Sequence[Python | str],
        toolkits: Sequence[ToolkitInstallation],
        homes: Mapping[str, Path],
        *,
        ninja: bool,
        compiler_cache: bool,
    ) -> ToolchainSelection:
        """A Python that is only a name is not on the machine."""
        wants = self.wants
        names = [python if isinstance(python, str) else python.name for python in pythons]
        cmake = self._python_tool(wants.cmake(source, names))
        toolkit = self._toolkit(toolkits)
        environment = self._visual_studio() if ninja else {}
        emulator = wants.emulator()
        qemu = f"qemu-{wants.cell.platform.machine}"
        return ToolchainSelection(
            cell=wants.cell,
            is_cross=wants.is_cross,
            cmake=cmake,
            ninja=self._python_tool(wants.ninja()) if ninja else None,
            compiler=None if environment else self._compiler(toolkit, is_needed=ninja),
            environment=environment,
            toolkit=toolkit,
            target_toolkit=wants.target_toolkit(),
            sdks=self._sdks(homes, toolkit),
            pythons=tuple(map(self._python, pythons, names)),
            programs=self._needed(wants.programs()),
            emulator=emulator and self._own_or(emulator, lambda: _which(f"{qemu}-static", qemu)),
            compiler_cache=self._compiler_cache() if compiler_cache else None,
            native=self._needed(wants.native()),
            archives={name: self._needed(want) or want for name, want in wants.archives().items()},
        )

    def package_tool(self, tool: "PackageTool") -> Path | PackageRequest:
        request = tool.request(self.wants.cell.settings.toolchain, self.wants.host.name)
        return self._own_or(request, lambda: found.path if (found := tool.find()) else None)

    def _own_or(self, want: PackageRequest, find: Callable[[], Path | None]) -> Path | PackageRequest:
        return want if self.fetcher.must_use_pinned(want) else find() or want

    def _needed(self, want: PackageRequest | None) -> PackageRequest | None:
        """It is fetched in any case, but under --locked it must be pinned."""
        if want and want.specs:
            self.fetcher.must_use_pinned(want)
        return want

    def _lacking(self, message: str) -> None:
        if not self.runner.dry_run:
            raise PrerequisiteError(message)
        self.runner.reporter.warn(message)

    def _python_tool(self, want: PackageRequest) -> Path | PackageRequest:
        """CMake or Ninja, whose PyPI packages have the same names."""
        want = replace(want, interpreter=getattr(sys, "_base_executable", sys.executable))
        versions = want.specs[0].removeprefix(want.what)
        return self._own_or(want, lambda: found.path if (found := find_program(want.what, versions)) else None)

    def _python(self, python: Python | str, name: str) -> PythonSelection:
        want = self.wants.python(name)
        is_own = isinstance(python, Python) and (python.is_named or not self.fetcher.must_use_pinned(want))
        interpreter = python if isinstance(python, Python) and is_own else self._needed(want) or want
        requirements = self.wants.requirements(name)
        self._needed(requirements)
        base = interpreter.executable if isinstance(interpreter, Python) else interpreter
        target = self._needed(self.wants.target_python(name))
        return PythonSelection(interpreter, name, replace(requirements, interpreter=base), target)

    def _compiler_cache(self) -> Path | PackageRequest:
        named = self.wants.cell.settings.toolchain.compiler_cache
        return self._own_or(self.wants.compiler_cache(), lambda: _which(*([named] if named else ["ccache", "sccache"])))

    def _visual_studio(self) -> Mapping[str, str]:
        cell = self.wants.cell
        is_named = "CXX" in environ() or {"CMAKE_CXX_COMPILER", "CMAKE_TOOLCHAIN_FILE"} & untyped(cell.defines).keys()
        if self.wants.host.system != "windows" or cell.platform.is_custom or is_named:
            return {}
        return developer_environment(cell.platform.machine, self.runner) or {}

    def _toolkit(self, installed: Sequence[ToolkitInstallation]) -> ToolkitInstallation | PackageRequest | None:
        cell, want = self.wants.cell, self.wants.toolkit()
        if (toolkit := cell.toolkit) is None:
            return None
        installed, api = [found for found in installed if found.name == toolkit.name], toolkit.api.compiler
        own = next((found for found in installed if found.version == toolkit.version), None)
        is_named = own is not None and own.is_named
        if want and not is_named and (self.fetcher.must_use_pinned(want) or self.wants.is_cross):
            return want
        if own:
            lacking = ", ".join(api.missing_components(own, cell))
            if lacking and want and not is_named and self.fetcher.can_get(want):
                self.runner.reporter.note(
                    f"{own.root} has no {lacking}, so {want.source_name}'s {toolkit.api.title} is used."
                )
                return want
            if lacking:
                self.runner.reporter.warn(f"{own.root} has no {lacking}. If the build needs that, install it.")
            api.check_architectures(own, cell)
            return own
        if want is None or any(found.is_named for found in installed):
            others = "".join(f" To use {other.root}, pass --{other.name} {other.version}." for other in installed)
            self._lacking(f"{toolkit} was not found. {api.how_to_get(toolkit.version)}{others}")
            return None
        return want

    def _compiler(
        self, toolkit: ToolkitInstallation | PackageRequest | None, *, is_needed: bool
    ) -> compilers.Compiler | PackageRequest | None:
        cell, want = self.wants.cell, self.wants.compiler()
        defines = untyped(cell.defines)
        if cell.platform.is_custom:
            return None
        named = defines.get("CMAKE_CXX_COMPILER") or environ().get("CXX")
        if want and (cell.glibc or self.wants.is_cross):
            # CC and CXX are about this machine. A define is about this cell.
            if "CMAKE_CXX_COMPILER" not in defines:
                return self._needed(want)
        elif want and not named and "CMAKE_TOOLCHAIN_FILE" not in defines and self.fetcher.must_use_pinned(want):
            return want
        own = compilers.find_compiler(named, identify=toolkit is not None)  # Only a toolkit needs its version.
        if named or want is None or "CMAKE_TOOLCHAIN_FILE" in defines:
            if own is None and is_needed and "CMAKE_TOOLCHAIN_FILE" not in defines:
                cause = f'the compiler "{named}" was not found' if named else "there is no C++ compiler"
                self._lacking(f"{cause}. {compilers.ADVICE.get(cell.platform.system, '')}")
            return own
        found = toolkit if isinstance(toolkit, ToolkitInstallation) else None
        is_accepted = own and (not (toolkit and cell.toolkit) or cell.toolkit.api.compiler.accepts(own, found, cell))
        return own if is_accepted else want

    def _sdks(
        self, homes: Mapping[str, Path], toolkit: ToolkitInstallation | PackageRequest | None
    ) -> dict[str, tuple[Sdk, sdks.SdkInstallation | PackageRequest]]:
        cell = self.wants.cell
        homes, declared = dict(homes), cell.sdks
        for name, provider in cell.providers.items():
            flag = flag_name(name)
            if flag in homes and not provider.toolkit and flag not in map(flag_name, declared):
                if len(provider.sdks) == 1:
                    homes.setdefault(flag_name(next(iter(provider.sdks))), homes[flag])
                else:
                    declared[name] = Sdk()

        chosen: dict[str, tuple[Sdk, sdks.SdkInstallation | PackageRequest]] = {}
        near = [toolkit.root] if isinstance(toolkit, ToolkitInstallation) else []
        for name, sdk in declared.items():
            want, home = self.wants.sdk(name, sdk), homes.get(flag_name(name))
            found: sdks.SdkInstallation | PackageRequest | None = None
            # What this machine has is for its own processor.
            if home or not (self.wants.is_cross or (want and self.fetcher.must_use_pinned(want))):
                found = sdks.find_sdk(name, sdk, cell.toolkit, cell.platform, home, near)
            if found := found or self._needed(want):
                chosen[name] = (sdk, found)
            elif sdk.required:
                self._lacking(f"{name} was not found. {sdks.how_to_get(name, sdk)}")
        return chosen


def _which(*names: str) -> Path | None:
    return next(map(Path, filter(None, map(which, names))), None)
