"""List the third-party code that a cell is built against, for its software bill of materials."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import quote, unquote, urlencode

from provisor.support.urls import redact_url
from provisor.toolchains.fetching import Fetcher
from provisor.toolchains.packages import LockedPackage, PackageRequest
from provisor.toolchains.resolver import ToolchainSelection

_SUFFIX = re.compile(r"\.(tar(\.\w+)?|t[gbx]z2?|zip)$", re.IGNORECASE)


@dataclass(frozen=True)
class Material:
    name: str
    version: str
    purl: str
    sha256: str | None = None
    license: str | None = None
    patches: tuple[str, ...] = ()
    """The paths, in the project, of the patches that were applied to it."""


def list_materials(selection: ToolchainSelection, fetcher: Fetcher) -> Iterator[Material]:
    cell = selection.cell
    yield from map(conda_material, fetcher.packages_of(selection.native) if selection.native else ())
    for name, request in selection.archives.items():
        native = cell.native[name]
        version = native.version or _parse_url_version(native.url or "")
        query = {"checksum": f"sha256:{native.sha256}"}
        query |= {"download_url": redact_url(native.url or "")} if request.is_remote else {}
        purl = f"pkg:generic/{quote(name)}{'@' * bool(version)}{quote(version, safe='')}?{urlencode(query, safe=':/')}"
        yield Material(name, version, purl, native.sha256, native.license, native.patches)
    if cell.toolkit:
        fetched = fetcher.packages_of(selection.toolkit) if isinstance(selection.toolkit, PackageRequest) else ()
        yield from cell.toolkit.api.compiler.materials(cell, fetched)


def _parse_url_version(url: str) -> str:
    """Return the version in a URL's file name, such as 3.1.1 for v3.1.1.tar.gz, or an empty string."""
    name = _SUFFIX.sub("", unquote(url.partition("?")[0]).rpartition("/")[2])
    return found[-1] if (found := re.findall(r"(?<![\d.])\d+(?:\.\d+)+(?:[a-z]+\d+)?", name)) else ""


def conda_material(package: LockedPackage) -> Material:
    query = urlencode({"build": package.build, "channel": "conda-forge", "subdir": package.file.partition("/")[0]})
    purl = f"pkg:conda/{quote(package.name)}@{quote(package.version, safe='')}?{query}"
    return Material(package.name, package.version, purl, package.sha256[0], package.license or None)
