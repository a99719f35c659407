"""The libraries that a cell's packages must carry, and those that they must not, for repair and validation alike."""

from __future__ import annotations

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from provisor.manifest.values import origin
from provisor.platforms.table import Platform, platform_matches
from provisor.support.errors import UsageError

if TYPE_CHECKING:
    from provisor.manifest.native import Libraries
    from provisor.planning.model import Cell

_HASH = re.compile(r"(-[0-9a-f]{8,32})+(?=\.)")


def _for_platform(libraries: Libraries, platform: Platform) -> list[str]:
    if not isinstance(libraries, Mapping):
        return list(libraries)
    return [text for pattern, texts in libraries.items() if platform_matches(platform.name, pattern) for text in texts]


def bundled(cell: Cell) -> list[str]:
    return _for_platform(cell.settings.repair.bundled, cell.platform)


def external(cell: Cell) -> list[str]:
    return _for_platform(cell.settings.repair.external, cell.platform)


def not_to_bundle(cell: Cell) -> list[str]:
    """Globs. A provider's are about needed libraries alone, and may match a plugin of its own."""
    own = [glob for library in external(cell) for glob in globs(library, cell.platform)]
    return [*own, *(pattern for provider in cell.providers.values() for pattern in provider.external)]


def globs(library: str, platform: Platform) -> list[str]:
    """The file names that a bare name such as `gomp` stands for. A glob or a file's name stands for itself."""
    if re.search(r"[*?\[]|\.(so(\.\d+)*|dll|dylib)$", library, re.IGNORECASE):
        return [library]
    endings = {"macos": (".dylib", ".[0-9]*.dylib"), "windows": (".dll", "[0-9]*.dll", "[_-][0-9]*.dll")}
    return [start + library + end for start in ("lib", "") for end in endings.get(platform.system, (".so", ".so.*"))]


def names(library: str, file_name: str, platform: Platform) -> bool:
    """Whether the file is that library, also under the name with a hash that repair gives it."""
    fold = str.lower if platform.system == "windows" else str
    file_name = fold(file_name.rpartition("/")[2])
    spellings = (file_name, _HASH.sub("", file_name))
    return any(fnmatchcase(name, fold(glob)) for glob in globs(library, platform) for name in spellings)


def is_bundled(cell: Cell, file_name: str) -> bool:
    return any(names(library, file_name, cell.platform) for library in bundled(cell))


def is_external(cell: Cell, file_name: str) -> bool:
    return any(names(library, file_name, cell.platform) for library in external(cell))


def check_libraries(cell: Cell) -> None:
    for library in bundled(cell):
        if library in external(cell) or is_external(cell, cell.platform.library_file(library)):
            raise UsageError(
                f'"{library}" is both bundled and external on {cell.platform.name}. List each by platform.',
                origin(library),
            )
