"""A package's binaries as each system that it claims would see them: what loads, and what it needs from outside."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from provisor.audit.artifact import Artifact
from provisor.formats.binary import Binary, Need
from provisor.platforms.loaders import LoadedLibrary, Loader
from provisor.platforms.python_abi import is_extension
from provisor.platforms.table import is_shared_library
from provisor.platforms.targets import Target, libc_of
from provisor.registry import PACKAGE_KINDS

if TYPE_CHECKING:
    from provisor.planning.model import Cell


_SITE = "lib/python/site-packages/"
_SCHEMES = {"platlib": _SITE, "purelib": _SITE, "scripts": "bin/", "data": "", "headers": "include/"}


@dataclass(frozen=True)
class InstalledBinary:
    """A binary in a package. A universal file is one for each slice."""

    member: str
    path: str
    """Where it is once installed, from the environment's or the application's top."""
    binary: Binary
    is_extension: bool = False

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def module(self) -> str:
        """What the builds of one extension for several Pythons or systems have in common."""
        return posixpath.join(posixpath.dirname(self.path), self.name.partition(".")[0])


@dataclass(frozen=True)
class LinkEdge:
    """One library that a binary needs."""

    user: InstalledBinary
    need: Need
    found: InstalledBinary | None
    is_core: bool
    """False when only a plugin or a program leads here."""


@dataclass(frozen=True)
class LinkGraph:
    """The package on one target."""

    target: Target
    offered: tuple[InstalledBinary, ...]
    """What the package has for this target, whether or not it fits."""
    images: tuple[InstalledBinary, ...]
    """Those that the target can load."""
    core: frozenset[str]
    """The members that an import loads: the extension modules and all that they need."""
    uses: tuple[LinkEdge, ...]

    @property
    def outside(self) -> list[LinkEdge]:
        return [use for use in self.uses if use.found is None]


def installed_path(member: str) -> str:
    """Where a wheel's member goes."""
    match = re.match(r"[^/]+\.data/(\w+)/", member) if ".data/" in member else None
    return _SCHEMES[match[1]] + member[match.end() :] if match and match[1] in _SCHEMES else _SITE + member


def site_path(member: str) -> str | None:
    """A wheel member's path below site-packages, if it goes there."""
    if ".data/" not in member:
        return member
    path = installed_path(member)
    return path.removeprefix(_SITE) if path.startswith(_SITE) else None


def build_link_graph(
    target: Target,
    offered: Sequence[InstalledBinary],
    links: Mapping[str, str],
    is_root: Callable[[InstalledBinary], bool],
    opened: Callable[[InstalledBinary], Iterable[Need]],
) -> LinkGraph:
    """`is_root` says which binaries are loaded for any use of the package, and `opened` what one opens by name."""
    images = {image.path: image for image in offered if target.loads(image.binary)}
    fresh = Loader(target, {path: image.binary for path, image in images.items()}, links)
    uses: dict[tuple[str, str], LinkEdge] = {}

    def record(found: Iterable[LoadedLibrary], *, is_core: bool) -> None:
        for link in found:
            user = images[link.user]
            core = is_core and not link.need.optional
            use = LinkEdge(user, link.need, images[link.found] if link.found else None, core)
            earlier = uses.setdefault((link.user, link.need.name), use)
            # A library may be found by one way in and not by another, and then it is that other which fails.
            if earlier.found and not use.found:
                uses[link.user, link.need.name] = use

    # Modules are imported in an order that only the package knows. Those that stand on their own go
    # first, and what they have loaded serves the others.
    roots = [image for image in images.values() if is_root(image)]
    names = {image.name for image in images.values()}

    def unreached(image: InstalledBinary) -> int:
        return sum(
            not link.found and posixpath.basename(link.need.name) in names for link in fresh.fork().load(image.path)
        )

    process = fresh.fork()
    for image in sorted(roots, key=unreached):
        record(process.load(image.path, opened(image)), is_core=True)

    # What no binary needs is opened directly. It comes before the rest, which may inherit its search path.
    needed = {posixpath.basename(need.name).lower() for image in images.values() for need in image.binary.needs}
    reached = set(process.loaded)
    for image in sorted(images.values(), key=lambda image: image.name.lower() in needed):
        if image.path not in reached or (not is_root(image) and list(opened(image))):
            loader = (fresh if image.binary.kind == "program" else process).fork()
            record(loader.load(image.path, opened(image)), is_core=False)
            reached |= loader.loaded
    core = frozenset(images[path].member for path in process.loaded)
    return LinkGraph(target, tuple(offered), tuple(images.values()), core, tuple(uses.values()))


