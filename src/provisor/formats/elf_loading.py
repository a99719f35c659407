"""Reads what an ELF file asks of the loader's memory: the alignment of its segments, and static TLS."""

from collections.abc import Sequence
from itertools import pairwise

from provisor.formats.binary import PageAlignment, ThreadStorage
from provisor.formats.elf_file import PT_LOAD, DynamicSection, ElfFile, Segment

_PT_TLS, _DT_SYMTAB = 7, 6
_LARGEST_PAGE = 1 << 16
_PF_X_W = 3
# The relocations of the initial-exec model, which elf.h names TPOFF or TPREL.
_INITIAL_EXEC = {
    "aarch64": (1030,),
    "armv7l": (19,),
    "i686": (14, 37),
    "loongarch64": (11,),
    "ppc": (73,),
    "ppc64": (73,),
    "ppc64le": (73,),
    "riscv64": (11,),
    "s390x": (56,),
    "x86_64": (18, 23),
}


def read_alignment(elf: ElfFile) -> PageAlignment:
    loads = [segment for segment in elf.segments if segment.type == PT_LOAD]
    declared = min((segment.align for segment in loads if segment.align > 1), default=_LARGEST_PAGE)
    page = _LARGEST_PAGE
    while any((item.address - item.offset) % page for item in loads) or (page > declared and _share_page(loads, page)):
        page //= 2
    is_consistent = not any((item.address - item.offset) % item.align for item in loads if item.align)
    return PageAlignment(page, declared, is_consistent)


def _share_page(loads: Sequence[Segment], page: int) -> bool:
    """Return whether mapping a segment would take a permission away from the end of the one before it."""
    return any(
        one.flags & ~next.flags & _PF_X_W and one.address + one.memory_size > next.address // page * page
        for one, next in pairwise(loads)
    )


def read_thread_storage(dynamic: DynamicSection, machine: str) -> ThreadStorage:
    """Go by the relocations, since not every linker sets DF_STATIC_TLS."""
    elf, types = dynamic.elf, _INITIAL_EXEC.get(machine, ())
    indexes = {symbol for symbol, type in dynamic.relocations if type in types}
    is_static, imports = 0 in indexes, []
    layout = elf.layout("I2xH16x" if elf.bits == 64 else "I10xH")
    for index in sorted(indexes - {0}) if _DT_SYMTAB in dynamic.tags else ():
        name, section = elf.at(dynamic.tags[_DT_SYMTAB], "a symbol table").unpack(layout, index * layout.size)
        if section:
            is_static = True
        else:
            imports.append(dynamic.strings.string(name))
    segment = elf.last(_PT_TLS)
    size, align = (segment.memory_size, max(segment.align, 1)) if segment else (0, 1)
    return ThreadStorage(size, align, is_static, tuple(imports))
