"""Finds a cell's packages among those in some folders."""

import sys
import sysconfig
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from email.parser import BytesHeaderParser
from pathlib import Path

from packaging.utils import canonicalize_name

from provisor.formats.wheel import WheelName
from provisor.planning.artifacts import PlannedArtifact, identify, kind_of
from provisor.planning.model import Cell
from provisor.planning.suites import wheels_of
from provisor.release.packages import supports_python
from provisor.support.errors import UsageError, WorkError
from provisor.support.files import display, walk_files


@dataclass(frozen=True)
class BuiltPackages:
    """What one build of a cell left: where a folder holds several versions, the latest build's."""

    cell: Cell
    wheels: dict[Path, WheelName]
    sdk: Path | None
    others: tuple[Path, ...]

    @property
    def files(self) -> list[Path]:
        return [*self.wheels, *filter(None, [self.sdk]), *self.others]

    def named(self, distribution: str) -> dict[Path, WheelName]:
        wanted = canonicalize_name(distribution)
        return {path: name for path, name in self.wheels.items() if canonicalize_name(name.name) == wanted}

    def pythons(self) -> list[str]:
        """One for each wheel, the oldest first. The running Python stands for a wheel that suits several."""
        listed, running = self.cell.settings.wheel.pythons, running_python()
        chosen = set()
        for name in self.named(self.cell.wheel_name).values():
            own = [f"3.{minor}{'t' * name.abis[0].endswith('t')}" for minor in name.minors]
            candidates = [*[running] * (running in listed), *listed, running, *own]
            chosen |= set([python for python in candidates if _suits(name, python)][:1])
        return sorted(chosen, key=lambda python: (int(python[2:].rstrip("t")), python))

    def suits(self, python: str) -> bool:
        return any(_suits(name, python) for name in self.named(self.cell.wheel_name).values())

    def for_python(self, python: str) -> list[Path]:
        """The cell's own wheel first, and then those of its plugins."""
        chosen = []
        for distribution in wheels_of(self.cell):
            fitting = [path for path, name in self.named(distribution).items() if _suits(name, python)]
            if not fitting:
                raise UsageError(
                    f"there is no wheel of {distribution} for Python {python}. Build one, or give --packages."
                )
            chosen.append(max(fitting, key=_written))
        return chosen


def running_python() -> str:
    return f"3.{sys.version_info.minor}{'t' * bool(sysconfig.get_config_var('Py_GIL_DISABLED'))}"


def package_files(folders: Iterable[Path]) -> list[Path]:
    """Those at the top of a folder, or else all below it. Other configurations' packages are in subfolders."""
    files = []
    for folder in folders:
        below = [path for path in walk_files(folder) if kind_of(path)]
        files += [path.absolute() for path in [path for path in below if path.parent == folder] or below]
    return files


def find_built_packages(cell: Cell, artifacts: Sequence[PlannedArtifact], files: Sequence[Path]) -> BuiltPackages:
    """Find the files of a cell's planned artifacts, by their names."""
    own = {
        path: found
        for path in files
        if (found := identify(path.name))
        and any(planned.kind == found.kind and planned.api.is_test_input(planned, found) for planned in artifacts)
    }
    wheels = {path: found.wheel for path, found in own.items() if found.wheel}
    latest = wheels[max(wheels, key=_written)].version if wheels else None
    return BuiltPackages(
        cell,
        {path: name for path, name in wheels.items() if name.version == latest},
        max((path for path, found in own.items() if found.kind == "sdk"), key=_written, default=None),
        tuple(path for path, found in own.items() if found.kind not in ("wheel", "sdk")),
    )


def extras_of(wheel: Path) -> list[str]:
    try:
        with zipfile.ZipFile(wheel) as archive:
            member = next(name for name in archive.namelist() if name.partition("/")[2] == "METADATA")
            fields = BytesHeaderParser().parsebytes(archive.read(member))
    except (zipfile.BadZipFile, StopIteration):
        raise WorkError(f"{display(wheel)} is not a whole wheel. Build it again.") from None
    return [canonicalize_name(extra) for extra in fields.get_all("Provides-Extra", [])]


def _suits(name: WheelName, python: str) -> bool:
    return supports_python(name, int(python[2:].rstrip("t")), python.endswith("t"))


def _written(path: Path) -> tuple[float, str]:
    return path.stat().st_mtime, path.name
