"""What comes of fetching a package's dependencies, and of installing it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from provisor.formats.binary import Binary
from provisor.platforms.targets import Target


class InstallPhase(Enum):
    RESOLVE = auto()
    INSTALL = auto()
    IMPORT = auto()
    PLUGIN = auto()
    SKIPPED = auto()


@dataclass(frozen=True)
class InstallFailure:
    stage: InstallPhase
    member: str | None
    message: str
    is_certain: bool = True
    """False when it may not happen to a user."""
    fix: str | None = None


@dataclass(frozen=True)
class DependencyLibrary:
    """A library in a dependency."""

    package: str
    binary: Binary
    extra: str | None = None


@dataclass(frozen=True)
class DependencyLibraries:
    libraries: Mapping[str, Sequence[DependencyLibrary]] = field(default_factory=dict)
    """By file name and by soname, in lower case; those of required dependencies first."""
    is_complete: bool = True
    """False when the required dependencies could not be fetched, so that a missing library proves nothing."""
    setbacks: tuple[InstallFailure, ...] = ()

    def find(self, file_name: str, target: Target) -> DependencyLibrary | None:
        return next((item for item in self.libraries.get(file_name.lower(), ()) if target.loads(item.binary)), None)
