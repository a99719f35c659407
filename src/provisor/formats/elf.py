"""Reads an ELF file as the loader does, through its program headers.

Sections are used only for what the loader never looks at. Layouts and names are those of the System V gABI and
glibc's elf.h.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from struct import Struct
from typing import Any, NamedTuple

from provisor.formats.archive import FormatError
from provisor.formats.binary import Binary, Need, device_code_sections, read_device_code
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
class _Image:
    file: Region
    bits: int
    order: str
    segments: tuple[_Segment, ...] = ()

    def layout(self, fields: str) -> Struct:
        """N stands for a field as wide as an address."""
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
    image = _Image(file, 32 * width, "<" if order == 1 else ">")
    type, number, _, segments_at, sections_at, *counts = header.unpack(image.layout("2H4x3N6x5H"), 16)
    image = replace(image, segments=_segments(image, segments_at, *counts[:2]))
    sections = list(_sections(image, sections_at, *counts[2:]))
    machine = _MACHINES.get((number, image.bits, image.order), f"unknown-{number}")
    is_for_gpu = machine in ("cuda", "amdgpu")
    stored = [section for section in sections if section.type != _SHT_NOBITS]
    binary = Binary(
        format="elf",
        machine=machine,
        kind="object",
        system=machine if is_for_gpu else _SYSTEMS.get(abi, f"unknown-{abi}"),
        debug_size=sum(section.size for section in stored if section.name.startswith((".debug_", ".zdebug_"))),
        gpu=read_device_code(
            [(section.name, file.part(section.offset, section.size, "a section")) for section in stored]
        ),
    )
    # A separate debug file keeps the headers of the file that it describes, and none of the content.
    is_hollow = any(section.type == _SHT_NOBITS and section.name in (".text", ".dynamic") for section in sections)
    if type not in (_ET_EXEC, _ET_DYN) or is_hollow or is_for_gpu:
        return binary
    binary = _with_segments(replace(binary, kind="program" if type == _ET_EXEC else "library"), image)
    return _with_dynamic(binary, image, sections, prefixes)


def _segments(image: _Image, offset: int, size: int, count: int) -> tuple[_Segment, ...]:
    if not count:
        return ()
    layout = image.layout("2I6Q" if image.bits == 64 else "8I")
    if size != layout.size:
        raise FormatError("has program headers of the wrong size")
    rows = image.file.part(offset, count * size, "program headers").records(layout)
    if image.bits == 64:
        return tuple(_Segment(row[0], row[1], row[2], row[3], row[5], row[7]) for row in rows)
    return tuple(_Segment(row[0], row[6], row[1], row[2], row[4], row[7]) for row in rows)


def _sections(image: _Image, offset: int, size: int, count: int, names_index: int) -> Iterator[_Section]:
    """Only those that are of use here: an object file can have one for each function."""
    if not offset:
        return
    layout = image.layout("2I4N2I2N")
    if size != layout.size:
        raise FormatError("has section headers of the wrong size")
    # Numbers too large for the file's header are kept in the first section's.
    first = image.file.part(offset, size, "section headers").unpack(layout)
    table = image.file.part(offset, (count or first[5]) * size, "section headers")
    if not (names_index := first[6] if names_index == _SHN_XINDEX else names_index):
        return
    names_at, names_size = table.part(names_index * size, size, "section names").unpack(layout)[4:6]
    wanted = {".text", ".dynamic", *device_code_sections()}
    names = image.file.part(names_at, names_size, "section names")
    for name_at, type, _, _, start, length, *_ in table.records(layout, _MAX_SECTIONS):
        name = names.rest(name_at, "a name").head(32).partition(b"\0")[0].decode(errors="replace")
        if type == _SHT_DYNSYM or name in wanted or "debug_" in name:
            if type != _SHT_NOBITS:
                image.file.part(start, length, "a section")
            yield _Section(name, type, start, length)


def _with_segments(binary: Binary, image: _Image) -> Binary:
    if not image.last(_PT_LOAD):
        raise FormatError("has no segment to load")
    for segment in image.segments:
        if segment.type == _PT_LOAD and segment.size:
            image.file.part(segment.offset, segment.size, "a segment")
    system, level = binary.system, 0
    for owner, type, content in _notes(image):
        system = _SYSTEM_NOTES.get(owner, system)
        if (owner, type) == (b"GNU", _NT_GNU_PROPERTY_TYPE_0) and binary.machine == "x86_64":
            level = max(level, _isa_level(content))
    stack, path = image.last(_PT_GNU_STACK), image.last(_PT_INTERP)
    return replace(
        binary,
        system=system,
        isa_level=level,
        executable_stack=bool(stack.flags & _PF_X) if stack else None,
        interpreter=image.file.part(path.offset, path.size, "an interpreter's name").string() if path else None,
    )


def _notes(image: _Image) -> Iterator[tuple[bytes, int, bytes]]:
    """Never raises for a bad note: patchelf has left stale note segments in many files that load well."""
    header = image.layout("3I")
    segments = [segment for segment in image.segments if segment.type in (_PT_NOTE, _PT_GNU_PROPERTY)]
    for segment in segments[:_MAX_NOTE_SEGMENTS]:
        if segment.offset + segment.size > image.file.size:
            continue
        data = image.file.read(segment.offset, min(segment.size, _MAX_NOTE_BYTES))
        at, align = 0, 8 if segment.align == 8 else 4
        while at + header.size <= len(data):
            name_size, size, type = header.unpack_from(data, at)
            name_at = at + header.size
            start = _rounded(name_at + name_size, align)
            if not name_size or start + size > len(data):
                break
            yield data[name_at : name_at + name_size].rstrip(b"\0"), type, data[start : start + size]
            at = _rounded(start + size, align)


def _isa_level(properties: bytes) -> int:
    layout, at = Struct("<3I"), 0
    while at + layout.size <= len(properties):
        type, size, levels = layout.unpack_from(properties, at)
        if type == _GNU_PROPERTY_X86_ISA_1_NEEDED:
            return int(levels & 0xF).bit_length()
        at += 8 + _rounded(size, 8)
    return 0


def _rounded(value: int, align: int) -> int:
    return -(-value // align) * align


def _with_dynamic(binary: Binary, image: _Image, sections: list[_Section], prefixes: tuple[str, ...]) -> Binary:
    if not (segment := image.last(_PT_DYNAMIC)):
        return binary
    entries = []
    section = image.file.part(segment.offset, segment.size, "a dynamic section")
    for tag, value in section.records(image.layout("2N"), _MAX_ENTRIES):
        if not tag:
            break
        entries.append((tag, value))
    tags: dict[int, int] = dict(entries)
    if _DT_STRTAB not in tags:
        raise FormatError("has a dynamic section with no string table")
    strings = image.at(tags[_DT_STRTAB], "a string table")
    strings = strings.part(0, min(strings.size, tags.get(_DT_STRSZ, strings.size)), "its string table")

    def text(tag: int) -> str:
        return strings.string(tags[tag]) if tag in tags else ""

    needs: dict[str, list[str]] = {strings.string(value): [] for tag, value in entries if tag == _DT_NEEDED}
    for library, version in _needed_versions(image, tags, strings):
        needs.setdefault(library, []).append(version)
    exports, imports = strings.symbols(_symbols(image, tags, sections) if prefixes else (), prefixes)
    inlined, _ = strings.symbols(_symbols(image, tags, sections, only_weak=True) if "" in prefixes else (), ("_Z",))
    # Linkers older than the PIE flag still gave only programs a DT_DEBUG. Libraries such as libc have interpreters too.
    is_program = tags.get(_DT_FLAGS_1, 0) & _DF_1_PIE or (binary.interpreter and _DT_DEBUG in tags)
    return replace(
        binary,
        kind="program" if is_program else binary.kind,
        soname=text(_DT_SONAME) or None,
        needs=tuple(Need(name, versions=tuple(versions)) for name, versions in needs.items()),
        rpath=_folders(text(_DT_RPATH)),
        runpath=_folders(text(_DT_RUNPATH)),
        defined_versions=tuple(_defined_versions(image, tags, strings)),
        exports=exports,
        imports=imports,
        inlined=inlined,
    )


def _folders(path: str) -> tuple[str, ...]:
    return tuple(path.split(":")) if path else ()


def _chain(table: Region, layout: Struct, at: int = 0) -> Iterator[tuple[int, tuple[Any, ...]]]:
    """Records whose last field is the distance to the next, each with its offset."""
    for _ in range(_MAX_ENTRIES):
        record = table.unpack(layout, at)
        yield at, record
        if not record[-1]:
            return
        at += record[-1]
    raise FormatError(f"has {table.what} with more than {_MAX_ENTRIES} entries")


def _needed_versions(image: _Image, tags: dict[int, int], strings: Region) -> Iterator[tuple[str, str]]:
    if _DT_VERNEED not in tags:
        return
    table, seen = image.at(tags[_DT_VERNEED], "a table of needed versions"), 0
    for at, (file, first, _) in _chain(table, image.layout("4x3I")):
        library = strings.string(file)
        for _, (flags, name, _) in _chain(table, image.layout("4xH2x2I"), at + first):
            if (seen := seen + 1) > _MAX_ENTRIES:
                raise FormatError(f"needs more than {_MAX_ENTRIES} symbol versions")
            if not flags & _VER_FLG_WEAK:
                yield library, strings.string(name)


def _defined_versions(image: _Image, tags: dict[int, int], strings: Region) -> Iterator[str]:
    if _DT_VERDEF not in tags:
        return
    table = image.at(tags[_DT_VERDEF], "a table of defined versions")
    for at, (flags, first, _) in _chain(table, image.layout("2xH8x2I")):
        if not flags & _VER_FLG_BASE:
            yield strings.string(*table.unpack(image.layout("I"), at + first))


def _symbols(
    image: _Image, tags: dict[int, int], sections: list[_Section], *, only_weak: bool = False
) -> Iterator[tuple[int, bool]]:
    if _DT_SYMTAB not in tags:
        return
    layout = image.layout("I2BH16x" if image.bits == 64 else "I8x2BH")
    table = image.at(tags[_DT_SYMTAB], "a symbol table")
    size = next((section.size for section in sections if section.type == _SHT_DYNSYM), None)
    if size is None and (count := _hashed_symbols(image, tags)):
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


def _hashed_symbols(image: _Image, tags: dict[int, int]) -> int:
    """How many symbols there are, which without sections only a hash table tells; 0 if none does."""
    word = image.layout("I")
    if _DT_HASH in tags:
        table = image.at(tags[_DT_HASH], "a hash table")
        buckets, count = table.unpack(image.layout("2I"))
        # There is always a bucket, so a zero is the upper half of one of s390x's 64-bit words.
        return int(count if buckets else table.unpack(image.layout("2Q"))[1])
    if _DT_GNU_HASH not in tags:
        return 0
    table = image.at(tags[_DT_GNU_HASH], "a hash table")
    count, first, filter_words = table.unpack(image.layout("3I"))
    buckets_at = 16 + filter_words * image.bits // 8
    (last,) = max(table.part(buckets_at, 4 * count, "hash buckets").records(word), default=(0,))
    if not last or last < first:
        return 0
    chain = table.rest(buckets_at + 4 * (count + last - first), "a hash chain")
    for total, (value,) in enumerate(chain.records(word), last + 1):
        if value & 1:
            return total
    raise FormatError("has a hash chain with no end")
