"""Reads a NuGet feed: a folder, or a server's "package content" resource of the V3 API."""

import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from provisor.packages.nuget.nupkg import normal_version
from provisor.release.listings import NUGET_CONTENT, nuget_resources
from provisor.release.packages import parse_filename
from provisor.release.previous.downloading import Downloader, local_path
from provisor.support.errors import PrerequisiteError, UsageError
from provisor.support.urls import without_secrets

NUGET_ORG = "https://api.nuget.org/v3/index.json"


def list_versions(identifier: str, feed: str, downloader: Downloader) -> dict[str, Callable[[], Path]]:
    """What fetches each version, by its normal spelling."""
    lower = identifier.lower()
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
            downloader.file, f"{base}/{lower}/{version}/{lower}.{version}.nupkg", f"{identifier}.{version}.nupkg"
        )
        for version in versions
    }
