"""The packages of one published version."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name
from packaging.version import Version

from provisor.formats.archive import FormatError
from provisor.planning.versions import try_version
from provisor.registry import PACKAGE_KINDS
from provisor.release.listings import SIMPLE_TYPES, IndexLink, links_on
from provisor.release.packages import ReleaseFile, last_before, parse_filename, read_release_file
from provisor.release.previous.downloading import Downloader, local_path
from provisor.support.environment import environ
from provisor.support.errors import PrerequisiteError, UsageError, suggest
from provisor.support.urls import without_secrets
from provisor.toolchains.mirrors import forbids_indexes, link_places, pip_settings

if TYPE_CHECKING:
    from provisor.packages.interface import PackageRepository


_PYPI = "https://pypi.org/simple"


@dataclass(frozen=True)
class Listed:
    package: ReleaseFile
    is_yanked: bool


def users_places() -> tuple[list[str], list[str]]:
    """Return the indexes and the find-links locations that pip or uv would search."""
    pip = pip_settings()
    first = environ().get("UV_DEFAULT_INDEX") or environ().get("UV_INDEX_URL") or pip.get("index-url") or _PYPI
    more = [environ().get("UV_INDEX", ""), environ().get("UV_EXTRA_INDEX_URL", ""), pip.get("extra-index-url", "")]
    indexes = [re.sub(r"^[\w-]+=", "", url) for url in (first, *" ".join(more).split())]
    return [] if forbids_indexes(pip) else list(dict.fromkeys(indexes)), link_places(pip)


def list_files(name: str, index: str | None, downloader: Downloader) -> list[Listed]:
    """List the files of every version of a project, on `index` or else on the user's configured indexes."""
    project = canonicalize_name(name)
    indexes, pages = ([index], []) if index else users_places()
    pages += [f"{url.rstrip('/')}/{project}/" for url in indexes]
    found: dict[str, Listed] = {}
    for link in (link for page in pages for link in _read_links(page, downloader)):
        package = parse_filename(link.file, partial(downloader.file, link.url, link.file, link.sha256))
        is_plain = re.fullmatch(r"[\w.+!-]+", link.file)
        if is_plain and package.kind in ("wheel", "sdist") and package.family[1] == project:
            found.setdefault(link.file, Listed(package, link.is_yanked))
    return [found[file] for file in sorted(found)]


def _read_links(page: str, downloader: Downloader) -> list[IndexLink]:
    try:
        if (path := local_path(page)) is not None:
            return _read_local_links(path.absolute())
        answer = downloader.page(page, SIMPLE_TYPES)
        # A server's page may not point at this machine's files.
        return [link for link in links_on(*answer) if link.url.startswith(("http://", "https://"))] if answer else []
    except FormatError:
        raise PrerequisiteError(
            f"{without_secrets(page)} is not a page of a simple index. Check the index's address."
        ) from None


def _read_local_links(path: Path) -> list[IndexLink]:
    listing = path / "index.html" if path.is_dir() else path
    if listing.is_file():
        return links_on(listing.read_bytes(), listing.as_uri())
    return [IndexLink(file.name, file.as_uri()) for file in path.iterdir()] if path.is_dir() else []


def feed_kinds() -> dict[str, "PackageRepository"]:
    """Return the repository of each kind whose published versions come from a feed."""
    return {
        name: kind.repository
        for name, kind in PACKAGE_KINDS.items()
        if kind.repository and kind.repository.default_feed
    }


def parse_pin(text: str) -> tuple[str, str] | None:
    match = re.fullmatch(r"\s*([A-Za-z0-9_][\w.-]*)\s*==\s*(v?\d[\w.!+-]*)\s*", text, re.ASCII)
    return (match[1], match[2]) if match else None


@dataclass(frozen=True)
class Published:
    downloader: Downloader
    index: str | None
    """None for those of the user's own settings."""
    feed: str | None

    def pinned(self, name: str, version: str) -> list[ReleaseFile]:
        """The wheels and the sdist."""
        files = [item.package for item in list_files(name, self.index, self.downloader)]
        wanted = try_version(version)
        if found := [package for package in files if wanted and try_version(package.version) == wanted]:
            return found
        where = ", ".join([self.index] if self.index else users_places()[0]) or "pip's find-links"
        raise _absent(name, version, where, [package.version for package in files], "--index-url")

    def pinned_on_feed(self, kind: str, name: str, version: str, feed: str) -> ReleaseFile:
        repository = feed_kinds()[kind]
        versions = repository.list_versions(name, feed, self.downloader)
        if fetch := versions.get(repository.normalize_version(version)):
            return read_release_file(fetch())
        raise _absent(name, version, feed, list(versions), "--feed")

    def release(
        self, names: Iterable[str], feed_names: Mapping[str, Iterable[str]], wanted: Version | None, before: Version
    ) -> tuple[Version | None, list[ReleaseFile]]:
        """What these packages have of the version. By default that is the last final one, or else the last of all."""
        listed = [item for name in names for item in list_files(name, self.index, self.downloader)]
        on_feed = [
            (PACKAGE_KINDS[kind].parse_version(text), fetch)
            for kind, own in feed_names.items()
            for name in own
            for text, fetch in feed_kinds()[kind].list_versions(name, self.feed or "", self.downloader).items()
        ]
        if wanted is None:
            standing = [try_version(item.package.version) for item in listed if not item.is_yanked]
            wanted = last_before(standing if listed else [version for version, _ in on_feed], before)
        if wanted is None:
            return None, []
        packages = [item.package for item in listed if try_version(item.package.version) == wanted]
        return wanted, packages + [read_release_file(fetch()) for version, fetch in on_feed if version == wanted]


def _absent(name: str, version: str, where: str, versions: list[str], flag: str) -> UsageError:
    if not versions:
        return UsageError(f"there is no {name} on {without_secrets(where)}. Check the name, or give {flag}.")
    latest = sorted(set(versions), key=lambda text: try_version(text) or Version("0"))[-20:]
    return UsageError(f"{name} has no version {version} on {without_secrets(where)}. {suggest(version, latest)}")
