"""Fetch the files that an index or a feed lists, from a folder, the cache or a server."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from provisor.support import files
from provisor.support.events import Reporter
from provisor.support.http import Client
from provisor.support.locks import cache_entry, fill_once
from provisor.toolchains.mirrors import read_pip_settings


def local_path(location: str) -> Path | None:
    """Convert a path or a file:// URL to a Path, and return None for any other URL."""
    return files.local_path(location) if "://" in location else Path(location)


@dataclass
class Downloader:
    scratch: Path
    """For files whose hash is not known beforehand, which are never cached."""
    reporter: Reporter

    @cached_property
    def _client(self) -> Client:
        return Client(read_pip_settings())

    def fetch_page(self, url: str, accept: str) -> tuple[bytes, str] | None:
        return self._client.page(url, accept)

    def fetch_file(self, url: str, name: str, sha256: str | None = None) -> Path:
        if (path := local_path(url)) is not None:
            return path
        if sha256 is None:
            path = self.scratch / hashlib.sha256(url.encode()).hexdigest()[:16] / name
            self._client.download(url, path, None, self.reporter)
            return path
        entry = cache_entry("wheels", name, sha256)
        fill_once(entry, lambda: self._client.download(url, entry / name, sha256, self.reporter), self.reporter, name)
        return entry / name