_SYSTEMS = {"linux": "Linux", "macos": "macOS", "windows": "Windows"}


def built_for(image: InstalledBinary) -> str:
    binary = image.binary
    libc = " with musl" if libc_of(binary) == "musl" else ""
    return f"{_SYSTEMS.get(binary.system, binary.system)} {binary.machine}{libc}"


def add_link_graphs(artifact: Artifact) -> Artifact:
    artifact = replace(artifact, images=installed_binaries_of(artifact))
    return replace(artifact, views=link_graphs_of(artifact))


def installed_binaries_of(artifact: Artifact) -> tuple[InstalledBinary, ...]:
    """The binaries that a loader could be given: no object files, GPU code or .NET assemblies."""
    is_wheel = artifact.kind == "wheel"
    return tuple(
        InstalledBinary(
            member.path,
            artifact.reader.installed_path(member.path),
            binary,
            is_wheel and is_extension(member.name, binary),
        )
        for member in artifact.files.values()
        for binary in member.binaries
        if binary.kind != "object" and not binary.managed and artifact.kind != "sdist"
    )


def link_graphs_of(artifact: Artifact) -> tuple[LinkGraph, ...]:
    links, offers = _links(artifact), artifact.reader.binaries_by_target(artifact)
    return tuple(_view(artifact, target, offered, links) for target, offered in offers.items())


def core_libraries(cell: Cell) -> list[str]:
    """Return the libraries that any of the manifest's package sections names as the project's core."""
    return [name for kind in PACKAGE_KINDS.values() for name in kind.core_libraries(cell)]


def _links(artifact: Artifact) -> dict[str, str]:
    direct = {
        member.path: posixpath.normpath(posixpath.join(posixpath.dirname(member.path), member.link))
        for member in artifact.members
        if member.link
    }
    for _ in range(3):  # Enough for a chain of eight.
        direct = {link: direct.get(target, target) for link, target in direct.items()}
    return direct


def cell_for(artifact: Artifact, target: Target) -> Cell | None:
    machine = {"aarch64": ("aarch64", "arm64")}.get(target.machine, (target.machine,))
    fitting = (
        cell for cell in artifact.cells if cell.platform.system == target.system and cell.platform.machine in machine
    )
    return next(fitting, None)


def plugins_of(cell: Cell, images: Sequence[InstalledBinary], provider: str) -> list[InstalledBinary]:
    libraries = cell.providers[provider].libraries
    return [image for image in images if any(cell.platform.is_library(image.name, name) for name in libraries)]


def _view(artifact: Artifact, target: Target, offered: Sequence[InstalledBinary], links: dict[str, str]) -> LinkGraph:
    cell = cell_for(artifact, target)
    roots = {image.member for image in offered if image.is_extension}
    opened: dict[str, list[Need]] = {}
    if cell:
        # With a plan, the core is known even where no extension module shows it.
        # Not in an SDK, whose users link it themselves, against libraries of their own system.
        names = core_libraries(cell) if artifact.api.is_installable else []
        roots |= {
            image.member for image in offered if any(cell.platform.is_library(image.name, name) for name in names)
        }
        for name in cell.providers:
            roots -= {image.member for image in plugins_of(cell, offered, name)}
        libraries = [image for image in offered if image.binary.kind == "library" and target.loads(image.binary)]
        for name, provider in cell.providers.items():
            files = [cell.filled(text) for text in provider.opens]
            files = [text if is_shared_library(text) else cell.platform.library_file(text) for text in files]
            suffix = cell.platform.library_file("").rpartition(".")[2]
            # A provider that is compiled in opens them from the core.
            users = (
                plugins_of(cell, offered, name)
                or sorted(
                    libraries, key=lambda image: (image.member not in roots, -len(image.binary.gpu), image.is_extension)
                )[:1]
            )
            for image in users:
                opened.setdefault(image.member, []).extend(
                    Need(file, optional=True) for file in files if f".{suffix}" in file
                )
    return build_link_graph(
        target, offered, links, lambda image: image.member in roots, lambda image: opened.get(image.member, ())
    )
