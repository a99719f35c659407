"""Finds a cell's packages among those in some folders."""

import re
import sys
import sysconfig
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from email.parser import BytesHeaderParser
from pathlib import Path

from packaging.utils import canonicalize_name

from provisor.formats.archive import FormatError
from provisor.formats.wheel import WheelName, parse_name
from provisor.planning.model import Cell
from provisor.planning.names import nuget_part_id
from provisor.planning.suites import wheels_of
from provisor.platforms.table import PLATFORMS, Platform
from provisor.release.packages import supports_python, try_version
from provisor.support.errors import UsageError, WorkError
from provisor.support.files import display, walk_files


@dataclass(frozen=True)
class BuiltPackages:
    """What one build of a cell left: where a folder holds several versions, the latest build's."""

    cell: Cell
    wheels: dict[Path, WheelName]
    sdk: Path | None
    nuget: tuple[Path, ...]

    @property
    def files(self) -> list[Path]:
        return [*self.wheels, *filter(None, [self.sdk]), *self.nuget]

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
        below = [path for path in walk_files(folder) if path.name.endswith((".whl", ".nupkg", ".zip", ".tar.gz"))]
        files += [path.absolute() for path in [path for path in below if path.parent == folder] or below]
    return files


def find_built_packages(cell: Cell, files: Sequence[Path]) -> BuiltPackages:
    names = set(map(canonicalize_name, wheels_of(cell)))
    wheels = {}
    for path in (path for path in files if path.suffix == ".whl"):
        with suppress(FormatError):
            name = parse_name(path.name)
            is_here = any(tag == "any" or cell.platform.has_wheel_tag(tag) for tag in name.platforms)
            if canonicalize_name(name.name) in names and is_here and not cell.platform.is_custom:
                wheels[path] = name
    latest = wheels[max(wheels, key=_written)].version if wheels else None
    return BuiltPackages(
        cell,
        {path: name for path, name in wheels.items() if name.version == latest},
        max((path for path in files if _is_sdk(path.name, cell)), key=_written, default=None),
        tuple(path for path in files if _is_nuget(path.name, cell)),
    )


def extras_of(wheel: Path) -> list[str]:
    try:
        with zipfile.ZipFile(wheel) as archive:
            member = next(name for name in archive.namelist() if name.partition("/")[2] == "METADATA")
            fields = BytesHeaderParser().parsebytes(archive.read(member))
    except (zipfile.BadZipFile, StopIteration):
        raise WorkError(f"{display(wheel)} is not a whole wheel. Build it again.") from None
    return [canonicalize_name(extra) for extra in fields.get_all("Provides-Extra", [])]


def _is_sdk(file_name: str, cell: Cell) -> bool:
    text = cell.sdk_version(file_name)
    return bool(text and try_version(text))


def _is_nuget(file_name: str, cell: Cell) -> bool:
    """A package that was too large for one file depends on one for each system."""
    parts = (nuget_part_id(cell.nuget_id, Platform(name).rid) for name in PLATFORMS)
    ids = filter(None, (cell.nuget_id, cell.managed_id, *parts))
    return any(re.fullmatch(rf"{re.escape(name)}\.\d.*\.nupkg", file_name) for name in ids)


def _suits(name: WheelName, python: str) -> bool:
    return supports_python(name, int(python[2:].rstrip("t")), python.endswith("t"))


def _written(path: Path) -> tuple[float, str]:
    return path.stat().st_mtime, path.name
