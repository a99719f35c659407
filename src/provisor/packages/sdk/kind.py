"""The plain archives of a cell: its C SDK, and its debug symbols."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from packaging.version import Version

from provisor.packages.interface import PackageKind, Packer
from provisor.planning.artifacts import PlannedArtifact
from provisor.registry import Lazy

if TYPE_CHECKING:
    from provisor.planning.artifacts import ExpectedFile, PackageId
    from provisor.planning.model import Cell


class _ArchiveKind(PackageKind):
    label: str

    def file_name(self, planned: PlannedArtifact) -> str:
        cell = planned.scope
        return cell.sdk_stem(planned.version) + self.suffixes[cell.platform.system == "windows"]

    def expected_files(self, artifacts: Sequence[PlannedArtifact], present: Sequence[PackageId]) -> list[ExpectedFile]:
        return [self.expect_file(item, self.label, f"the {self.title} {self.file_name(item)}") for item in artifacts]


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
        """An sdist has the same endings, and no platform in its name."""
        found = super().identify(file)
        return replace(found, kind="sdist") if found and not found.platforms else found


class SymbolsKind(_ArchiveKind):
    name = label = "symbols"
    title = "archive"
    suffixes = ("-symbols.tar.gz", "-symbols.zip")
    has_binaries = False
    packer = Lazy[Packer]("provisor.packages.sdk.packer:SymbolsPacker")

    def plan(self, cell: Cell, version: Version) -> Iterator[PlannedArtifact]:
        if cell.has_symbols:
            yield PlannedArtifact(kind=self.name, name=cell.sdk_name, version=version, cell=cell, has_binaries=False)
