"""Reads a .tar.gz from start to end, once."""

import os
import posixpath
import stat
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO

from zlib_ng import gzip_ng

from provisor.formats.archive import CHUNK, Chunks, Entry, FormatError, check_limits, prefetch
from provisor.formats.zip_reader import InflateError


@contextmanager
def _as_format_error() -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, gzip_ng.BadGzipFile, InflateError, EOFError, ValueError, OverflowError) as error:
        raise FormatError(f"is not a whole .tar.gz archive: {error}") from None


def iter_tar_entries(file: BinaryIO) -> Iterator[Entry]:
    """Yield the archive's entries. Each can be read once, and only until the next one is requested."""
    packed, unpacked = file.seek(0, os.SEEK_END), 0
    file.seek(0)
    with (
        _as_format_error(),
        gzip_ng.GzipNGFile(fileobj=file) as stream,  # type: ignore[no-untyped-call]
        tarfile.open(fileobj=stream, mode="r|", bufsize=CHUNK // 16) as archive,
    ):
        for count, info in enumerate(archive, 1):
            unpacked += info.size
            check_limits(count, unpacked, packed)
            chunks = partial(prefetch, _extract(archive, info), info.size)
            mode = info.mode | stat.S_IFREG * info.isreg()
            yield Entry(info.name + "/" * info.isdir(), info.size, info.size, chunks, _link_target(info), None, mode)
        # gzip's checksum comes last, past the point where tar stops reading.
        while rest := stream.read(CHUNK):
            unpacked += len(rest)
            check_limits(0, unpacked, packed)


def _link_target(info: tarfile.TarInfo) -> str | None:
    """Return a link's target relative to the member's folder. A hard link stores it relative to the archive's root."""
    if info.islnk() and not info.linkname.startswith("/"):
        return "../" * posixpath.normpath(info.name).count("/") + info.linkname
    return info.linkname if info.issym() or info.islnk() else None


def _extract(archive: tarfile.TarFile, info: tarfile.TarInfo) -> Chunks:
    with _as_format_error():
        content = archive.extractfile(info) if info.isreg() else None
        while content and (chunk := content.read(CHUNK)):
            yield chunk
