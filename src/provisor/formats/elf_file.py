"""The structures through which the loader sees an ELF file: its segments, dynamic section and relocations."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from struct import Struct
from typing import NamedTuple

from provisor.formats.archive import FormatError
from provisor.formats.region import Region

PT_LOAD, PT_DYNAMIC = 1, 2
DT_PLTRELSZ, DT_STRTAB, DT_RELA, DT_RELASZ, DT_STRSZ = 2, 5, 7, 8, 10
DT_REL, DT_RELSZ, DT_PLTREL, DT_JMPREL = 17, 18, 20, 23
DT_RELACOUNT, DT_RELCOUNT = 0x6FFFFFF9, 0x6FFFFFFA
MAX_ENTRIES = 1 << 15  # Version indexes have 15 bits, and a dynamic section has dozens of entries.


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    size: int
    align: int
    memory_size: int


@dataclass(frozen=True)
class ElfFile:
    file: Region
    bits: int
    order: str
    abi: int
    type: int = 0
    machine: int = 0
    section_table: tuple[int, int, int, int] = (0, 0, 0, 0)
    """Its offset, the size and number of its entries, and the index of the section that has the names."""
    segments: tuple[Segment, ...] = ()

    def layout(self, fields: str) -> Struct:
        """Return a Struct in the file's byte order. N denotes a field as wide as an address."""
        return Struct(self.order + fields.replace("N", "Q" if self.bits == 64 else "I"))

    def last(self, type: int) -> Segment | None:
        return next((segment for segment in reversed(self.segments) if segment.type == type), None)

    def at(self, address: int, what: str) -> Region:
        # A later mapping replaces an earlier one.
        for segment in reversed(self.segments):
            if segment.type == PT_LOAD and 0 <= (into := address - segment.address) < segment.size:
                return self.file.part(segment.offset + into, segment.size - into, what)
        raise FormatError(f"has {what} outside its segments")


def open_elf(file: Region) -> ElfFile:
    header = file.rest(0, "its header")
    width, order, _, abi = header.read(4, 4)
    if width not in (1, 2) or order not in (1, 2):
        raise FormatError("has an ELF header with an unknown word size or byte order")
    elf = ElfFile(file, 32 * width, "<" if order == 1 else ">", abi)
    type, machine, _, segments_at, sections_at, *counts = header.unpack(elf.layout("2H4x3N6x5H"), 16)
    segments = _read_segments(elf, segments_at, *counts[:2])
    return replace(elf, type=type, machine=machine, section_table=(sections_at, *counts[2:]), segments=segments)


def _read_segments(elf: ElfFile, offset: int, size: int, count: int) -> tuple[Segment, ...]:
    if not count:
        return ()
    layout = elf.layout("2I6Q" if elf.bits == 64 else "8I")
    if size != layout.size:
        raise FormatError("has program headers of the wrong size")
    rows = elf.file.part(offset, count * size, "program headers").records(layout)
    if elf.bits == 64:
        return tuple(Segment(row[0], row[1], row[2], row[3], row[5], row[7], row[6]) for row in rows)
    return tuple(Segment(row[0], row[6], row[1], row[2], row[4], row[7], row[5]) for row in rows)


@dataclass(frozen=True)
class DynamicSection:
    elf: ElfFile
    entries: tuple[tuple[int, int], ...]
    tags: Mapping[int, int]
    """The last value of each tag."""
    strings: Region

    @cached_property
    def relocations(self) -> set[tuple[int, int]]:
        """Each distinct symbol index and type, without the relative relocations at the start of a table."""
        tables = _list_relocation_tables(self.elf, self.tags)
        infos = {info for table, fields in tables for (info,) in table.records(fields)}
        return {divmod(info, 1 << (32 if self.elf.bits == 64 else 8)) for info in infos}


def read_dynamic(elf: ElfFile) -> DynamicSection | None:
    if not (segment := elf.last(PT_DYNAMIC)):
        return None
    entries = []
    section = elf.file.part(segment.offset, segment.size, "a dynamic section")
    for tag, value in section.records(elf.layout("2N"), MAX_ENTRIES):
        if not tag:
            break
        entries.append((tag, value))
    tags: dict[int, int] = dict(entries)
    if DT_STRTAB not in tags:
        raise FormatError("has a dynamic section with no string table")
    strings = elf.at(tags[DT_STRTAB], "a string table")
    strings = strings.part(0, min(strings.size, tags.get(DT_STRSZ, strings.size)), "its string table")
    return DynamicSection(elf, tuple(entries), tags, strings)


def _list_relocation_tables(elf: ElfFile, tags: Mapping[int, int]) -> Iterator[tuple[Region, Struct]]:
    word = elf.bits // 8
    for tag, size, has_addends, relative in (
        (DT_RELA, tags.get(DT_RELASZ), True, tags.get(DT_RELACOUNT, 0)),
        (DT_REL, tags.get(DT_RELSZ), False, tags.get(DT_RELCOUNT, 0)),
        (DT_JMPREL, tags.get(DT_PLTRELSZ), tags.get(DT_PLTREL) == DT_RELA, 0),
    ):
        if tag in tags and size:
            fields = elf.layout(f"{word}xN{word * has_addends}x")
            table = elf.at(tags[tag], "a relocation table")
            skipped = min(size, relative * fields.size)
            yield table.part(0, min(size, table.size), table.what).rest(skipped, table.what), fields
