"""Works out an artifact's views from its tags or runtime identifiers, and from its cells when there is a plan."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from provisor.audit.artifact import Artifact
from provisor.audit.link_graph import InstalledBinary, LinkGraph, build_link_graph
from provisor.formats.binary import Need
from provisor.platforms.python_abi import is_extension
from provisor.platforms.table import is_shared_library
from provisor.platforms.targets import Target
from provisor.registry import PACKAGE_KINDS

if TYPE_CHECKING:
    from provisor.planning.model import Cell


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
