"""Read a wheel's size, licence, files and hash from its server, when the index does not list them."""

import hashlib
import io
import re
import zipfile
from contextlib import suppress
from typing import IO

from packaging.metadata import parse_email

from provisor.support.errors import ProvisorError
from provisor.support.files import local_path
from provisor.support.http import Client
from provisor.toolchains.mirrors import read_pip_settings

_TIMEOUT_SECONDS = 15
_BLOCK = 256 * 1024
_LONGEST_NAME = 80
_UNREADABLE = (OSError, ValueError, ProvisorError, zipfile.BadZipFile)


class _RemoteFile(io.RawIOBase):
    """A seekable file that is read with HTTP range requests."""

    def __init__(self, url: str) -> None:
        self._url, self._at, self._client = url, 0, Client(read_pip_settings(), _TIMEOUT_SECONDS)
        self._size = int(self._fetch_range("0-0")[0].rpartition("/")[2])

    def _fetch_range(self, span: str) -> tuple[str, bytes]:
        headers = {"Range": f"bytes={span}"}
        response = self._client.get(self._url, headers, lambda raw: raw.read() if raw.status == 206 else b"")
        if response.status != 206:
            raise OSError("the server sends whole files only")
        return response.headers.get("Content-Range", ""), response.content

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max(0, offset + (0, self._at, self._size)[whence])
        return self._at

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        end = min(self._size, self._at + len(buffer))
        data = self._fetch_range(f"{self._at}-{end - 1}")[1] if end > self._at else b""
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)


def _open_wheel(url: str) -> IO[bytes]:
    path = local_path(url)
    return io.BufferedReader(io.FileIO(path) if path else _RemoteFile(url), _BLOCK)


def list_members(url: str) -> list[str] | None:
    """Return the names in a wheel without downloading all of it, or None if it cannot be read that way."""
    with suppress(*_UNREADABLE), _open_wheel(url) as file, zipfile.ZipFile(file) as archive:
        return archive.namelist()
    return None


def read_size_and_license(url: str) -> tuple[int, str]:
    """Return a wheel's size and licence without downloading all of it, or (0, "") if it cannot be read."""
    with suppress(*_UNREADABLE, StopIteration), _open_wheel(url) as file, zipfile.ZipFile(file) as archive:
        name = next(name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
        fields = parse_email(archive.read(name))[0]
        classes = [text.rpartition(":: ")[2] for text in fields.get("classifiers", ()) if text.startswith("License")]
        names = [fields.get("license_expression"), fields.get("license"), " and ".join(classes)]
        short = (text for text in names if text and len(text) <= _LONGEST_NAME and text.isprintable())
        return file.seek(0, io.SEEK_END), next(short, "")
    return 0, ""


def fetch_sha256(url: str) -> str | None:
    """Return a remote file's SHA-256, or None if it cannot be read, as when only uv knows the index's login."""
    with suppress(OSError, ProvisorError):
        client = Client(read_pip_settings())
        return client.get(url, {"Accept": "*/*"}, lambda raw: hashlib.file_digest(raw, "sha256").digest()).content.hex()
    return None
