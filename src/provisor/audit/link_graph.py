"""Works out, for each target that a package claims, which of its binaries load and which libraries they need."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from provisor.audit.artifact import Artifact
from provisor.formats.binary import Binary, Need
from provisor.platforms.loaders import LoadedLibrary, Loader
from provisor.platforms.table import is_shared_library
from provisor.platforms.targets import Target, detect_libc, is_extension
from provisor.registry import PACKAGE_KINDS

if TYPE_CHECKING:
    from provisor.planning.model import Cell


_SITE = "lib/python/site-packages/"
_SCHEMES = {"platlib": _SITE, "purelib": _SITE, "scripts": "bin/", "data": "", "headers": "include/"}
_SYSTEMS = {"linux": "Linux", "macos": "macOS", "windows": "Windows"}


@dataclass(frozen=True)
class InstalledBinary:
    """A binary in a package. A universal file has one for each slice."""

    member: str
    path: str
    """Where it is once installed, relative to the root of the environment or the application."""
    binary: Binary
    is_extension: bool = False

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def module(self) -> str:
        """The path without its suffixes, which an extension's builds for all Pythons and systems share."""
        return posixpath.join(posixpath.dirname(self.path), self.name.partition(".")[0])


@dataclass(frozen=True)
class LinkEdge:
    """One library that a binary needs."""

    dependent: InstalledBinary
    need: Need
    found: InstalledBinary | None
    is_core: bool
    """False when only a plugin or an executable depends on it."""


@dataclass(frozen=True)
class LinkGraph:
    """The package's binaries and their dependencies on one target."""

    target: Target
    candidates: tuple[InstalledBinary, ...]
    """The binaries that the package provides for this target, whether or not they are compatible."""
    loadable: tuple[InstalledBinary, ...]
    """The candidates that the target can load."""
    core: frozenset[str]
    """The members that an import loads: the extension modules and all that they need."""
    edges: tuple[LinkEdge, ...]

    @property
    def external(self) -> list[LinkEdge]:
        return [edge for edge in self.edges if edge.found is None]


def to_installed_path(member: str) -> str:
    """Return the path at which a wheel's member is installed."""
    match = re.match(r"[^/]+\.data/(\w+)/", member) if ".data/" in member else None
    return _SCHEMES[match[1]] + member[match.end() :] if match and match[1] in _SCHEMES else _SITE + member


def to_site_path(member: str) -> str | None:
    """Return a wheel member's path below site-packages, or None if it is installed elsewhere."""
    if ".data/" not in member:
        return member
    path = to_installed_path(member)
    return path.removeprefix(_SITE) if path.startswith(_SITE) else None


def _build_graph(
    artifact: Artifact, target: Target, candidates: Sequence[InstalledBinary], links: Mapping[str, str]
) -> LinkGraph:
    cell = find_cell(artifact, target)
    roots = _find_roots(artifact, cell, candidates)
    opened = _find_opened(cell, target, candidates, roots) if cell else {}
    binaries = {item.path: item for item in candidates if target.loads(item.binary)}
    fresh = Loader(target, {path: item.binary for path, item in binaries.items()}, links)
    edges: dict[tuple[str, str], LinkEdge] = {}

    def record(found: Iterable[LoadedLibrary], *, is_core: bool) -> None:
        for link in found:
            core = is_core and not link.need.optional
            edge = LinkEdge(binaries[link.dependent], link.need, binaries[link.found] if link.found else None, core)
            earlier = edges.setdefault((link.dependent, link.need.name), edge)
            # A library may be found from one entry point and not from another; the failure is what counts.
            if earlier.found and not edge.found:
                edges[link.dependent, link.need.name] = edge

    # Modules are imported in an order that only the package knows. Those that resolve on their own go
    # first, and the libraries that they load are available to the others.
    names = {item.name for item in binaries.values()}

    def count_unresolved(item: InstalledBinary) -> int:
        loaded = fresh.fork().load(item.path)
        return sum(not link.found and posixpath.basename(link.need.name) in names for link in loaded)

    process = fresh.fork()
    for item in sorted((item for item in binaries.values() if item.member in roots), key=count_unresolved):
        record(process.load(item.path, opened.get(item.member, ())), is_core=True)

    # What no binary needs is opened directly. It comes before the rest, which may inherit its search path.
    needed = {posixpath.basename(need.name).lower() for item in binaries.values() for need in item.binary.needs}
    reached = set(process.loaded)
    for item in sorted(binaries.values(), key=lambda item: item.name.lower() in needed):
        if item.path not in reached or (item.member not in roots and opened.get(item.member)):
            loader = (fresh if item.binary.kind == "program" else process).fork()
            record(loader.load(item.path, opened.get(item.member, ())), is_core=False)
            reached |= loader.loaded
    core = frozenset(binaries[path].member for path in process.loaded)
    return LinkGraph(target, tuple(candidates), tuple(binaries.values()), core, tuple(edges.values()))


