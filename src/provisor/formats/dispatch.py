"""Finds the signs that a binary tests the processor at run time, and so may choose its code by what it finds."""

import re
from collections.abc import Iterator

from provisor.formats.binary import Binary
from provisor.formats.region import Region
from provisor.formats.sections import Chunk, Sections, has_ifunc
from provisor.formats.x86_code import X86Scanner

_MAX_STOPS_IN_CHUNK = 1 << 14
# How compilers load EAX and ECX for it, and save RBX around it. With one of these it needs no decoder to be believed.
_CPUID_IDIOM = (
    rb"(?:[\x31\x33][\xc0\xc9]|[\xb8\xb9][\x00-\x24]\x00\x00[\x00\x80]|[\x48\x49\x4c]\x87[\xc0-\xff])\x0f\xa2|"
    rb"\x0f\xa2[\x48\x49\x4c]\x87[\xc0-\xff]"
)
# What the compilers' run times and libraries such as cpuinfo, cpu_features and Highway call their tests.
_QUERY = (
    r"(?i)cpuid|cpuinfo|cpu_?(?:model|indicator|features?|supports|has|have|caps|capabilit|flags)|isa_available|"
    r"(?:ha(?:s|ve)|supports?)_?(?:avx|sve)|GetX86Info|GetAarch64Info|SupportedTargets|ChosenTarget|ia32cap"
)
# libgcc's atomics call __getauxval in nearly every Arm binary, so that name is no sign.
_ARM_QUERIES = {"getauxval", "elf_aux_info", "IsProcessorFeaturePresent"}
_ARM_ID_REGISTER = b"\x04\x38\xd5"  # MRS of ID_AA64PFR0_EL1 and its neighbours, after the first byte.
_SYSTEM_QUERIES = {b"hw.optional.": "sysctl", b"machdep.cpu.": "sysctl", b"/proc/self/auxv": "auxv"}
# Microsoft's start-up code runs cpuid in every binary. It is known by two processor models that it compares with.
_STARTUP = (b"\x3d\xc0\x06\x01\x00", b"\x3d\x60\x06\x02\x00")
_STARTUP_BEFORE, _STARTUP_AFTER = 256, 768
_ASKS_FOR_AVX = rb"(?:\xb9[\x27-\x29]\x00\x00\x00|\x6a[\x27-\x29])\xff\x15"  # IsProcessorFeaturePresent(PF_AVX...)
_VARIABLE = rb"[\x05\x0d\x15\x1d\x25\x2d\x35\x3d](....)"


def find_evident_sign(binary: Binary, sections: Sections) -> str | None:
    """Look for the signs that take one pass at most, and no decoder."""
    if binary.machine == "aarch64":
        return next((name for name in binary.symbols.list_imported() if name in _ARM_QUERIES), None)
    for chunk, at in _find_cpuid(binary, sections):
        if re.search(_CPUID_IDIOM, chunk.data[max(0, at - 5) : at + 5]):
            return "cpuid"
    return None


def find_other_sign(binary: Binary, sections: Sections, file: Region, scanner: X86Scanner | None) -> str | None:
    """Look for the remaining signs, which is worth the time once there are instructions to guard."""
    imports = binary.symbols.list_imported()
    if query := next(filter(re.compile(_QUERY).search, imports), None):
        return query
    if scanner and any(scanner.is_instruction(chunk, at) for chunk, at in _find_cpuid(binary, sections)):
        return "cpuid"
    if binary.format == "elf" and has_ifunc(file):
        return "IFUNC"
    if not scanner and any(_ARM_ID_REGISTER in chunk.data for chunk in sections.read_code()):
        return "ID registers"
    if not scanner and binary.kind == "program" and not binary.needs:
        return "a static C library"
    if scanner and binary.format == "pe" and (sign := _find_windows_sign(binary, sections, imports)):
        return sign
    found = sections.find_constants([*_SYSTEM_QUERIES, b"/proc/cpuinfo", feature := b"avx" if scanner else b"sve"])
    if {b"/proc/cpuinfo", feature} <= found:
        return "/proc/cpuinfo"
    return next((sign for text, sign in _SYSTEM_QUERIES.items() if text in found), None)


def _find_cpuid(binary: Binary, sections: Sections) -> Iterator[tuple[Chunk, int]]:
    for chunk in sections.read_code():
        if found := list(_find_cpuid_bytes(chunk)):
            startup = _locate_startup(chunk) if binary.format == "pe" else range(0)
            yield from ((chunk, at) for at in found if at not in startup)


def _find_cpuid_bytes(chunk: Chunk) -> Iterator[int]:
    """Search for the opcode's second byte, which is rare in code: a search for one byte is many times faster."""
    data, at = chunk.data, chunk.start
    for _ in range(_MAX_STOPS_IN_CHUNK):
        if (at := data.find(0xA2, at + 1, chunk.stop + 1)) < 0:
            return
        if data[at - 1] == 0x0F:
            yield at - 1


def _locate_startup(chunk: Chunk) -> range:
    at = chunk.data.find(_STARTUP[0])
    is_found = at >= 0 and _STARTUP[1] in chunk.data[at : at + 32]
    return range(max(0, at - _STARTUP_BEFORE), at + _STARTUP_AFTER) if is_found else range(0)


def _find_windows_sign(binary: Binary, sections: Sections, imports: list[str]) -> str | None:
    """Microsoft's start-up code stores what it finds in __isa_available and others, so a read of one is the sign."""

    def list_addresses(chunk: Chunk, opcodes: bytes, span: range) -> Iterator[tuple[int, int]]:
        for match in re.compile(b"(?=" + opcodes + _VARIABLE + b")", re.S).finditer(chunk.data, span.start, span.stop):
            # An immediate operand comes between the offset and the address that it is relative to.
            immediate = {0xC7: 4, 0x81: 4, 0xF7: 4, 0x80: 1, 0x83: 1, 0xF6: 1}.get(chunk.data[match.start()], 0)
            base = chunk.address + match.end(1) + immediate if binary.machine == "x86_64" else 0
            yield match.start(), base + int.from_bytes(match[1], "little", signed=True)

    written = {
        address
        for chunk in sections.read_code()
        for _, address in list_addresses(chunk, rb"[\xc7\x89]", _locate_startup(chunk))
    }
    if not written:
        return "IsProcessorFeaturePresent" if "IsProcessorFeaturePresent" in imports else None
    for chunk in sections.read_code():
        if re.search(_ASKS_FOR_AVX, chunk.data):
            return "IsProcessorFeaturePresent"
        startup, own = _locate_startup(chunk), range(chunk.start, chunk.stop + 6)
        reads = list_addresses(chunk, rb"[\x39\x3b\x80\x81\x83\x85\x8b\xf6\xf7]", own)
        if any(address in written and at not in startup for at, address in reads):
            return "__isa_available"
    return None
