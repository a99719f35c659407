"""Reads an ELF file as the loader does, through its program headers.

Sections are used only for what the loader never looks at. Layouts and names are those of the System V gABI and
glibc's elf.h.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from struct import Struct
from typing import Any, NamedTuple

from provisor.formats.archive import FormatError
from provisor.formats.binary import Binary, Need, list_device_code_sections, read_device_code
from provisor.formats.region import Region

# By e_machine, bits and byte order.
_MACHINES = {
    (3, 32, "<"): "i686",
    (20, 32, ">"): "ppc",
    (21, 64, ">"): "ppc64",
    (21, 64, "<"): "ppc64le",
    (22, 64, ">"): "s390x",
    (40, 32, "<"): "armv7l",
    (62, 64, "<"): "x86_64",
    (183, 64, "<"): "aarch64",
    (190, 32, "<"): "cuda",
    (190, 64, "<"): "cuda",
    (224, 32, "<"): "amdgpu",
    (224, 64, "<"): "amdgpu",
    (243, 64, "<"): "riscv64",
    (258, 64, "<"): "loongarch64",
}
_SYSTEMS = {0: "linux", 2: "netbsd", 3: "linux", 6: "solaris", 7: "aix", 9: "freebsd", 12: "openbsd"}
_SYSTEM_NOTES = {b"Android": "android", b"FreeBSD": "freebsd", b"NetBSD": "netbsd", b"OpenBSD": "openbsd"}

_ET_EXEC, _ET_DYN = 2, 3
_PT_LOAD, _PT_DYNAMIC, _PT_INTERP, _PT_NOTE = 1, 2, 3, 4
_PT_GNU_STACK, _PT_GNU_PROPERTY = 0x6474E551, 0x6474E553
_SHT_NOBITS, _SHT_DYNSYM, _SHN_XINDEX = 8, 11, 0xFFFF
_DT_NEEDED, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_RELA, _DT_STRSZ = 1, 4, 5, 6, 7, 10
_DT_SONAME, _DT_RPATH, _DT_REL, _DT_DEBUG, _DT_JMPREL, _DT_RUNPATH = 14, 15, 17, 21, 23, 29
_DT_GNU_HASH, _DT_VERSYM, _DT_FLAGS_1 = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFB
_DT_VERDEF, _DT_VERNEED = 0x6FFFFFFC, 0x6FFFFFFE
_TABLES = (_DT_HASH, _DT_GNU_HASH, _DT_STRTAB, _DT_VERSYM, _DT_VERDEF, _DT_VERNEED, _DT_RELA, _DT_REL, _DT_JMPREL)
_PF_X, _DF_1_PIE, _VER_FLG_BASE, _VER_FLG_WEAK = 1, 0x08000000, 1, 2
_STB_GLOBAL, _STB_WEAK, _STB_GNU_UNIQUE = 1, 2, 10
_STV_DEFAULT, _STV_PROTECTED = 0, 3
_NT_GNU_PROPERTY_TYPE_0, _GNU_PROPERTY_X86_ISA_1_NEEDED = 5, 0xC0008002

_MAX_SECTIONS = 1 << 18
_MAX_ENTRIES = 1 << 15  # Version indexes have 15 bits, and a dynamic section has dozens of entries.
_MAX_NOTE_SEGMENTS, _MAX_NOTE_BYTES = 32, 64 * 1024


class _Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    size: int
    align: int


class _Section(NamedTuple):
    name: str
    type: int
    offset: int
    size: int


@dataclass(frozen=True)
class _ElfFile:
    file: Region
    bits: int
    order: str
    segments: tuple[_Segment, ...] = ()

    def layout(self, fields: str) -> Struct:
        """Return a Struct in the file's byte order. N denotes a field as wide as an address."""
        return Struct(self.order + fields.replace("N", "Q" if self.bits == 64 else "I"))

    def last(self, type: int) -> _Segment | None:
        return next((segment for segment in reversed(self.segments) if segment.type == type), None)

    def at(self, address: int, what: str) -> Region:
        # A later mapping replaces an earlier one.
        for segment in reversed(self.segments):
            if segment.type == _PT_LOAD and 0 <= (into := address - segment.address) < segment.size:
                return self.file.part(segment.offset + into, segment.size - into, what)
        raise FormatError(f"has {what} outside its segments")


