"""The NuGet package format (a zip under the Open Packaging Conventions), its versions and runtime identifiers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

from packaging.version import Version

from provisor.formats.archive import FormatError
from provisor.manifest.values import matching_scalar
from provisor.platforms.targets import Target
from provisor.support.errors import Location, UsageError
from provisor.support.events import Reporter

if TYPE_CHECKING:
    from provisor.formats.writing import Source


_LABELS = {"a": "alpha", "b": "beta", "rc": "rc"}
# NuGet stores each number in an Int32, and compares a label that does not fit as text.
_MAX_NUMBER = 2**31 - 1
_LABEL = r"(?:0|[1-9]\d*|\d*[A-Za-z-][0-9A-Za-z-]*)"
_VERSION = re.compile(
    rf"(\d{{1,10}}(?:\.\d{{1,10}}){{0,3}})(-{_LABEL}(?:\.{_LABEL})*)?(\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?", re.ASCII
)
_OPC = "http://schemas.openxmlformats.org/package/2006"
# The names in RuntimeIdentifierGraph.json of the .NET 8 SDK, and those that later SDKs added.
_RID = re.compile(
    r"(?P<os>any|base|unix|aot|win(7|8|81|10)?|osx|linux(-musl|-bionic)?|android|ios(simulator)?|tvos(simulator)?"
    r"|maccatalyst|browser|wasi|freebsd|openbsd|haiku|illumos|omnios|openindiana|smartos|solaris|tizen|openharmony"
    r"|(?P<distribution>alpine|arch|centos|debian|exherbo|fedora|gentoo|linuxmint|manjaro|miraclelinux|ol|opensuse"
    r"|rhel|rocky|sles|ubuntu))(\.\d+)*"
    r"(-(?P<machine>x86|x64|arm|arm64|armel|armv6|s390x|ppc64le|riscv64|loongarch64|mips64|wasm))?(-aot)?"
)
_RID_MACHINES = {
    "x86": "i686",
    "x64": "x86_64",
    "arm64": "aarch64",
    "arm": "armv7l",
    "armel": "armv7l",
    "armv6": "armv7l",
}

NuGetId = Annotated[str, matching_scalar(r"[A-Za-z0-9_]+([.-][A-Za-z0-9_]+)*", "a NuGet id, such as Company.Product")]


def to_nuget_version(version: Version, where: Location | None = None) -> str:
    """Convert a PEP 440 version to a SemVer 2 version that sorts in the same order.

    SemVer sorts labels by alphabet, which would put dev after alpha and beta. It sorts a number before
    any word, though, so a dev version's label starts with 0. A dev version of rc2 follows rc1.
    """

    def refuse(cause: str, fix: str) -> UsageError:
        return UsageError(f"version {version} cannot keep its order on NuGet: {cause}. {fix}.", where)

    release = [*version.release, 0, 0]
    while len(release) > 3 and release[-1] == 0:
        release.pop()
    if version.epoch:
        raise refuse("NuGet has no epochs", "Raise the major version instead")
    if version.post is not None:
        raise refuse("NuGet has no post-releases", "Raise the last number instead")
    if version.local:
        raise refuse('NuGet ignores what follows "+"', "Use a dev version instead")
    if len(release) > 4:
        raise refuse("NuGet allows four numbers at most", "Drop the others")
    if max(*release, version.dev or 0, version.pre[1] if version.pre else 0) > _MAX_NUMBER:
        raise refuse(f"NuGet's numbers end at {_MAX_NUMBER}", "Use a shorter number or nightly pattern")

    label = ""
    if version.pre and version.dev is not None:
        kind, number = version.pre
        if number == 0:
            raise refuse(f"no label sorts just before {_LABELS[kind]}.0", "Number pre-releases from 1")
        label = f"-{_LABELS[kind]}.{number - 1}.dev.{version.dev}"
    elif version.pre:
        label = f"-{_LABELS[version.pre[0]]}.{version.pre[1]}"
    elif version.dev is not None:
        label = f"-0.dev.{version.dev}"
    return ".".join(map(str, release)) + label


def parse_nuget_version(text: str) -> Version | None:
    """Return the PEP 440 version that converts to this NuGet version, if there is one."""
    match = re.fullmatch(r"(\d+(?:\.\d+)*)(?:-(?:(alpha|beta|rc)\.(\d+)|0(?=\.dev))(?:\.dev\.(\d+))?)?", text)
    if not match:
        return None
    release, label, number, dev = match.groups()
    pre = f"{label}{int(number) + (dev is not None)}" if label else ""
    return Version(release + pre + (f".dev{dev}" if dev else ""))


def normalize_version(text: str) -> str | None:
    """Return the normalized form by which NuGet compares versions, or None if it cannot parse the text."""
    match = _VERSION.fullmatch(text.strip())
    numbers = [*map(int, match[1].split(".")), 0, 0, 0][:4] if match else []
    if not match or max(numbers) > _MAX_NUMBER:
        return None
    return ".".join(map(str, numbers if numbers[3] else numbers[:3])) + (match[2] or "").lower()


def part_id(identifier: str, rid: str) -> str:
    """Return the id of the package for one operating system, for when all together are too large for one package."""
    system = rid.partition("-")[0]
    return f"{identifier}.{ {'win': 'Windows', 'osx': 'MacOS'}.get(system, system.capitalize()) }"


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
    """Dependencies by target framework; "" means every framework."""


def is_packaging_part(name: str) -> bool:
    """Return whether a member describes the package, and is not one of its files."""
    return bool(re.fullmatch(r"_rels/.*|package/.*|\[Content_Types\]\.xml|[^/]*\.nuspec", name))


def parse_nuspec(data: bytes) -> Nuspec:
    from xml.etree import ElementTree

    if b"<!ENTITY" in data.replace(b"\0", b""):
        raise FormatError("declares XML entities, which NuGet refuses")
    try:
        metadata = ElementTree.fromstring(data).find("{*}metadata")
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise FormatError(f"is not XML: {error}") from None
    if metadata is None:
        raise FormatError("has no <metadata>")

    def dependencies(parent: ElementTree.Element) -> tuple[Dependency, ...]:
        items = parent.findall("{*}dependency")
        return tuple(Dependency(item.get("id", ""), item.get("version", "")) for item in items)

    groups = {}
    for listing in metadata.findall("{*}dependencies"):
        groups = {group.get("targetFramework", ""): dependencies(group) for group in listing.findall("{*}group")}
        groups = groups or {"": dependencies(listing)}
    names = ("id", "version", "description", "authors", "tags")
    return Nuspec(**{name: metadata.findtext(f"{{*}}{name}", "").strip() for name in names}, groups=groups)


def write_nupkg(
    folder: Path,
    identifier: str,
    version: str,
    members: Mapping[str, "Source"],
    timestamp: int,
    *,
    reporter: Reporter | None = None,
) -> Path:
    """Write a package of `members`, which include the .nuspec, and of the two parts that the conventions require."""
    from xml.etree import ElementTree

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


def is_rid(text: str) -> bool:
    return bool(_RID.fullmatch(text))


def rid_target(rid: str) -> Target | None:
    """Return a runtime's target, or None if it names no architecture or is not Linux, Windows or macOS."""
    match = _RID.fullmatch(rid)
    if not match or not match["machine"]:
        return None
    name, machine = match["os"], _RID_MACHINES.get(match["machine"], match["machine"])
    if name in ("linux", "linux-musl") or match["distribution"]:
        return Target(rid, "linux", machine, "musl" if name in ("linux-musl", "alpine") else "glibc")
    system = "windows" if name.startswith("win") else "macos" if name == "osx" else None
    return Target(rid, system, machine) if system else None