def describe_platform(installed: InstalledBinary) -> str:
    binary = installed.binary
    libc = " with musl" if detect_libc(binary) == "musl" else ""
    return f"{_SYSTEMS.get(binary.system, binary.system)} {binary.machine}{libc}"


def add_link_graphs(artifact: Artifact) -> Artifact:
    """Add the binaries that can be loaded (no object files, GPU code or .NET assemblies) and each target's graph."""
    reader, is_wheel = artifact.reader, artifact.kind == "wheel"
    binaries = tuple(
        InstalledBinary(path, reader.installed_path(path), binary, is_wheel and is_extension(member.name, binary))
        for path, member in artifact.files.items()
        for binary in member.binaries
        if binary.kind != "object" and not binary.managed and artifact.kind != "sdist"
    )
    artifact = replace(artifact, loadable=binaries)
    links, by_target = _resolve_symlinks(artifact), reader.binaries_by_target(artifact)
    graphs = (_build_graph(artifact, target, candidates, links) for target, candidates in by_target.items())
    return replace(artifact, link_graphs=tuple(graphs))


def core_libraries(cell: Cell) -> list[str]:
    """Return the libraries that any of the manifest's package sections names as the project's core."""
    return [name for kind in PACKAGE_KINDS.values() for name in kind.core_libraries(cell)]


def _resolve_symlinks(artifact: Artifact) -> dict[str, str]:
    direct = {
        member.path: posixpath.normpath(posixpath.join(posixpath.dirname(member.path), member.link))
        for member in artifact.members
        if member.link
    }
    for _ in range(3):  # Enough for a chain of eight.
        direct = {link: direct.get(target, target) for link, target in direct.items()}
    return direct


def find_cell(artifact: Artifact, target: Target) -> Cell | None:
    machines = ("aarch64", "arm64") if target.machine == "aarch64" else (target.machine,)
    cells = (cell for cell in artifact.cells if cell.platform.system == target.system)
    return next((cell for cell in cells if cell.platform.machine in machines), None)


def find_plugins(cell: Cell, binaries: Sequence[InstalledBinary], provider: str) -> list[InstalledBinary]:
    libraries = cell.providers[provider].libraries
    return [item for item in binaries if any(cell.platform.is_library(item.name, name) for name in libraries)]


def _find_roots(artifact: Artifact, cell: Cell | None, candidates: Sequence[InstalledBinary]) -> set[str]:
    """Return the members that are loaded whenever the package is used."""
    roots = {item.member for item in candidates if item.is_extension}
    if cell:
        # With a plan, the core is known even where no extension module shows it.
        # Not in an SDK, whose users link it themselves, against libraries of their own system.
        names = core_libraries(cell) if artifact.api.is_installable else []
        roots |= {
            item.member for item in candidates if any(cell.platform.is_library(item.name, name) for name in names)
        }
        roots -= {item.member for name in cell.providers for item in find_plugins(cell, candidates, name)}
    return roots


def _find_opened(
    cell: Cell, target: Target, candidates: Sequence[InstalledBinary], roots: set[str]
) -> dict[str, list[Need]]:
    """Return the libraries that the cell's providers open by name, keyed by the member that opens them."""
    libraries = [item for item in candidates if item.binary.kind == "library" and target.loads(item.binary)]
    libraries.sort(key=lambda item: (item.member not in roots, -len(item.binary.gpu), item.is_extension))
    suffix = cell.platform.library_file("").rpartition(".")[2]
    opened: dict[str, list[Need]] = {}
    for name, provider in cell.providers.items():
        files = [cell.filled(text) for text in provider.opens]
        files = [text if is_shared_library(text) else cell.platform.library_file(text) for text in files]
        needs = [Need(file, optional=True) for file in files if f".{suffix}" in file]
        # A provider that is compiled in opens them from the core.
        for item in find_plugins(cell, candidates, name) or libraries[:1]:
            opened.setdefault(item.member, []).extend(needs)
    return opened
