"""Deflates an archive's contents in pieces, on several threads.

The codec is zlib-ng at level 5. On a library of GPU code that is three times as fast as zlib at its usual level and
under 2% larger; level 4 is 4% larger, and ISA-L at its best 8%.

Where the cuts fall depends on the contents' sizes alone, so an archive's bytes are the same on any number of
threads. They count from each file's start, so a library has the same spans in a wheel, any other zip and a
tarball, and a copy with another search path differs in only a few.
"""

import hashlib
import os
import stat
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from zlib_ng import __version__, zlib_ng

from provisor.formats.piece_cache import PieceCache
from provisor.support.capacity import usable_cpus
from provisor.support.errors import WorkError
from provisor.support.files import display
from provisor.support.fingerprints import fingerprint

Source = Path | bytes
"""A member's content: a file to copy, or the bytes themselves."""

PIECE = 2 * 1024 * 1024
LARGE = 256 * 1024
"""From this size on, a member's pieces are worth keeping."""
_BATCH_SPANS = 256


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


def read_into(room: memoryview, span: Span) -> memoryview:
    """Returns the part of `room` that the span's bytes took."""
    content, start, end = span
    data = room[: end - start]
    if isinstance(content.source, bytes):
        data[:] = content.source[start:end]
        return data
    with content.source.open("rb", buffering=0) as file:
        if start:
            file.seek(start)
        filled = 0
        while filled < len(data) and (count := file.readinto(data[filled:])):
            filled += count
        status = os.fstat(file.fileno())
    if (filled, status.st_size, status.st_mtime_ns) != (len(data), content.size, content.changed):
        raise WorkError(f"{display(content.source)} changed while it was being packed. Build again.")
    return data


LAST_BLOCK = b"\x03\x00"
"""An empty block that ends a stream of pieces."""
_LEVEL = 5
_WINDOW = 32 * 1024
_MAX_THREADS = 16  # One thread hashes what they all deflate, and keeps up with about this many.
_SLACK = 6  # Batches in hand, so that one slow piece leaves no thread idle.
_CODEC = f"zlib-ng {zlib_ng.ZLIBNG_VERSION} in {__version__} level {_LEVEL}"


class Piece(NamedTuple):
    span: Span
    """The first, where it has several."""
    data: memoryview
    """Good until the next piece is taken."""
    crc: int
    deflated: bytes
    key: bytes = b""
    """What the cache knows a large content's piece by."""
    was_kept: bool = False


def deflate(
    contents: Sequence[Content],
    cache: PieceCache,
    on_progress: Callable[[int, int], None],
    *,
    as_one: bool,
    threads: int | None,
) -> Generator[Piece, None, None]:
    """The contents' pieces in order. The threads run only a little ahead of the caller, so memory stays flat.

    A large content's pieces need LAST_BLOCK after them, and a small one is a whole stream. With `as_one`, small
    contents share pieces, and all of them together need LAST_BLOCK.
    """
    threads = threads or min(usable_cpus(), _MAX_THREADS)
    done, total = 0, sum(content.size for content in contents)
    waiting, pool = batches(contents), ThreadPoolExecutor(threads)
    ahead: deque[tuple[memoryview, Future[list[Piece]]]] = deque()
    try:
        # The buffers go round, since the system takes longer to supply fresh memory than to fill it from a file.
        for batch in islice(waiting, threads + _SLACK):
            room = memoryview(bytearray(min(total, PIECE + _WINDOW)))
            ahead.append((room, pool.submit(_pieces, batch, room, cache, as_one)))
        while ahead:
            room, pieces = ahead.popleft()
            done += sum(len(piece.data) for piece in pieces.result())
            on_progress(done, total)
            yield from pieces.result()
            for batch in islice(waiting, 1):
                ahead.append((room, pool.submit(_pieces, batch, room, cache, as_one)))
    finally:
        pool.shutdown(cancel_futures=True)


def _pieces(batch: list[Span], room: memoryview, cache: PieceCache, as_one: bool) -> list[Piece]:
    if batch[0].is_of_large:
        return [_large_piece(batch[0], room, cache)]
    datas, end = [], 0
    for span in batch:
        datas.append(read_into(room[end:], span))
        end += span.end
    if as_one:
        return [Piece(batch[0], room[:end], zlib_ng.crc32(room[:end]), _deflated(b"", room[:end]))]
    return [
        Piece(span, data, zlib_ng.crc32(data), zlib_ng.compress(data, _LEVEL, -zlib_ng.MAX_WBITS))
        for span, data in zip(batch, datas, strict=True)
    ]


def _large_piece(span: Span, room: memoryview, cache: PieceCache) -> Piece:
    """It may refer to the bytes before it, so that a cut costs next to nothing."""
    lead = min(span.start, _WINDOW)
    both = read_into(room, span._replace(start=span.start - lead))
    window, data = both[:lead], both[lead:]
    crc = zlib_ng.crc32(data)
    key = fingerprint(f"{_CODEC} {lead} {crc} ".encode(), both)
    if (kept := cache.get(key)) is not None:
        return Piece(span, data, crc, kept, key, was_kept=True)
    cache.put(key, deflated := _deflated(bytes(window), data))
    return Piece(span, data, crc, deflated, key)


def _deflated(window: bytes, data: memoryview) -> bytes:
    """Ends on a byte and leaves the stream open, so that another piece can follow."""
    codec = zlib_ng.compressobj(_LEVEL, wbits=-zlib_ng.MAX_WBITS, zdict=window)
    return codec.compress(data) + codec.flush(zlib_ng.Z_SYNC_FLUSH)


def joined_crc(crc: int, piece: Piece) -> int:
    """The CRC of what came before and the piece together."""
    return zlib_ng.crc32_combine(crc, piece.crc, len(piece.data))


class MemberHash:
    """SHA-256 runs on one thread, and takes longer than all else when a library's pieces come from the cache.

    So it is put off for as long as they do, and the cache keeps it too, by the keys of all the pieces.
    """

    def __init__(self, cache: PieceCache) -> None:
        self._cache = cache
        self._hash = hashlib.sha256()
        self._keys = b""
        self._put_off: list[Span] = []

    def update(self, piece: Piece) -> None:
        self._keys += piece.key
        if piece.was_kept and (self._put_off or not piece.span.start):
            self._put_off.append(piece.span)
        else:
            self._catch_up()
            self._hash.update(piece.data)

    def digest(self) -> bytes:
        if not self._keys:
            return self._hash.digest()
        key = fingerprint(b"sha256 ", self._keys)
        if self._put_off and (kept := self._cache.get(key)):
            return kept
        self._catch_up()
        self._cache.put(key, self._hash.digest())
        return self._hash.digest()

    def _catch_up(self) -> None:
        if self._put_off:
            room = memoryview(bytearray(PIECE))
            for span in self._put_off:
                self._hash.update(read_into(room, span))
            self._put_off = []
