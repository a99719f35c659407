"""Writes zip and tar archives whose bytes depend only on their contents and one timestamp.

Zip headers follow PKWARE's APPNOTE 6.3.10, sections 4.3 and 4.5.3.
Zip64 is used only where a number does not fit, since NuGet signs no package that has it.
"""

import stat
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from struct import Struct, pack
from typing import BinaryIO, NamedTuple

from provisor.formats import deflating, piece_cache
from provisor.formats.deflating import LARGE, LAST_BLOCK, Content, MemberHash, Piece, stat_content
from provisor.formats.deflating import Source as Source
from provisor.formats.piece_cache import PieceCache
from provisor.support.errors import WorkError
from provisor.support.events import Reporter
from provisor.support.files import cache_dir, replacing

_TIMES = (315532800, 4354819198)  # 1980 to 2107
_FULL_16, _FULL_32 = 0xFFFF, 0xFFFFFFFF
_DEFLATE, _UTF8, _ZIP64_EXTRA = 8, 1 << 11, 1
_PLAIN_VERSION, _ZIP64_VERSION = 20, 45
_UNIX = 3 << 8  # On every host, so that the mode is read.
_LOCAL = Struct("<4s3H4I2H")
_CENTRAL = Struct("<4s4H4I5H2I")
_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"  # RFC 1952: deflate, with no name, time or system.


class ZipEntryHeader(NamedTuple):
    name: bytes
    mode: int
    modified: int
    """From `_encode_dos_time`."""
    offset: int
    size: int
    crc: int
    deflated_size: int

    @property
    def is_zip64(self) -> bool:
        """Whether it needs Zip64. The header comes first, so the size decides; deflate adds under 1 byte in 1,024."""
        return self.size + (self.size >> 10) >= _FULL_32


def _encode_dos_time(timestamp: int) -> int:
    """Encode the nearest time that a zip can represent."""
    year, month, day, hour, minute, second = time.gmtime(min(max(timestamp, _TIMES[0]), _TIMES[1]))[:6]
    return (year - 1980) << 25 | month << 21 | day << 16 | hour << 11 | minute << 5 | second // 2


def _list_shared_fields(entry: ZipEntryHeader) -> tuple[tuple[int, ...], list[int]]:
    """Return the fields that both headers have, from the version to the name's length, and the sizes that overflow."""
    is_zip64 = entry.is_zip64
    version = _ZIP64_VERSION if is_zip64 or entry.offset >= _FULL_32 else _PLAIN_VERSION
    sizes = (_FULL_32, _FULL_32) if is_zip64 else (entry.deflated_size, entry.size)
    fields = (
        version,
        0 if entry.name.isascii() else _UTF8,
        _DEFLATE,
        entry.modified,
        entry.crc,
        *sizes,
        len(entry.name),
    )
    return fields, [entry.size, entry.deflated_size] if is_zip64 else []


def _pack_zip64_extra(numbers: list[int]) -> bytes:
    return pack(f"<2H{len(numbers)}Q", _ZIP64_EXTRA, 8 * len(numbers), *numbers) if numbers else b""


def _pack_local_header(entry: ZipEntryHeader) -> bytes:
    fields, wide = _list_shared_fields(entry)
    extra = _pack_zip64_extra(wide)
    return _LOCAL.pack(b"PK\3\4", *fields, len(extra)) + entry.name + extra


def _pack_central_header(entry: ZipEntryHeader) -> bytes:
    fields, wide = _list_shared_fields(entry)
    extra = _pack_zip64_extra([*wide, entry.offset] if entry.offset >= _FULL_32 else wide)
    rest = (len(extra), 0, 0, 0, (stat.S_IFREG | entry.mode) << 16, min(entry.offset, _FULL_32))
    return _CENTRAL.pack(b"PK\1\2", _UNIX | fields[0], *fields, *rest) + entry.name + extra


def _pack_end_records(count: int, offset: int, size: int) -> bytes:
    """Return the records that follow a central directory of `count` entries."""
    short = min(count, _FULL_16)
    end = pack("<4s4H2IH", b"PK\5\6", 0, 0, short, short, min(size, _FULL_32), min(offset, _FULL_32), 0)
    if count < _FULL_16 and max(offset, size) < _FULL_32:
        return end
    wide = pack("<4sQ2H2I4Q", b"PK\6\6", 44, _UNIX | _ZIP64_VERSION, _ZIP64_VERSION, 0, 0, count, count, size, offset)
    return wide + pack("<4sIQI", b"PK\6\7", 0, offset + size, 1) + end


@dataclass(frozen=True)
class _Output:
    """An archive's open file, with the cache, reporter and thread count used to fill it."""

    file: BinaryIO
    name: str
    cache: PieceCache
    reporter: Reporter
    threads: int | None

    def deflate(self, contents: Sequence[Content], *, single_stream: bool) -> AbstractContextManager[Iterator[Piece]]:
        def report(done: int, total: int) -> None:
            self.reporter.progress(done, total, f"bytes of {self.name}")

        return closing(
            deflating.deflate(contents, self.cache, report, single_stream=single_stream, threads=self.threads)
        )


@contextmanager
def _open_output(path: Path, reporter: Reporter | None, threads: int | None) -> Iterator[_Output]:
    cache = PieceCache(cache_dir() / piece_cache.FOLDER)
    with replacing(path) as partial, partial.open("wb", buffering=LARGE) as file:
        try:
            yield _Output(file, path.name, cache, reporter or Reporter(), threads)
        finally:
            cache.trim()


