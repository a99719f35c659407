"""Where NuGet packages are published and found: a folder, or a server of the V3 API."""

import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from provisor.manifest.publishing import Destinations, is_url
from provisor.packages.interface import PackageRepository
from provisor.packages.nuget.feed import NUGET_CONTENT, NuGetFeed, nuget_resources
from provisor.packages.nuget.folder_feed import NuGetFolder
from provisor.packages.nuget.names import normal_version
from provisor.packages.nuget.nupkg import parse_nuspec
from provisor.publishing.delivery import Destination, destination_folder
from provisor.publishing.packages import RegistryMetadata, read_metadata_file
from provisor.publishing.transport import Session
from provisor.release.packages import parse_filename
from provisor.release.previous.downloading import Downloader, local_path
from provisor.support.errors import PrerequisiteError, UsageError
from provisor.support.templates import Templates
from provisor.support.urls import without_secrets


def _list_versions(name: str, feed: str, downloader: Downloader) -> dict[str, Callable[[], Path]]:
    """What fetches each version, by its normal spelling."""
    lower = name.lower()
    if (folder := local_path(feed)) is not None:
        if not folder.is_dir():
            raise UsageError(f"the feed {feed} is not a folder or a URL. Check the path.")
        paths = [*folder.glob("*.nupkg"), *folder.glob(f"{lower}/*/*.nupkg")]
        packages = [parse_filename(path.name, path.absolute) for path in paths]
        return {normal_version(item.version) or "": item.fetch for item in packages if item.name.lower() == lower}
    try:
        base = nuget_resources(*(downloader.page(feed, "application/json") or (b"", feed)))[NUGET_CONTENT].rstrip("/")
        if not re.match("https?://", base):
            raise ValueError
        listing = downloader.page(f"{base}/{lower}/index.json", "application/json")
        versions = list(filter(None, map(normal_version, json.loads(listing[0])["versions"] if listing else ())))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise PrerequisiteError(
            f"{without_secrets(feed)} is not a NuGet V3 feed. Give the address of its index.json."
        ) from None
    return {
        version: partial(
            downloader.file, f"{base}/{lower}/{version}/{lower}.{version}.nupkg", f"{name}.{version}.nupkg"
        )
        for version in versions
    }


class NuGetRepository(PackageRepository):
    default_feed = "https://api.nuget.org/v3/index.json"
    list_versions = staticmethod(_list_versions)

    def read_metadata(self, path: Path, kind: str) -> RegistryMetadata:
        text = read_metadata_file(path, r"[^/]+\.nuspec")
        nuspec = parse_nuspec(text)
        needs = frozenset(item.id.lower() for group in nuspec.groups.values() for item in group)
        return RegistryMetadata(
            name=nuspec.id.lower(), version=normal_version(nuspec.version) or "", metadata=text, needs=needs
        )

    def destinations(
        self, chosen: Destinations, base: Path, templates: Templates, session: Session
    ) -> Iterator[Destination]:
        if chosen.nuget_feed and is_url(chosen.nuget_feed):
            yield NuGetFeed(chosen.nuget_feed, chosen.nuget_user, session)
        elif chosen.nuget_feed:
            yield NuGetFolder(destination_folder(base, chosen.nuget_feed), session.reporter)

    def normalize_version(self, text: str) -> str:
        return normal_version(text) or text
