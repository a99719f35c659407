"""Reads a Mach-O file's exports from the trie that dyld searches, and its imports from its symbol table."""

from collections.abc import Iterator, Sequence
from struct import Struct

from provisor.formats.archive import CHUNK, FormatError
from provisor.formats.region import MAX_NAME, Region
from provisor.formats.symbols import SymbolCollector, SymbolFields

_LC_SYMTAB, _LC_REEXPORT_DYLIB = 0x2, 0x8000001F
# LC_LOAD_DYLIB, LC_REEXPORT_DYLIB and LC_LOAD_UPWARD_DYLIB; then LC_LOAD_WEAK_DYLIB and LC_LAZY_LOAD_DYLIB.
LC_REQUIRED, LC_OPTIONAL = (0xC, _LC_REEXPORT_DYLIB, 0x80000023), (0x80000018, 0x20)
# Where LC_DYLD_INFO, LC_DYLD_INFO_ONLY and LC_DYLD_EXPORTS_TRIE have the trie's offset and size.
_TRIE_FIELDS = {0x22: 40, 0x80000022: 40, 0x80000033: 8}
_MH_TWOLEVEL, _EXPORT_WEAK = 0x80, 0x04
_N_STAB, _N_PEXT, _N_TYPE, _N_EXT = 0xE0, 0x10, 0x0E, 0x01
_N_UNDF, _N_PBUD, _N_WEAK_REF, _N_WEAK_DEF = 0x0, 0xC, 0x40, 0x80
_STRONG, _WEAK = -1, -2  # The labels of exports. That of an import is its library's ordinal.
_MAX_TRIE_BYTES = 64 * CHUNK


def read_symbols(
    file: Region, commands: Sequence[tuple[int, Region]], order: str, is_64_bit: bool, prefixes: tuple[str, ...]
) -> SymbolFields:
    """Read the symbols, with their names as they are in C: without the leading underscore."""
    word, collector = Struct(f"{order}I"), SymbolCollector(file.source, prefixes)
    libraries = [
        (command, body.string(*body.unpack(word, 8)))
        for command, body in commands
        if command in LC_REQUIRED or command in LC_OPTIONAL
    ]
    tries = [
        file.part(offset, size, "an export trie")
        for command, body in commands
        if command in _TRIE_FIELDS
        for offset, size in [body.unpack(Struct(f"{order}2I"), _TRIE_FIELDS[command])]
    ]
    for name, is_weak in _walk_trie(tries[-1]) if tries else ():
        _add_exports(collector, [name.removeprefix(b"_")], is_weak)
    is_two_level = file.unpack(word, 24)[0] & _MH_TWOLEVEL
    for table in [body for command, body in commands if command == _LC_SYMTAB][-1:]:
        offset, count, strings_at, strings_size = table.unpack(Struct(f"{order}8x4I"))
        layout = Struct(order + ("IBxH8x" if is_64_bit else "IBxH4x"))
        entries = _iter_symbols(file.part(offset, count * layout.size, "a symbol table"), layout, exports=not tries)
        for label, stored in file.part(strings_at, strings_size, "a string table").names(entries):
            names = [name.removeprefix(b"_") for name in stored]
            if label < 0:
                _add_exports(collector, names, label == _WEAK)
            else:
                # The other ordinals mean the file itself, the executable, or a search of the flat namespace.
                is_named = is_two_level and 0 < label <= len(libraries)
                collector.add_imports(names, libraries[label - 1][1] if is_named else None)
    return collector.finish(reexported=(name for command, name in libraries if command == _LC_REEXPORT_DYLIB))


def _add_exports(collector: SymbolCollector, names: list[bytes], is_weak: bool) -> None:
    collector.add_keys(names)
    collector.add_exports(names, is_weak=is_weak)


def _iter_symbols(table: Region, layout: Struct, *, exports: bool) -> Iterator[tuple[int, int]]:
    for name, type, description in table.records(layout):
        if type & (_N_STAB | _N_PEXT | _N_EXT) != _N_EXT:
            continue
        if type & _N_TYPE in (_N_UNDF, _N_PBUD):
            if not description & _N_WEAK_REF:
                yield name, description >> 8
        elif exports:
            yield name, _WEAK if description & _N_WEAK_DEF else _STRONG


def _walk_trie(trie: Region) -> Iterator[tuple[bytes, bool]]:
    """Yield each export's name, and whether it is weak."""
    if trie.size > _MAX_TRIE_BYTES:
        raise FormatError(f"has an export trie of more than {_MAX_TRIE_BYTES // CHUNK} MiB")
    data = b"".join(trie.read(at, min(CHUNK, trie.size - at)) for at in range(0, trie.size, CHUNK))
    pending = [(0, b"")] if data else []
    try:
        while pending:
            at, name = pending.pop()
            size, at = _read_uleb128(data, at)
            if size:
                yield name, bool(data[at] & _EXPORT_WEAK)
            children, at = data[at + size], at + size + 1
            for _ in range(children):
                end = data.index(0, at, at + MAX_NAME)
                longer = name + data[at:end]
                # This also ends the walk of a trie that has a loop.
                trie.source.charge(len(longer))
                child, at = _read_uleb128(data, end + 1)
                pending.append((child, longer))
    except (IndexError, ValueError):
        raise FormatError("has a corrupt export trie") from None


def _read_uleb128(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 35, 7):
        byte, at = data[at], at + 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise ValueError
