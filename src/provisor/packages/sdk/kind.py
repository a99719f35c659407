"""The plain archives of a cell: its C SDK, and its debug symbols."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from packaging.version import Version

from provisor.manifest.values import origin
from provisor.packages.interface import PackageKind, Packer
from provisor.planning.artifacts import PackageId, PlannedArtifact, identify
from provisor.registry import PACKAGE_KINDS, Lazy
from provisor.support.errors import UsageError

if TYPE_CHECKING:
    from provisor.manifest.model import Contents, Manifest
    from provisor.manifest.project import Project
    from provisor.packages.sdk.settings import SdkArchive
    from provisor.planning.model import Cell

_PLATFORM = re.compile(
    r"(?:^|[-_.])(?:linux|win|windows|osx|macos|darwin|android|ios|wasm)[-_]"
    r"(?:x64|x86|amd64|aarch64|arm|universal|ppc64|s390x|riscv64|wasm32)",
    re.IGNORECASE,
)


def _sdk_settings(cell: "Cell") -> "SdkArchive":
    return cast("SdkArchive", PACKAGE_KINDS["sdk"].settings(cell.settings))


def archive_suffix(cell: "Cell") -> str:
    return f".{_sdk_settings(cell).format or ('zip' if cell.platform.system == 'windows' else 'tar.gz')}"


class _ArchiveKind(PackageKind):
    def stated_version(self, planned: PlannedArtifact, found: PackageId) -> str | None:
        if planned.cell is None:
            return None
        before, after = map(re.escape, planned.cell.sdk_stem("\0").split("\0"))
        match = re.fullmatch(rf"{before}(\d[^-]*){after}(?:{self._suffix_pattern})", found.file)
        return match[1] if match else None


class SdkKind(_ArchiveKind):
    name = "sdk"
    title = "SDK archive"
    label = "SDK"
    suffixes = (".tar.gz", ".tgz", ".zip")
    flag_help = "the C SDK archive"
    section_doc = "What goes into the C SDK archive."
    is_for_custom_platforms = True
    packer = Lazy[Packer]("provisor.packages.sdk.packer:SdkPacker")

    @property
    def section(self) -> "type[Contents]":
        from provisor.packages.sdk.settings import SdkArchive

        return SdkArchive

    def file_name(self, planned: PlannedArtifact) -> str:
        return planned.scope.sdk_stem(planned.version) + archive_suffix(planned.scope)

    def describe(self, planned: PlannedArtifact, project: "Project") -> dict[str, object]:
        return super().describe(planned, project) | {"file": self.file_name(planned)}

    def plan_project(
        self, manifest: "Manifest", version: Version, others: Sequence[PlannedArtifact]
    ) -> list[PlannedArtifact]:
        """Add nothing, but raise if a name that the manifest chose does not identify one cell's archive."""
        owners: dict[str, Cell] = {}
        for planned in (item for item in others if item.kind == self.name):
            cell, file = planned.scope, self.file_name(planned)
            other = owners.setdefault(cell.sdk_stem(version).lower(), cell)
            if not (name := _sdk_settings(cell).name or _sdk_settings(other).name):
                continue
            if other.id != cell.id:
                message = f"cells {other.id} and {cell.id} would both ship {file}. Give one its own sdk.name."
                raise UsageError(message, origin(name))
            if identify(file).kind != self.name:
                raise UsageError(
                    f"{file} would not be recognized as an SDK archive. Put a - before {{version}}, and "
                    "{platform} or {rid} in the name.",
                    origin(name),
                )
        return []

    def identify(self, file: str) -> PackageId | None:
        """Parse a file name. An sdist has two of the same suffixes, but no platform in its name."""
        found = super().identify(file)
        # An sdist's own name may spell a platform, but with no dash.
        if found is None or found.platforms or ("-" in found.name and _PLATFORM.search(found.name)):
            return found
        return None if file.endswith(".tgz") else replace(found, kind="sdist")


class SymbolsKind(_ArchiveKind):
    name = "symbols"
    title = "archive"
    suffixes = ("-symbols.tar.gz", "-symbols.zip")
    has_binaries = False
    packer = Lazy[Packer]("provisor.packages.sdk.packer:SymbolsPacker")

    def file_name(self, planned: PlannedArtifact) -> str:
        cell = planned.scope
        return cell.sdk_stem(planned.version) + self.suffixes[cell.platform.system == "windows"]

    def plan(self, cell: "Cell", version: Version) -> Iterator[PlannedArtifact]:
        if cell.has_symbols:
            yield PlannedArtifact(kind=self.name, name=cell.sdk_name, version=version, cell=cell, has_binaries=False)
