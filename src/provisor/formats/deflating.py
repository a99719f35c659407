"""Cuts an archive's contents into pieces, and deflates them on several threads.

Where the cuts fall depends on the contents' sizes alone, so the bytes are the same on any number of threads. They
count from each file's start, so a library has the same pieces in a wheel, a NuGet package and a tarball, and a
copy with another search path differs in only a few.

The codec is zlib-ng at level 5. On a CUDA library that is three times as fast as zlib at its usual level and
under 2% larger; level 4 is 4% larger, and ISA-L at its best 8%.
"""

import os
import stat
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from zlib_ng import zlib_ng

from provisor.formats.piece_cache import PieceCache, fingerprint
from provisor.support.errors import WorkError
from provisor.support.files import display

T = TypeVar("T")

Source = Path | bytes
"""A member's content: a file to copy, or the bytes themselves."""

PIECE = 2 * 1024 * 1024
LARGE = 256 * 1024
"""From this size on, a member's pieces are worth keeping."""
LAST_BLOCK = b"\x03\x00"
"""An empty block that ends a stream of open pieces."""
_LEVEL = 5
_WINDOW = 32 * 1024
_BATCH_SPANS = 256
_MAX_THREADS = 16  # One thread hashes what they all deflate, and keeps up with about this many.
_CODEC = f"zlib-ng {zlib_ng.ZLIBNG_VERSION} level {_LEVEL}"


class Content(NamedTuple):
    source: Source
    size: int
    mode: int
    """One of two, whatever the umask was."""
    changed: int


class Span(NamedTuple):
    """The part of a content that makes one piece."""

    content: Content
    start: int
    end: int

    @property
    def is_of_large(self) -> bool:
        return self.content.size >= LARGE


class Piece(NamedTuple):
    data: bytes | memoryview
    crc: int
    deflated: bytes


def content_of(source: Source) -> Content:
    if isinstance(source, bytes):
        return Content(source, len(source), 0o755 if source.startswith(b"#!") else 0o644, 0)
    status = source.stat()
    return Content(source, status.st_size, 0o755 if status.st_mode & stat.S_IXUSR else 0o644, status.st_mtime_ns)


def batches(contents: Iterable[Content]) -> Iterator[list[Span]]:
    """A thread's share of the work: one span of a large content, or many small contents."""
    batch: list[Span] = []
    size = 0
    for content in contents:
        if batch and (content.size >= LARGE or size + content.size > PIECE or len(batch) == _BATCH_SPANS):
            yield batch
            batch, size = [], 0
        if content.size >= LARGE:
            for start in range(0, content.size, PIECE):
                yield [Span(content, start, min(start + PIECE, content.size))]
        else:
            batch.append(Span(content, 0, content.size))
            size += content.size
    if batch:
        yield batch


def read(span: Span) -> bytes:
    content, start, end = span
    if isinstance(content.source, bytes):
        return content.source[start:end]
    with content.source.open("rb", buffering=_WINDOW) as file:
        if start:
            file.seek(start)
        data = file.read(end - start)
        status = os.fstat(file.fileno())
    if (len(data), status.st_size, status.st_mtime_ns) != (end - start, content.size, content.changed):
        raise WorkError(f"{display(content.source)} changed while it was being packed. Build again.")
    return data


def whole_piece(data: bytes) -> Piece:
    """A stream of its own."""
    return Piece(data, zlib_ng.crc32(data), zlib_ng.compress(data, _LEVEL, -zlib_ng.MAX_WBITS))


def open_piece(data: bytes) -> Piece:
    """Ends on a byte and leaves the stream open, so that others can follow it."""
    return Piece(data, zlib_ng.crc32(data), _deflated(b"", data))


def large_piece(span: Span, cache: PieceCache) -> Piece:
    """An open piece that may refer to the bytes before it, so that a cut costs next to nothing."""
    lead = min(span.start, _WINDOW)
    both = memoryview(read(span._replace(start=span.start - lead)))
    window, data = both[:lead], both[lead:]
    crc = zlib_ng.crc32(data)
    key = fingerprint(f"{_CODEC} {lead} {crc} ".encode(), both)
    if (deflated := cache.get(key)) is None:
        cache.put(key, deflated := _deflated(window, data))
    return Piece(data, crc, deflated)


def _deflated(window: bytes | memoryview, data: bytes | memoryview) -> bytes:
    codec = zlib_ng.compressobj(_LEVEL, wbits=-zlib_ng.MAX_WBITS, zdict=bytes(window))
    return codec.compress(data) + codec.flush(zlib_ng.Z_SYNC_FLUSH)


def joined_crc(crc: int, piece: Piece) -> int:
    """The CRC of what came before and the piece together."""
    return zlib_ng.crc32_combine(crc, piece.crc, len(piece.data))


def in_order(
    work: Callable[[list[Span]], T], shares: Iterable[list[Span]], threads: int | None
) -> Generator[tuple[list[Span], T], None, None]:
    """Does the work on several threads, only a little ahead of the caller, so that memory stays flat."""
    from concurrent.futures import Future, ThreadPoolExecutor

    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = threads or min(cpus, _MAX_THREADS)
    pool = ThreadPoolExecutor(threads)
    ahead: deque[tuple[list[Span], Future[T]]] = deque()
    try:
        for share in shares:
            ahead.append((share, pool.submit(work, share)))
            if len(ahead) > threads + 6:
                done, future = ahead.popleft()
                yield done, future.result()
        while ahead:
            done, future = ahead.popleft()
            yield done, future.result()
    finally:
        pool.shutdown(cancel_futures=True)
