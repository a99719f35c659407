"""The plan and what goes into it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from packaging.version import Version

from provisor.manifest.model import CellSettings, CustomPlatform, Defines, Provider, Sdk
from provisor.manifest.native import Native
from provisor.manifest.project import Document, Project
from provisor.manifest.toolkits import fill_major
from provisor.platforms.table import Platform
from provisor.registry import TOOLKITS
from provisor.support.errors import Location

if TYPE_CHECKING:
    from provisor.manifest.toolkits import ToolkitVersion
    from provisor.platforms.systems import RuntimeLibrary
    from provisor.toolkits.interface import Architecture


@dataclass(frozen=True, kw_only=True)
class Context:
    """What had to be asked of the world."""

    host: str
    version: Version
    has_version: bool = True
    """False when the project states none, and `version` is a stand-in."""
    commit: str | None = None
    timestamp: int | None = None
    """The commit's date, or SOURCE_DATE_EPOCH."""
    installed: tuple[ToolkitVersion, ...] = ()
    """The toolkits on the host, the preferred ones first."""

    @property
    def installed_cuda(self) -> tuple[str, ...]:
        return tuple(toolkit.version for toolkit in self.installed if toolkit.name == "cuda")


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which cells are wanted, and what the command line changes in them."""

    flavor: str | None = None
    providers: tuple[str, ...] = ()
    platform: str | None = None
    """For a whole plan, it may be a glob, or several with commas between them."""
    cuda: str | None = None
    pipeline: str | None = None
    defines: Mapping[str, str] = field(default_factory=dict)
    wheel_name_suffix: str | None = None
    wheel_name: str | None = None
    """One wheel of this name that contains everything, whatever the flavor and the layout."""
    toolkit_versions: Mapping[str, str] = field(default_factory=dict)
    """The version to build with, by the toolkit's name. `cuda` is a shorthand for one entry."""

    @property
    def requested_versions(self) -> dict[str, str]:
        return {name: version for name, version in {"cuda": self.cuda, **self.toolkit_versions}.items() if version}

    def with_versions(self, versions: Mapping[str, str]) -> Selection:
        return replace(self, cuda=None, toolkit_versions=versions)


@dataclass(frozen=True)
class PluginWheel:
    """In the split layout, the wheel of one provider's plugins."""

    provider: str
    name: str
    extra: str
    """The core wheel's extra that installs it."""
    toolkit: ToolkitVersion | None
    """With the major version only."""


@dataclass(frozen=True)
class Alias:
    """A wheel for every platform that only requires another."""

    name: str
    target: str
    readme: str | Document | None
    where: Location


