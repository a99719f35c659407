"""Lists the sections of each slice of a Mach-O file that `read_macho` has accepted."""

from collections.abc import Iterator
from struct import Struct

from provisor.formats.region import Region

_SLICE = {b"\xca\xfe\xba\xbe": Struct(">8x2I4x"), b"\xca\xfe\xba\xbf": Struct(">8x2Q8x")}
_WORD, _COMMAND = Struct("<I"), Struct("<2I")
# By magic: the header's size, the segment command and its size, and a section's name, address, size, offset and flags.
_LAYOUTS = {
    b"\xce\xfa\xed\xfe": (28, 0x1, 56, Struct("<16s16x3I12xI8x")),
    b"\xcf\xfa\xed\xfe": (32, 0x19, 72, Struct("<16s16x2QI12xI12x")),
}


def list_macho_sections(file: Region) -> list[list[tuple[str, int, int, Region]]]:
    """Return for each slice the name, flags, address and content of its sections. A big-endian slice has none."""
    head, slices = file.head(8), [file]
    if layout := _SLICE.get(head[:4]):
        table = file.part(8, int.from_bytes(head[4:]) * layout.size, "a table of slices")
        slices = [file.part(offset, size, "a slice") for offset, size in table.records(layout)]
    return [list(_read_sections(one)) for one in slices if one.head(8) != b"!<arch>\n"]


def _read_sections(file: Region) -> Iterator[tuple[str, int, int, Region]]:
    if (magic := file.head(4)) not in _LAYOUTS:
        return
    at, segment, segment_size, section = _LAYOUTS[magic]
    for _ in range(*file.unpack(_WORD, 16)):
        command, size = file.unpack(_COMMAND, at)
        if command == segment:
            table = file.part(at + segment_size, size - segment_size, "sections")
            for name, address, length, offset, flags in table.records(section):
                if offset:  # Otherwise it is filled with zeros, and not stored.
                    content = file.part(offset, length, "a section")
                    yield name.rstrip(b"\0").decode(errors="replace"), flags, address, content
        at += size
