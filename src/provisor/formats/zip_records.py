"""The headers of a zip archive of deflated files, as PKWARE's APPNOTE 6.3.10 lays them out in 4.3 and 4.5.3.

Zip64 is used only where a number does not fit, since NuGet signs no package that has it.
"""

import stat
import time
from struct import Struct, pack
from typing import NamedTuple

_TIMES = (315532800, 4354819198)  # 1980 to 2107
_FULL_16, _FULL_32 = 0xFFFF, 0xFFFFFFFF
_DEFLATE, _UTF8, _ZIP64_EXTRA = 8, 1 << 11, 1
_PLAIN_VERSION, _ZIP64_VERSION = 20, 45
_UNIX = 3 << 8  # On every host, so that the mode is read.
_LOCAL = Struct("<4s3H4I2H")
_CENTRAL = Struct("<4s4H4I5H2I")


class ZipEntryHeader(NamedTuple):
    name: bytes
    mode: int
    moment: int
    """From `dos_time`."""
    offset: int
    size: int
    crc: int
    deflated_size: int

    @property
    def is_wide(self) -> bool:
        """Known from the size alone, since the header comes first. Deflate adds less than a byte to 1,024."""
        return self.size + (self.size >> 10) >= _FULL_32


def date_time(timestamp: int) -> tuple[int, int, int, int, int, int]:
    """The nearest moment that a zip can hold."""
    return time.gmtime(min(max(timestamp, _TIMES[0]), _TIMES[1]))[:6]


def dos_time(timestamp: int) -> int:
    year, month, day, hour, minute, second = date_time(timestamp)
    return (year - 1980) << 25 | month << 21 | day << 16 | hour << 11 | minute << 5 | second // 2


def _shared(entry: ZipEntryHeader) -> tuple[tuple[int, ...], list[int]]:
    """The fields that both headers have, from the version to the name's length, and the sizes that did not fit."""
    is_wide = entry.is_wide
    version = _ZIP64_VERSION if is_wide or entry.offset >= _FULL_32 else _PLAIN_VERSION
    sizes = (_FULL_32, _FULL_32) if is_wide else (entry.deflated_size, entry.size)
    fields = (version, 0 if entry.name.isascii() else _UTF8, _DEFLATE, entry.moment, entry.crc, *sizes, len(entry.name))
    return fields, [entry.size, entry.deflated_size] if is_wide else []


def _extra(numbers: list[int]) -> bytes:
    return pack(f"<2H{len(numbers)}Q", _ZIP64_EXTRA, 8 * len(numbers), *numbers) if numbers else b""


def local_header(entry: ZipEntryHeader) -> bytes:
    fields, wide = _shared(entry)
    extra = _extra(wide)
    return _LOCAL.pack(b"PK\3\4", *fields, len(extra)) + entry.name + extra


def central_header(entry: ZipEntryHeader) -> bytes:
    fields, wide = _shared(entry)
    extra = _extra([*wide, entry.offset] if entry.offset >= _FULL_32 else wide)
    rest = (len(extra), 0, 0, 0, (stat.S_IFREG | entry.mode) << 16, min(entry.offset, _FULL_32))
    return _CENTRAL.pack(b"PK\1\2", _UNIX | fields[0], *fields, *rest) + entry.name + extra


def end_records(count: int, offset: int, size: int) -> bytes:
    """What follows a central directory of `count` entries."""
    short = min(count, _FULL_16)
    end = pack("<4s4H2IH", b"PK\5\6", 0, 0, short, short, min(size, _FULL_32), min(offset, _FULL_32), 0)
    if count < _FULL_16 and max(offset, size) < _FULL_32:
        return end
    wide = pack("<4sQ2H2I4Q", b"PK\6\6", 44, _UNIX | _ZIP64_VERSION, _ZIP64_VERSION, 0, 0, count, count, size, offset)
    return wide + pack("<4sIQI", b"PK\6\7", 0, offset + size, 1) + end
