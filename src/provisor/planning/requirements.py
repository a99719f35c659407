"""What a cell's wheel requires, as far as the plan can tell. An SDK's part is known only once it is found."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from provisor.manifest.loader import with_required
from provisor.manifest.toolkits import ToolkitVersion
from provisor.manifest.values import origin
from provisor.planning.model import Cell
from provisor.platforms.table import Platform, platform_matches
from provisor.registry import TOOLKITS
from provisor.support.errors import UsageError

if TYPE_CHECKING:
    from packaging.requirements import Requirement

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


REQUIRED = ""
"""In `Cell.marked`, it stands for what is in no extra."""


def _parsed(text: str) -> Requirement:
    from packaging.requirements import Requirement

    return Requirement(text)


def uses_toolkit(cell: Cell, provider: str) -> bool:
    return any(cell.providers[name].toolkit for name in with_required([provider], cell.providers))


def is_core(cell: Cell, provider: str) -> bool:
    """It is neither a plugin nor a GPU provider, so the package does not load without what it needs."""
    return not cell.providers[provider].libraries and not uses_toolkit(cell, provider)


def _of_provider(cell: Cell, provider: str) -> list[str]:
    items = [cell.providers[name] for name in with_required([provider], cell.providers)]
    needed = [library for item in items for library in cell.runtime_libraries(item.components)]
    return [
        *(library.requirement for library in needed if library.requirement and not is_bundled(cell, library.file)),
        *(cell.filled(text) for item in items for text in item.dependencies),
    ]


def owner_of(cell: Cell, requirement: str) -> str | None:
    """The provider that only other cells have, and whose run-time library this is. Ordinary packages are nobody's."""
    parsed = _parsed(requirement)
    name = canonicalize_name(parsed.name)
    versions = [
        ToolkitVersion(own, str(major)) for own, item in TOOLKITS.items() for major in item.wheel_majors(parsed)
    ]

    def claims(provider: str) -> bool:
        item = cell.settings.providers[provider]
        texts = [text for sdk in item.sdks.values() if sdk.required for text in (*sdk.wheels, *sdk.runtime.values())]
        texts += item.dependencies if versions else ()
        filled = [text.replace(f"{{{one.name}_major}}", one.major) for one in versions for text in texts] or texts
        named = {canonicalize_name(_parsed(re.sub(r"\{\w+\}", "0", text)).name) for text in filled}
        return name in named or any(
            name in api.component_wheels(one) for api in TOOLKITS.values() for one in item.components
        )

    return None if any(map(claims, cell.providers)) else next(filter(claims, cell.shipped_providers), None)


def required(cell: Cell, of_project: Iterable[str], found: Iterable[str] = ()) -> list[str]:
    """The flavor's own list or else the project's, and the core providers' with what the build has `found`."""
    own = [text for text in of_project if not owner_of(cell, text)] if cell.dependencies is None else cell.dependencies
    core = [text for name in cell.providers if is_core(cell, name) for text in _of_provider(cell, name)]
    return marked(cell, REQUIRED, [*own, *found, *core])


def marked(cell: Cell, extra: str, requirements: Iterable[str]) -> list[str]:
    """With markers on what only some platforms need, and with what the wheel's other platforms need."""
    uneven = cell.marked.get(extra, {})
    return list(dict.fromkeys([*(text for text in requirements if text not in uneven), *uneven.values()]))


def add_platform_markers(cells: Sequence[Cell], release: Sequence[Cell], of_project: Sequence[str]) -> list[Cell]:
    """Resolvers read one wheel's metadata for all of that name, so each must state every platform's needs."""
    groups: dict[tuple[str, str], dict[Platform, Cell]] = {}
    for cell in (*release, *cells):
        if not cell.split and not cell.platform.is_custom:
            groups.setdefault((cell.flavor, cell.wheel_name), {})[cell.platform] = cell
    wanted = {(cell.flavor, cell.wheel_name) for cell in cells}
    marks = {key: _marks(groups[key], of_project) for key in wanted & groups.keys()}
    return [replace(cell, marked=marks.get((cell.flavor, cell.wheel_name), {})) for cell in cells]


def _marks(cells: Mapping[Platform, Cell], of_project: Sequence[str]) -> dict[str, dict[str, str]]:
    users: dict[tuple[str, str], dict[Platform, None]] = {}
    for platform, cell in cells.items():
        lists = {REQUIRED: required(cell, of_project), **{name: _of_provider(cell, name) for name in cell.providers}}
        for extra, texts in lists.items():
            for text in texts:
                users.setdefault((extra, text), {})[platform] = None
    marks: dict[str, dict[str, str]] = {}
    for (extra, text), platforms in users.items():
        if len(platforms) < len(cells):
            marks.setdefault(extra, {})[text] = _only_on(text, platforms, [p for p in cells if p not in platforms])
    return marks


def _only_on(text: str, platforms: Collection[Platform], others: Sequence[Platform]) -> str:
    from packaging.markers import Marker

    requirement = _parsed(text)
    own = requirement.marker
    # One that asks about the Python could be false here only because of the Python that plans.
    if own and "python" not in str(own) and not any(own.evaluate(other.marker_values) for other in others):
        return text
    clauses = []
    for platform in platforms:
        is_shared = any(other.system == platform.system for other in others)
        names = ["platform_system", *["platform_machine"] * is_shared]
        clauses.append(" and ".join(f'{name} == "{platform.marker_values[name]}"' for name in names))
    either = " or ".join(dict.fromkeys(clauses))
    requirement.marker = Marker(f"({own}) and ({either})" if own else either)
    return str(requirement)
