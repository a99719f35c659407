"""The NuGet package format: a zip under the Open Packaging Conventions, with a .nuspec at its top."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING
from urllib.parse import quote
from xml.etree import ElementTree

from provisor.formats.archive import FormatError
from provisor.support.events import Reporter

if TYPE_CHECKING:
    from provisor.formats.writing import Source

_OPC = "http://schemas.openxmlformats.org/package/2006"


@dataclass(frozen=True)
class Dependency:
    id: str
    version: str


@dataclass(frozen=True)
class Nuspec:
    id: str
    version: str
    description: str
    authors: str
    tags: str
    groups: Mapping[str, tuple[Dependency, ...]]
    """Dependencies by target framework; "" stands for every framework."""


def is_packaging_part(name: str) -> bool:
    """Whether a member describes the package, and is not among its files."""
    return bool(re.fullmatch(r"_rels/.*|package/.*|\[Content_Types\]\.xml|[^/]*\.nuspec", name))


def parse_nuspec(data: bytes) -> Nuspec:
    if b"<!ENTITY" in data.replace(b"\0", b""):
        raise FormatError("declares XML entities, which NuGet refuses")
    try:
        metadata = ElementTree.fromstring(data).find("{*}metadata")
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise FormatError(f"is not XML: {error}") from None
    if metadata is None:
        raise FormatError("has no <metadata>")

    def dependencies(parent: ElementTree.Element) -> tuple[Dependency, ...]:
        return tuple(
            Dependency(item.get("id", ""), item.get("version", "")) for item in parent.findall("{*}dependency")
        )

    groups = {}
    for listing in metadata.findall("{*}dependencies"):
        groups = {group.get("targetFramework", ""): dependencies(group) for group in listing.findall("{*}group")}
        groups = groups or {"": dependencies(listing)}
    fields = (
        metadata.findtext(f"{{*}}{name}", "").strip() for name in ("id", "version", "description", "authors", "tags")
    )
    identifier, version, description, authors, tags = fields
    return Nuspec(identifier, version, description, authors, tags, groups)


def write_nupkg(
    folder: Path,
    identifier: str,
    version: str,
    members: Mapping[str, Source],
    timestamp: int,
    *,
    reporter: Reporter | None = None,
) -> Path:
    """`members` has the .nuspec; the two parts that the packaging conventions ask for are added here."""
    from provisor.formats.writing import write_zip

    # NuGet unescapes each name as a URI.
    parts = {quote(name, safe="/+@=,"): source for name, source in members.items()}

    relationships = ElementTree.Element("Relationships", xmlns=f"{_OPC}/relationships")
    manifest = "http://schemas.microsoft.com/packaging/2010/07/manifest"
    ElementTree.SubElement(relationships, "Relationship", Type=manifest, Target=f"/{identifier}.nuspec", Id="R1")

    types = ElementTree.Element("Types", xmlns=f"{_OPC}/content-types")
    octets = "application/octet"
    suffixes = dict.fromkeys(sorted({PurePosixPath(name).suffix[1:].lower() for name in parts} - {""}), octets)
    for suffix, kind in (suffixes | {"rels": "application/vnd.openxmlformats-package.relationships+xml"}).items():
        ElementTree.SubElement(types, "Default", Extension=suffix, ContentType=kind)
    for name in sorted(name for name in parts if not PurePosixPath(name).suffix):
        ElementTree.SubElement(types, "Override", PartName=f"/{name}", ContentType=octets)

    for name, element in (("_rels/.rels", relationships), ("[Content_Types].xml", types)):
        parts[name] = ElementTree.tostring(element, "utf-8", xml_declaration=True)
    path = folder / f"{identifier}.{version}.nupkg"
    write_zip(path, parts, timestamp, reporter=reporter)
    return path