def is_elf(head: bytes) -> bool:
    return head.startswith(b"\x7fELF")


def read_elf(file: Region, prefixes: tuple[str, ...]) -> Binary:
    header = file.rest(0, "its header")
    width, order, _, abi = header.read(4, 4)
    if width not in (1, 2) or order not in (1, 2):
        raise FormatError("has an ELF header with an unknown word size or byte order")
    elf = _ElfFile(file, 32 * width, "<" if order == 1 else ">")
    type, number, _, segments_at, sections_at, *counts = header.unpack(elf.layout("2H4x3N6x5H"), 16)
    elf = replace(elf, segments=_read_segments(elf, segments_at, *counts[:2]))
    sections = list(_read_sections(elf, sections_at, *counts[2:]))
    machine = _MACHINES.get((number, elf.bits, elf.order), f"unknown-{number}")
    is_for_gpu = machine in ("cuda", "amdgpu")
    stored = [section for section in sections if section.type != _SHT_NOBITS]
    binary = Binary(
        format="elf",
        machine=machine,
        kind="object",
        system=machine if is_for_gpu else _SYSTEMS.get(abi, f"unknown-{abi}"),
        debug_size=sum(section.size for section in stored if section.name.startswith((".debug_", ".zdebug_"))),
        gpu=read_device_code([(item.name, file.part(item.offset, item.size, "a section")) for item in stored]),
    )
    # A separate debug file keeps the headers of the file that it describes, and none of the content.
    is_debug_file = any(section.type == _SHT_NOBITS and section.name in (".text", ".dynamic") for section in sections)
    if type not in (_ET_EXEC, _ET_DYN) or is_debug_file or is_for_gpu:
        return binary
    binary = _add_segments(replace(binary, kind="program" if type == _ET_EXEC else "library"), elf)
    return _add_dynamic(binary, elf, sections, prefixes)


def _read_segments(elf: _ElfFile, offset: int, size: int, count: int) -> tuple[_Segment, ...]:
    if not count:
        return ()
    layout = elf.layout("2I6Q" if elf.bits == 64 else "8I")
    if size != layout.size:
        raise FormatError("has program headers of the wrong size")
    rows = elf.file.part(offset, count * size, "program headers").records(layout)
    if elf.bits == 64:
        return tuple(_Segment(row[0], row[1], row[2], row[3], row[5], row[7]) for row in rows)
    return tuple(_Segment(row[0], row[6], row[1], row[2], row[4], row[7]) for row in rows)


def _read_sections(elf: _ElfFile, offset: int, size: int, count: int, names_index: int) -> Iterator[_Section]:
    """Yield only the sections that are used here: an object file can have one for each function."""
    if not offset:
        return
    layout = elf.layout("2I4N2I2N")
    if size != layout.size:
        raise FormatError("has section headers of the wrong size")
    # Numbers too large for the file's header are kept in the first section's.
    first = elf.file.part(offset, size, "section headers").unpack(layout)
    table = elf.file.part(offset, (count or first[5]) * size, "section headers")
    if not (names_index := first[6] if names_index == _SHN_XINDEX else names_index):
        return
    names_at, names_size = table.part(names_index * size, size, "section names").unpack(layout)[4:6]
    wanted = {".text", ".dynamic", *list_device_code_sections()}
    names = elf.file.part(names_at, names_size, "section names")
    for name_at, type, _, _, start, length, *_ in table.records(layout, _MAX_SECTIONS):
        name = names.rest(name_at, "a name").head(32).partition(b"\0")[0].decode(errors="replace")
        if type == _SHT_DYNSYM or name in wanted or "debug_" in name:
            if type != _SHT_NOBITS:
                elf.file.part(start, length, "a section")
            yield _Section(name, type, start, length)


