"""The plain archives of a cell: its C SDK, and its debug symbols."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from packaging.version import Version

from provisor.packages.interface import PackageKind, Packer
from provisor.planning.artifacts import PackageId, PlannedArtifact
from provisor.registry import Lazy

if TYPE_CHECKING:
    from provisor.planning.model import Cell


class _ArchiveKind(PackageKind):
    def file_name(self, planned: PlannedArtifact) -> str:
        cell = planned.scope
        return cell.sdk_stem(planned.version) + self.suffixes[cell.platform.system == "windows"]


class SdkKind(_ArchiveKind):
    name = "sdk"
    title = "SDK archive"
    label = "SDK"
    suffixes = (".tar.gz", ".zip")
    flag_help = "the C SDK archive"
    section_doc = "What goes into the C SDK archive."
    is_for_custom_platforms = True
    packer = Lazy[Packer]("provisor.packages.sdk.packer:SdkPacker")

    def identify(self, file: str) -> PackageId | None:
        """Parse a file name. An sdist has the same suffixes, but no platform in its name."""
        found = super().identify(file)
        return replace(found, kind="sdist") if found and not found.platforms else found


class SymbolsKind(_ArchiveKind):
    name = "symbols"
    title = "archive"
    suffixes = ("-symbols.tar.gz", "-symbols.zip")
    has_binaries = False
    packer = Lazy[Packer]("provisor.packages.sdk.packer:SymbolsPacker")

    def plan(self, cell: "Cell", version: Version) -> Iterator[PlannedArtifact]:
        if cell.has_symbols:
            yield PlannedArtifact(kind=self.name, name=cell.sdk_name, version=version, cell=cell, has_binaries=False)