@dataclass(frozen=True, kw_only=True)
class Split:
    """A cell's part in the split layout. The cell's `wheel_name` is the core wheel's."""

    core_cell: str | None
    """The cell that packs the core wheel, if this one does not."""
    plugins: tuple[PluginWheel, ...]
    """One for each of its providers that has plugins."""
    packed: tuple[PluginWheel, ...]
    """Those of them that no earlier cell packs."""
    offered: tuple[PluginWheel, ...]
    """Those of the whole release."""


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One native build: flavor, platform and toolkit version."""

    id: str
    flavor: str
    platform: Platform
    toolkit: ToolkitVersion | None
    providers: Mapping[str, Provider]
    """Its providers, each after those that it requires."""
    architectures: tuple[Architecture, ...]
    settings: CellSettings
    """The manifest's sections with this cell's overrides applied."""
    defines: Mapping[str, str]
    """What the user asked to be in CMake's cache."""
    variables: Mapping[str, str]
    """What Provisor tells every project, which is free to ignore it."""
    wheel_name: str
    nuget_id: str
    managed_id: str | None
    sdk_name: str
    flavor_names: tuple[str, ...] = ()
    """What the names of every flavor's wheels start with."""
    custom_platform: CustomPlatform | None = None
    split: Split | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    """The build's environment variables. Like a define, one may have placeholders that only the host can fill."""
    native: Mapping[str, Native] = field(default_factory=dict)
    """What it builds against, in the order to build."""
    macos_target: str = "11.0"
    readme: str | Document | None = None
    dependencies: tuple[str, ...] | None = None
    """These two replace the project's."""
    marked: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For each extra, the requirements that only some of this wheel's platforms have, and each with its marker."""
    aliases: tuple[Alias, ...] = ()
    """The aliases of its wheel that it packs."""
    shipped_providers: tuple[str, ...] = ()
    """Those of the whole release."""
    origins: Mapping[str, Location] = field(default_factory=dict, compare=False, repr=False)
    """Where the flavor's keys were last set."""
    define_layers: tuple[Defines, ...] = field(default=(), compare=False, repr=False)
    env_layers: tuple[Defines, ...] = field(default=(), compare=False, repr=False)
    """What `defines` and `env` were joined from."""

    @property
    def core_cell(self) -> str | None:
        """The other cell whose wheel this one's wheels require."""
        return self.split.core_cell if self.split else None

    @property
    def wheel_names(self) -> tuple[str, ...]:
        """The distributions that it packs wheels of, aliases aside."""
        plugins = [plugin.name for plugin in self.split.packed] if self.split else []
        return (*([] if self.core_cell else [self.wheel_name]), *plugins)

    def sdk_stem(self, version: object) -> str:
        """What the names of its SDK and symbol archives start with."""
        return f"{self.sdk_name}-{version}-{self.platform.name}"

    def sdk_version(self, file_name: str) -> str | None:
        """The version in the name of its SDK archive; None for any other file."""
        pattern = rf"{re.escape(self.sdk_name)}-(\d[^-]*)-{re.escape(self.platform.name)}\.(tar\.gz|zip)"
        return match[1] if (match := re.fullmatch(pattern, file_name)) else None

    @property
    def has_symbols(self) -> bool:
        return self.settings.symbols and not self.platform.is_custom

    @property
    def glibc(self) -> str | None:
        """The glibc that it is compiled against, if that is not the host's."""
        tools = self.settings.toolchain
        return tools.glibc if tools.portable and self.platform.system == "linux" else None

    @property
    def cmake_args(self) -> tuple[str, ...]:
        return tuple(f"-D{name}={value}" for name, value in {**self.variables, **self.defines}.items())

    @property
    def sdks(self) -> dict[str, Sdk]:
        return {name: sdk for provider in self.providers.values() for name, sdk in provider.sdks.items()}

    @property
    def absent_providers(self) -> dict[str, Provider]:
        return {name: other for name, other in self.settings.providers.items() if name not in self.providers}

    @property
    def components(self) -> list[str]:
        """The toolkit's run-time libraries that its providers use."""
        return list(dict.fromkeys(name for provider in self.providers.values() for name in provider.components))

    @property
    def toolkit_name(self) -> str | None:
        return self.toolkit.name if self.toolkit else None

    @property
    def toolkit_versions(self) -> dict[str, str | None]:
        """The version of each registered toolkit, as JSON documents and templates have it: None for those unused."""
        return {
            name: str(self.toolkit.version) if self.toolkit and self.toolkit.name == name else None for name in TOOLKITS
        }

    @property
    def cuda(self) -> str | None:
        return self.toolkit.version if self.toolkit and self.toolkit.name == "cuda" else None

    @property
    def cuda_major(self) -> str:
        return (self.cuda or "").partition(".")[0]

    def runtime_libraries(self, components: Iterable[str]) -> list[RuntimeLibrary]:
        """Return the libraries of those toolkit components that exist on the cell's platform."""
        toolkit = self.toolkit
        return toolkit.api.runtime_libraries(components, toolkit.version, self.platform) if toolkit else []

    def filled(self, requirement: str) -> str:
        """Fill the major version of the cell's toolkit into a requirement."""
        return fill_major(requirement, self.toolkit)


@dataclass(frozen=True, kw_only=True)
class Plan:
    project: Project
    context: Context
    cells: tuple[Cell, ...]
    kinds: tuple[str, ...]
    """The kinds of artifact that the manifest has a section for: wheel, nuget, sdk."""

    def kinds_of(self, cell: Cell) -> tuple[str, ...]:
        return ("sdk",) if cell.platform.is_custom else self.kinds

    def project_of(self, cell: Cell) -> Project:
        if cell.readme is None:
            return self.project
        origins = {**self.project.origins, "readme": cell.origins["readme"]}
        return replace(self.project, readme=cell.readme, origins=origins)