def _add_segments(binary: Binary, elf: _ElfFile) -> Binary:
    if not elf.last(_PT_LOAD):
        raise FormatError("has no segment to load")
    for segment in elf.segments:
        if segment.type == _PT_LOAD and segment.size:
            elf.file.part(segment.offset, segment.size, "a segment")
    system, level = binary.system, 0
    for owner, type, content in _read_notes(elf):
        system = _SYSTEM_NOTES.get(owner, system)
        if (owner, type) == (b"GNU", _NT_GNU_PROPERTY_TYPE_0) and binary.machine == "x86_64":
            level = max(level, _read_isa_level(content))
    stack, path = elf.last(_PT_GNU_STACK), elf.last(_PT_INTERP)
    return replace(
        binary,
        system=system,
        isa_level=level,
        executable_stack=bool(stack.flags & _PF_X) if stack else None,
        interpreter=elf.file.part(path.offset, path.size, "an interpreter's name").string() if path else None,
    )


def _read_notes(elf: _ElfFile) -> Iterator[tuple[bytes, int, bytes]]:
    """Yield the notes, skipping bad ones: patchelf has left stale note segments in many files that load well."""
    header = elf.layout("3I")
    segments = [segment for segment in elf.segments if segment.type in (_PT_NOTE, _PT_GNU_PROPERTY)]
    for segment in segments[:_MAX_NOTE_SEGMENTS]:
        if segment.offset + segment.size > elf.file.size:
            continue
        data = elf.file.read(segment.offset, min(segment.size, _MAX_NOTE_BYTES))
        at, align = 0, 8 if segment.align == 8 else 4
        while at + header.size <= len(data):
            name_size, size, type = header.unpack_from(data, at)
            name_at = at + header.size
            start = _round_up(name_at + name_size, align)
            if not name_size or start + size > len(data):
                break
            yield data[name_at : name_at + name_size].rstrip(b"\0"), type, data[start : start + size]
            at = _round_up(start + size, align)


def _read_isa_level(properties: bytes) -> int:
    layout, at = Struct("<3I"), 0
    while at + layout.size <= len(properties):
        type, size, levels = layout.unpack_from(properties, at)
        if type == _GNU_PROPERTY_X86_ISA_1_NEEDED:
            return int(levels & 0xF).bit_length()
        at += 8 + _round_up(size, 8)
    return 0


