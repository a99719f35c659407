"""Reads an ELF file as the loader does, through its program headers.

Sections are used only for what the loader never looks at. Layouts and names are those of the System V gABI and
glibc's elf.h.
"""

from collections.abc import Iterator
from dataclasses import replace
from struct import Struct
from typing import NamedTuple

from provisor.formats.archive import FormatError
from provisor.formats.binary import Binary, Need, list_device_code_sections, read_device_code
from provisor.formats.elf_file import PT_LOAD, ElfFile, open_elf, read_dynamic
from provisor.formats.elf_loading import read_alignment, read_thread_storage
from provisor.formats.elf_symbols import read_symbols, read_versions
from provisor.formats.region import Region
from provisor.formats.symbols import SymbolFields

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
_PT_INTERP, _PT_NOTE = 3, 4
_PT_GNU_STACK, _PT_GNU_PROPERTY = 0x6474E551, 0x6474E553
_SHT_NOBITS, _SHT_DYNSYM, _SHN_XINDEX = 8, 11, 0xFFFF
_DT_NEEDED, _DT_SONAME, _DT_RPATH, _DT_DEBUG, _DT_RUNPATH, _DT_FLAGS_1 = 1, 14, 15, 21, 29, 0x6FFFFFFB
_PF_X, _DF_1_NOOPEN, _DF_1_PIE = 1, 0x40, 0x08000000
_NT_GNU_PROPERTY_TYPE_0, _GNU_PROPERTY_X86_ISA_1_NEEDED = 5, 0xC0008002
_NT_ANDROID_TYPE_IDENT = 1

_MAX_SECTIONS = 1 << 18
_MAX_NOTE_SEGMENTS, _MAX_NOTE_BYTES = 32, 64 * 1024


class _Section(NamedTuple):
    name: str
    type: int
    offset: int
    size: int


def is_elf(head: bytes) -> bool:
    return head.startswith(b"\x7fELF")


def read_elf(file: Region, prefixes: tuple[str, ...]) -> Binary:
    elf = open_elf(file)
    type, number, abi = elf.type, elf.machine, elf.abi
    sections = list(_read_sections(elf, *elf.section_table))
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


def _read_sections(elf: ElfFile, offset: int, size: int, count: int, names_index: int) -> Iterator[_Section]:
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


def _add_segments(binary: Binary, elf: ElfFile) -> Binary:
    if not elf.last(PT_LOAD):
        raise FormatError("has no segment to load")
    for segment in elf.segments:
        if segment.type == PT_LOAD and segment.size:
            elf.file.part(segment.offset, segment.size, "a segment")
    system, level, android_api = binary.system, 0, None
    for owner, type, content in _read_notes(elf):
        system = _SYSTEM_NOTES.get(owner, system)
        if (owner, type) == (b"Android", _NT_ANDROID_TYPE_IDENT) and len(content) >= 4:
            (android_api,) = elf.layout("I").unpack_from(content)
        elif (owner, type) == (b"GNU", _NT_GNU_PROPERTY_TYPE_0) and binary.machine == "x86_64":
            level = max(level, _read_isa_level(content))
    stack, path = elf.last(_PT_GNU_STACK), elf.last(_PT_INTERP)
    return replace(
        binary,
        system=system,
        alignment=read_alignment(elf),
        isa_level=level,
        android_api=android_api,
        executable_stack=bool(stack.flags & _PF_X) if stack else None,
        interpreter=elf.file.part(path.offset, path.size, "an interpreter's name").string() if path else None,
    )


def _read_notes(elf: ElfFile) -> Iterator[tuple[bytes, int, bytes]]:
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


def _add_dynamic(binary: Binary, elf: ElfFile, sections: list[_Section], prefixes: tuple[str, ...]) -> Binary:
    if (dynamic := read_dynamic(elf)) is None:
        return binary
    tags, strings = dynamic.tags, dynamic.strings

    def text(tag: int) -> str:
        return strings.string(tags[tag]) if tag in tags else ""

    needs: dict[str, list[str]] = {strings.string(value): [] for tag, value in dynamic.entries if tag == _DT_NEEDED}
    versions = read_versions(dynamic)
    for needed in versions.needed:
        if not needed.is_weak:
            needs.setdefault(needed.library, []).append(needed.name)
    size = next((section.size for section in sections if section.type == _SHT_DYNSYM), None)
    # Linkers older than the PIE flag still gave only executables a DT_DEBUG. Libraries like libc have interpreters too.
    is_executable = tags.get(_DT_FLAGS_1, 0) & _DF_1_PIE or (binary.interpreter and _DT_DEBUG in tags)
    return replace(
        binary,
        kind="program" if is_executable else binary.kind,
        soname=text(_DT_SONAME) or None,
        needs=tuple(Need(name, versions=tuple(names)) for name, names in needs.items()),
        rpath=_split_path(text(_DT_RPATH)),
        runpath=_split_path(text(_DT_RUNPATH)),
        defined_versions=tuple(versions.defined.values()),
        refuses_dlopen=bool(tags.get(_DT_FLAGS_1, 0) & _DF_1_NOOPEN),
        tls=read_thread_storage(dynamic, binary.machine) if prefixes else binary.tls,
        **(read_symbols(dynamic, versions, size, prefixes) if prefixes else SymbolFields()),
    )


def _split_path(path: str) -> tuple[str, ...]:
    return tuple(path.split(":")) if path else ()
