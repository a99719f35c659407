"""Reads an ELF file's dynamic symbols and their versions, as glibc's dl-lookup.c uses them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, repeat
from struct import Struct
from typing import Any, NamedTuple

from provisor.formats.archive import FormatError
from provisor.formats.elf_file import (
    DT_JMPREL,
    DT_REL,
    DT_RELA,
    DT_STRTAB,
    MAX_ENTRIES,
    DynamicSection,
    ElfFile,
)
from provisor.formats.region import Region
from provisor.formats.symbols import SymbolCollector, SymbolFields

_DT_HASH, _DT_SYMTAB, _DT_GNU_HASH = 4, 6, 0x6FFFFEF5
_DT_VERSYM, _DT_VERDEF, _DT_VERNEED = 0x6FFFFFF0, 0x6FFFFFFC, 0x6FFFFFFE
_DT_ANDROID_PACKED = (0x6000000F, 0x60000011)
_TABLES = (_DT_HASH, _DT_GNU_HASH, DT_STRTAB, _DT_VERSYM, _DT_VERDEF, _DT_VERNEED, DT_RELA, DT_REL, DT_JMPREL)
_VER_FLG_BASE, _VER_FLG_WEAK, _VERSYM_HIDDEN = 1, 2, 0x8000
_FIRST_NAMED_VERSION = 2
_STB_GLOBAL, _STB_WEAK, _STB_GNU_UNIQUE = 1, 2, 10
_STV_DEFAULT, _STV_PROTECTED = 0, 3
# What a symbol is, as a number that is added to its version index.
_STRONG, _WEAK, _IMPORT, _UNUSED_IMPORT = (number << 16 for number in range(4))


class NeededVersion(NamedTuple):
    number: int
    library: str
    name: str
    is_weak: bool


@dataclass(frozen=True)
class Versions:
    needed: tuple[NeededVersion, ...]
    defined: Mapping[int, str]
    """By index, without the base version, which only names the file."""


def read_versions(dynamic: DynamicSection) -> Versions:
    return Versions(tuple(_read_needed_versions(dynamic)), dict(_read_defined_versions(dynamic)))


def _read_chain(table: Region, layout: Struct, at: int = 0) -> Iterator[tuple[int, tuple[Any, ...]]]:
    """Yield linked records, each with its offset. A record's last field is the distance to the next."""
    for _ in range(MAX_ENTRIES):
        record = table.unpack(layout, at)
        yield at, record
        if not record[-1]:
            return
        at += record[-1]
    raise FormatError(f"has {table.what} with more than {MAX_ENTRIES} entries")


def _read_needed_versions(dynamic: DynamicSection) -> Iterator[NeededVersion]:
    elf, strings = dynamic.elf, dynamic.strings
    if _DT_VERNEED not in dynamic.tags:
        return
    table, seen = elf.at(dynamic.tags[_DT_VERNEED], "a table of needed versions"), 0
    for at, (file, first, _) in _read_chain(table, elf.layout("4x3I")):
        library = strings.string(file)
        for _, (flags, number, name, _) in _read_chain(table, elf.layout("4x2H2I"), at + first):
            if (seen := seen + 1) > MAX_ENTRIES:
                raise FormatError(f"needs more than {MAX_ENTRIES} symbol versions")
            yield NeededVersion(number & ~_VERSYM_HIDDEN, library, strings.string(name), bool(flags & _VER_FLG_WEAK))


def _read_defined_versions(dynamic: DynamicSection) -> Iterator[tuple[int, str]]:
    elf = dynamic.elf
    if _DT_VERDEF not in dynamic.tags:
        return
    table = elf.at(dynamic.tags[_DT_VERDEF], "a table of defined versions")
    for at, (flags, number, first, _) in _read_chain(table, elf.layout("2x2H6x2I")):
        if not flags & _VER_FLG_BASE:
            yield number, dynamic.strings.string(*table.unpack(elf.layout("I"), at + first))


