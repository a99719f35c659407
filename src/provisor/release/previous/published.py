"""The packages of one published version."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from packaging.version import Version

from provisor.planning.versions import try_version
from provisor.registry import PACKAGE_KINDS
from provisor.release.packages import ReleaseFile, last_before, read_release_file
from provisor.release.previous.downloading import Downloader
from provisor.release.previous.python_index import list_files, users_places
from provisor.support.errors import UsageError, suggest
from provisor.support.urls import without_secrets

if TYPE_CHECKING:
    from provisor.packages.interface import PackageRepository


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