class ZipWriter:
    """Adds members to the archive that `open_zip` creates."""

    def __init__(self, output: _Output, timestamp: int) -> None:
        self._output = output
        self._modified = _encode_dos_time(timestamp)
        self._directory = bytearray()
        self._count = self._offset = 0

    def add(self, name: str, source: Source) -> tuple[bytes, int]:
        """Add one member, and return its SHA-256 and size."""
        return self.add_all({name: source})[name]

    def add_all(self, members: Mapping[str, Source]) -> dict[str, tuple[bytes, int]]:
        """Add members in order, keeping all threads busy, and return the SHA-256 and size of each."""
        added = {}
        with self._deflate(members) as pieces:
            for name in members:
                sha256 = MemberHash(self._output.cache)
                size = self._write(name, pieces, sha256.update)
                added[name] = sha256.digest(), size
        return added

    def add_unhashed(self, members: Mapping[str, Source]) -> None:
        """Add members without hashing them, for a format that lists no hashes."""
        with self._deflate(members) as pieces:
            for name in members:
                self._write(name, pieces, lambda piece: None)

    def _deflate(self, members: Mapping[str, Source]) -> AbstractContextManager[Iterator[Piece]]:
        return self._output.deflate(list(map(stat_content, members.values())), single_stream=False)

    def _write(self, name: str, pieces: Iterator[Piece], on_piece: Callable[[Piece], None]) -> int:
        """Write one member's pieces, and return its size."""
        file, piece = self._output.file, next(pieces)
        size, mode = piece.span.content.size, piece.span.content.mode
        entry = ZipEntryHeader(
            _encode_name(name), mode, self._modified, self._offset, size, piece.crc, len(piece.deflated)
        )
        header = _pack_local_header(entry)
        file.writelines([header, piece.deflated])
        on_piece(piece)
        if piece.span.is_large:
            crc, deflated_size = entry.crc, entry.deflated_size
            while piece.span.end < size:
                piece = next(pieces)
                on_piece(piece)
                crc = deflating.combine_crc(crc, piece)
                deflated_size += file.write(piece.deflated)
            entry = entry._replace(crc=crc, deflated_size=deflated_size + file.write(LAST_BLOCK))
            # Rather than a data descriptor, which a streaming reader sees too late.
            file.seek(entry.offset)
            file.write(_pack_local_header(entry))
            file.seek(entry.offset + len(header) + entry.deflated_size)
        self._directory += _pack_central_header(entry)
        self._count += 1
        self._offset += len(header) + entry.deflated_size
        return size

    def _finish(self) -> None:
        end = _pack_end_records(self._count, self._offset, len(self._directory))
        self._output.file.writelines([self._directory, end])


def _encode_name(name: str) -> bytes:
    try:
        return name.encode()
    except UnicodeEncodeError:
        raise WorkError(f"the name {name!a} is not UTF-8, so no package can contain it. Rename that file.") from None


@contextmanager
def open_zip(
    path: Path, timestamp: int, *, reporter: Reporter | None = None, threads: int | None = None
) -> Iterator[ZipWriter]:
    with _open_output(path, reporter, threads) as output:
        archive = ZipWriter(output, timestamp)
        yield archive
        archive._finish()


def write_zip(
    path: Path,
    members: Mapping[str, Source],
    timestamp: int,
    *,
    reporter: Reporter | None = None,
    threads: int | None = None,
) -> None:
    with open_zip(path, timestamp, reporter=reporter, threads=threads) as archive:
        archive.add_unhashed({name: members[name] for name in sorted(members)})


def write_tar(
    path: Path,
    members: Mapping[str, Source],
    links: Mapping[str, str],
    timestamp: int,
    *,
    reporter: Reporter | None = None,
    threads: int | None = None,
) -> None:
    """Write a .tar.gz. `links` maps the names of symbolic links to their relative targets."""
    contents = list(_iter_tar_contents(members, links, timestamp))
    with _open_output(path, reporter, threads) as output, output.deflate(contents, single_stream=True) as pieces:
        output.file.write(_GZIP_HEADER)
        crc = 0
        for piece in pieces:
            output.file.write(piece.deflated)
            crc = deflating.combine_crc(crc, piece)
        output.file.write(LAST_BLOCK + pack("<2I", crc, sum(content.size for content in contents) % 2**32))


def _iter_tar_contents(members: Mapping[str, Source], links: Mapping[str, str], timestamp: int) -> Iterator[Content]:
    import tarfile

    length = 0
    for name in sorted([*members, *links]):
        info, content = tarfile.TarInfo(name), stat_content(b"" if name in links else members[name])
        info.mtime, info.size, info.mode = timestamp, content.size, content.mode
        if name in links:
            info.type, info.linkname, info.mode = tarfile.SYMTYPE, links[name], 0o777
        header = bytes(-length % tarfile.BLOCKSIZE) + info.tobuf(tarfile.PAX_FORMAT, "utf-8")
        yield from (stat_content(header), content)
        length += len(header) + content.size
    end = -length % tarfile.BLOCKSIZE + 2 * tarfile.BLOCKSIZE
    yield stat_content(bytes(end + -(length + end) % tarfile.RECORDSIZE))
