"""Deflates an archive's contents in pieces, on several threads.

The codec is zlib-ng at level 5. On a library of GPU code that is three times as fast as zlib at its usual level and
under 2% larger; level 4 is 4% larger, and ISA-L at its best 8%.
"""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

from zlib_ng import __version__, zlib_ng

from provisor.formats.piece_cache import PieceCache
from provisor.formats.spans import PIECE, Content, Span, batches, read_into
from provisor.support.capacity import usable_cpus
from provisor.support.fingerprints import fingerprint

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