def _round_up(value: int, align: int) -> int:
    return -(-value // align) * align


def _add_dynamic(binary: Binary, elf: _ElfFile, sections: list[_Section], prefixes: tuple[str, ...]) -> Binary:
    if not (segment := elf.last(_PT_DYNAMIC)):
        return binary
    entries = []
    section = elf.file.part(segment.offset, segment.size, "a dynamic section")
    for tag, value in section.records(elf.layout("2N"), _MAX_ENTRIES):
        if not tag:
            break
        entries.append((tag, value))
    tags: dict[int, int] = dict(entries)
    if _DT_STRTAB not in tags:
        raise FormatError("has a dynamic section with no string table")
    strings = elf.at(tags[_DT_STRTAB], "a string table")
    strings = strings.part(0, min(strings.size, tags.get(_DT_STRSZ, strings.size)), "its string table")

    def text(tag: int) -> str:
        return strings.string(tags[tag]) if tag in tags else ""

    needs: dict[str, list[str]] = {strings.string(value): [] for tag, value in entries if tag == _DT_NEEDED}
    for library, version in _read_needed_versions(elf, tags, strings):
        needs.setdefault(library, []).append(version)
    exports, imports = strings.symbols(_read_symbols(elf, tags, sections) if prefixes else (), prefixes)
    inlined, _ = strings.symbols(_read_symbols(elf, tags, sections, only_weak=True) if "" in prefixes else (), ("_Z",))
    # Linkers older than the PIE flag still gave only executables a DT_DEBUG. Libraries like libc have interpreters too.
    is_executable = tags.get(_DT_FLAGS_1, 0) & _DF_1_PIE or (binary.interpreter and _DT_DEBUG in tags)
    return replace(
        binary,
        kind="program" if is_executable else binary.kind,
        soname=text(_DT_SONAME) or None,
        needs=tuple(Need(name, versions=tuple(versions)) for name, versions in needs.items()),
        rpath=_split_path(text(_DT_RPATH)),
        runpath=_split_path(text(_DT_RUNPATH)),
        defined_versions=tuple(_read_defined_versions(elf, tags, strings)),
        exports=exports,
        imports=imports,
        inlined=inlined,
    )


def _split_path(path: str) -> tuple[str, ...]:
    return tuple(path.split(":")) if path else ()


def _read_chain(table: Region, layout: Struct, at: int = 0) -> Iterator[tuple[int, tuple[Any, ...]]]:
    """Yield linked records, each with its offset. A record's last field is the distance to the next."""
    for _ in range(_MAX_ENTRIES):
        record = table.unpack(layout, at)
        yield at, record
        if not record[-1]:
            return
        at += record[-1]
    raise FormatError(f"has {table.what} with more than {_MAX_ENTRIES} entries")


def _read_needed_versions(elf: _ElfFile, tags: dict[int, int], strings: Region) -> Iterator[tuple[str, str]]:
    if _DT_VERNEED not in tags:
        return
    table, seen = elf.at(tags[_DT_VERNEED], "a table of needed versions"), 0
    for at, (file, first, _) in _read_chain(table, elf.layout("4x3I")):
        library = strings.string(file)
        for _, (flags, name, _) in _read_chain(table, elf.layout("4xH2x2I"), at + first):
            if (seen := seen + 1) > _MAX_ENTRIES:
                raise FormatError(f"needs more than {_MAX_ENTRIES} symbol versions")
            if not flags & _VER_FLG_WEAK:
                yield library, strings.string(name)


def _read_defined_versions(elf: _ElfFile, tags: dict[int, int], strings: Region) -> Iterator[str]:
    if _DT_VERDEF not in tags:
        return
    table = elf.at(tags[_DT_VERDEF], "a table of defined versions")
    for at, (flags, first, _) in _read_chain(table, elf.layout("2xH8x2I")):
        if not flags & _VER_FLG_BASE:
            yield strings.string(*table.unpack(elf.layout("I"), at + first))


def _read_symbols(
    elf: _ElfFile, tags: dict[int, int], sections: list[_Section], *, only_weak: bool = False
) -> Iterator[tuple[int, bool]]:
    if _DT_SYMTAB not in tags:
        return
    layout = elf.layout("I2BH16x" if elf.bits == 64 else "I8x2BH")
    table = elf.at(tags[_DT_SYMTAB], "a symbol table")
    size = next((section.size for section in sections if section.type == _SHT_DYNSYM), None)
    if size is None and (count := _count_symbols(elf, tags)):
        size = count * layout.size
    elif size is None:
        # A GNU hash table with no exports does not tell, so the symbols end where the next table starts.
        distances = (tags[tag] - tags[_DT_SYMTAB] for tag in _TABLES if tag in tags)
        size = min([table.size, *(distance for distance in distances if distance > 0)])
    if size > table.size:
        raise FormatError("has a symbol table past the end of its segment")
    for name, info, other, section in table.part(0, size, table.what).records(layout):
        if only_weak and info >> 4 == _STB_GLOBAL:
            continue
        if not section:
            if info >> 4 == _STB_GLOBAL:
                yield name, False
        elif info >> 4 in (_STB_GLOBAL, _STB_WEAK, _STB_GNU_UNIQUE) and other & 3 in (_STV_DEFAULT, _STV_PROTECTED):
            yield name, True


def _count_symbols(elf: _ElfFile, tags: dict[int, int]) -> int:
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
