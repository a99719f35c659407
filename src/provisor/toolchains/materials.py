"""Others' code that a cell is built against, as a bill of materials names it."""

from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import quote, urlencode

from provisor.support.urls import shown
from provisor.toolchains.fetching import Fetcher, is_remote, version_in
from provisor.toolchains.packages import LockedPackage, PackageRequest
from provisor.toolchains.resolver import ToolchainSelection


@dataclass(frozen=True)
class Material:
    name: str
    version: str
    purl: str
    sha256: str | None = None
    license: str | None = None


def materials_of(choice: ToolchainSelection, fetcher: Fetcher) -> Iterator[Material]:
    cell = choice.cell
    yield from map(conda_material, fetcher.packages_of(choice.native) if choice.native else ())
    for name, want in choice.archives.items():
        native = cell.native[name]
        version = native.version or version_in(native.url or "")
        facts = {"checksum": f"sha256:{native.sha256}"}
        facts |= {"download_url": shown(native.url or "")} if is_remote(want) else {}
        purl = f"pkg:generic/{quote(name)}{'@' * bool(version)}{quote(version, safe='')}?{urlencode(facts, safe=':/')}"
        yield Material(name, version, purl, native.sha256, native.license)
    if cell.toolkit:
        fetched = fetcher.packages_of(choice.toolkit) if isinstance(choice.toolkit, PackageRequest) else ()
        yield from cell.toolkit.api.compiler.materials(cell, fetched)


def conda_material(package: LockedPackage) -> Material:
    facts = urlencode({"build": package.build, "channel": "conda-forge", "subdir": package.file.partition("/")[0]})
    purl = f"pkg:conda/{quote(package.name)}@{quote(package.version, safe='')}?{facts}"
    return Material(package.name, package.version, purl, package.sha256[0], package.license or None)