def read_symbols(
    dynamic: DynamicSection, versions: Versions, size: int | None, prefixes: tuple[str, ...]
) -> SymbolFields:
    """Read the symbol table, whose `size` is known if the file has sections."""
    collector = SymbolCollector(dynamic.strings.source, prefixes)
    needed = {version.number: (version.library, version.name) for version in versions.needed}
    for label, names in dynamic.strings.names(_iter_symbols(dynamic, size)):
        role, number = label & ~0xFFFF, label & (_VERSYM_HIDDEN - 1)
        if role >= _IMPORT:
            collector.add_imports(names, *needed.get(number, (None, None)), is_bound=role == _IMPORT)
            continue
        collector.add_exports(names, is_weak=role == _WEAK)
        # An import with no version takes the default version, or else the oldest.
        if not label & _VERSYM_HIDDEN or number <= _FIRST_NAMED_VERSION:
            collector.add_keys(names)
        if versions.defined:
            suffix = f"@{versions.defined.get(number, '')}".encode()
            dynamic.strings.source.charge(len(suffix) * len(names))
            collector.add_keys(name + suffix for name in names)
    return collector.finish(has_versions=bool(versions.defined))


def _iter_symbols(dynamic: DynamicSection, size: int | None) -> Iterator[tuple[int, int]]:
    """Yield the offset of each export's and strong import's name, and its role plus its version index."""
    elf, tags = dynamic.elf, dynamic.tags
    if _DT_SYMTAB not in tags:
        return
    layout = elf.layout("I2BH16x" if elf.bits == 64 else "I8x2BH")
    table = elf.at(tags[_DT_SYMTAB], "a symbol table")
    if size is None and (count := _count_symbols(elf, tags)):
        size = count * layout.size
    elif size is None:
        # A GNU hash table with no exports does not tell, so the symbols end where the next table starts.
        distances = (tags[tag] - tags[_DT_SYMTAB] for tag in _TABLES if tag in tags)
        size = min([table.size, *(distance for distance in distances if distance > 0)])
    if size > table.size:
        raise FormatError("has a symbol table past the end of its segment")
    indexes = elf.at(tags[_DT_VERSYM], "a table of versions").records(elf.layout("H")) if _DT_VERSYM in tags else ()
    # The loader looks up only the symbols that a relocation names. Android's packed relocations are not read.
    used = None if tags.keys() & _DT_ANDROID_PACKED else {symbol for symbol, _ in dynamic.relocations}
    rows = zip(table.part(0, size, table.what).records(layout), chain(indexes, repeat((1,))), strict=False)
    for index, ((name, info, other, section), (version,)) in enumerate(rows):
        binding = info >> 4
        if not section:
            if binding == _STB_GLOBAL:
                yield name, (_IMPORT if used is None or index in used else _UNUSED_IMPORT) + version
        elif binding in (_STB_GLOBAL, _STB_WEAK, _STB_GNU_UNIQUE) and other & 3 in (_STV_DEFAULT, _STV_PROTECTED):
            yield name, (_STRONG if binding == _STB_GLOBAL else _WEAK) + version


def _count_symbols(elf: ElfFile, tags: Mapping[int, int]) -> int:
    """Return the number of symbols from a hash table, the only source without sections, or 0 if it is unknown."""
    word = elf.layout("I")
    if _DT_HASH in tags:
        table = elf.at(tags[_DT_HASH], "a hash table")
        buckets, count = table.unpack(elf.layout("2I"))
        # There is always a bucket, so a zero is the upper half of one of s390x's 64-bit words.
        return int(count if buckets else table.unpack(elf.layout("2Q"))[1])
    if _DT_GNU_HASH not in tags:
        return 0
    table = elf.at(tags[_DT_GNU_HASH], "a hash table")
    count, first, filter_words = table.unpack(elf.layout("3I"))
    buckets_at = 16 + filter_words * elf.bits // 8
    (last,) = max(table.part(buckets_at, 4 * count, "hash buckets").records(word), default=(0,))
    if not last or last < first:
        return 0
    chain = table.rest(buckets_at + 4 * (count + last - first), "a hash chain")
    for total, (value,) in enumerate(chain.records(word), last + 1):
        if value & 1:
            return total
    raise FormatError("has a hash chain with no end")
