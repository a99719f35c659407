"""Finds the instruction sets in x86 code: a byte search gives candidates, and a decoder confirms each.

Encodings are those of the Intel Software Developer's Manual, volume 2.
"""

import re
from collections.abc import Callable, Collection, Iterator
from functools import cache
from itertools import takewhile
from typing import Any, NamedTuple

from provisor.formats.sections import Chunk, Sections

_MAX_REJECTED = 5000
_BEFORE, _AFTER = 192, 256
_PREFIXES = b"\x66\xf2\xf3" + bytes(range(0x40, 0x50))
# Evidence is counted in bits: about half of all random instructions are usual ones, and far fewer are of these kinds.
_RARE_BITS, _EDGE_BITS, _AHEAD_BITS, _NEEDED_BITS = 8, 16, 16, 40
_USUAL = (
    r"(bnd |notrack |lock |repz? )?(v|k|mov|cmov|set|j|p(?!opf|ushf|opa[lw]|usha[lw])|cvt|u?comis|shuf|unpck|sqrt|min|"
    r"max|add|sub|i?mul|i?div|and|x?or|cmp(?!s[bwdq]$)|test|lea|inc|dec|neg|not|sh[lr]|sar|ro[lr]|b[elstz]|[lt]zcnt|"
    r"crc32|round|cdq|cqo|call|ret$|nop|int3|endbr|ud2|cpuid|xgetbv|xchg|adc|sbb|adox|aes)"
)
# The commonest places of a leading byte inside another instruction: as a register operand, and in a 32-bit offset.
_NOT_INSIDE = (
    rb"(?<![\x41\x45\x48\x49\x4c\x4d][\x01\x09\x29\x39\x81\x83\x89].)(?<!\x0f[\x14\x2f\x7e\x90-\x9f\xaf].)"
    rb"(?<![\x74\x75\xeb\xf6].)(?<![\x41\x44\x45\x66]\x0f\x62)(?!(?<=[\xe8\xe9\x80-\x8f\x05\x0d\x15\x2d\x35\x3d].)..[\x00\xff])"
    rb"(?!(?<=[\xe8\xe9]..).[\x00\xff])"
)
# Segment, control and MMX registers, and an offset from a register that no structure is large enough for.
_UNUSUAL_OPERAND = r"\b([cdes]s|[cd]r\d|mm\d)\b|^[fg]s,|(?<!rip) [+-] 0x[0-9a-f]{8}\]|\[0x[0-9a-f]{9,}\]"


def _one_of(test: Callable[[int], bool]) -> bytes:
    return b"[" + re.escape(bytes(byte for byte in range(256) if test(byte))) + b"]"


def _vex(low_bits: Collection[int]) -> bytes:
    """Match the last byte of a VEX prefix by its vector length (4) and its implied prefix (0 to 3)."""
    return _one_of(lambda byte: byte & 7 in low_bits)


@cache
def _list_encodings() -> dict[bytes, list[tuple[str, bytes]]]:
    """Return for each leading byte the patterns that may follow it, with their sets."""
    map_1, map_2, map_3 = (b"[" + re.escape(bytes(range(number, 256, 32))) + b"]" for number in (1, 2, 3))
    wide, packed = _vex({5}), _vex({1, 5})
    integers = rb"[\x60-\x6d\x70-\x76\xd1-\xd5\xd7-\xe5\xe8-\xef\xf1-\xf6\xf8-\xfe]"
    common = rb"[\x10\x11\x28-\x2a\x2c-\x2f\x51\x54\x57-\x5f\x6e\x6f\x7e\x7f\xc6\xd4\xd6\xef\xfa\xfe]"
    # 0xc5 and 0x62 are frequent in other instructions, and a real one is followed closely by its like or by a return.
    like = rb"\xc5(?<!\x89.)[\xc0-\xff][\x10\x11\x28\x29\x57-\x5f\x6f\x77\x7e\x7f]|\x62[\x71\xf1][\x7c-\x7f\xfc-\xfe]"
    crowded = rb"(?=.{1,48}?(?:" + like + rb")|(?:[\x00-\x3f\xc0-\xff]|[\x04\x05\x40-\x7f].{1,4})\x5d?\xc3)"
    evex = _one_of(lambda byte: byte & 15 in (1, 2, 3)) + _one_of(lambda byte: bool(byte & 4))
    return {
        b"\xc5": [("AVX2", wide + integers + crowded), ("AVX", rb"\xf8\x77|." + common + crowded)],
        b"\xc4": [
            ("AVX2", map_1 + wide + integers + crowded),
            ("AVX2", map_2 + packed + rb"[\x16\x36\x45-\x47\x58-\x5a\x78\x79\x8c\x8e\x90-\x93]"),
            ("AVX2", map_2 + wide + rb"[\x00-\x0b\x1c-\x1e\x20-\x25\x28-\x2b\x30-\x40]"),
            ("AVX2", map_3 + wide + rb"[\x00-\x02\x0e\x0f\x38\x39\x46]"),
            ("FMA", map_2 + packed + rb"[\x96-\x9f\xa6-\xaf\xb6-\xbf]"),
            ("F16C", map_2 + packed + rb"\x13|" + map_3 + packed + rb"\x1d"),
            ("BMI1", map_2 + _vex({0}) + rb"[\xf2\xf3\xf7]"),
            (
                "BMI2",
                map_2 + rb"(?:" + _vex({0, 2, 3}) + rb"\xf5|" + _vex({3}) + rb"\xf6|" + _vex({1, 2, 3}) + rb"\xf7)",
            ),
            ("BMI2", map_3 + _vex({3}) + rb"\xf0"),
        ],
        b"\x62": [("AVX-512", evex + rb"[^\x00\xff]." + crowded)],
        b"\x0f\x38": [
            ("SSSE3", rb"[\x00-\x0b\x1c-\x1e]"),
            ("SSE4.1", rb"[\x10\x14\x15\x17\x20-\x25\x28-\x2b\x30-\x35\x38-\x41]"),
            ("SSE4.2", rb"\x37|(?:(?<=\xf2..)|(?<=\xf2[\x40-\x4f]..))[\xf0\xf1]"),
        ],
        b"\x0f\x3a": [
            ("SSSE3", rb"\x0f"),
            ("SSE4.1", rb"[\x08-\x0e\x14-\x17\x20-\x22\x40-\x42]"),
            ("SSE4.2", b"[`-c]"),
        ],
        b"\x0f\xb8": [("POPCNT", rb"(?<=\xf3..)|(?<=\xf3[\x40-\x4f]..)")],
    }


@cache
def _compile_search(lead: bytes, wanted: frozenset[str]) -> tuple[re.Pattern[bytes], list[str]] | None:
    """Compile one search for the wanted sets. A pattern that starts with a literal is many times faster."""
    rows = [(name, pattern) for name, pattern in _list_encodings()[lead] if name in wanted]
    choices = b"|".join(b"(?:" + pattern + b")()" for _, pattern in rows)
    return (
        (re.compile(re.escape(lead) + _NOT_INSIDE + b"(?=" + choices + b")", re.S), [name for name, _ in rows])
        if rows
        else None
    )


class _Instruction(NamedTuple):
    offset: int
    size: int
    mnemonic: str
    operands: str


class X86Scanner:
    """Scans one binary. The decoder is loaded for the first candidate, which most binaries never have."""

    def __init__(self, sections: Sections, bits: int) -> None:
        self._sections, self._bits = sections, bits
        self._decoder: Any = None
        self._rejected = 0

    def find_sets(self, wanted: Collection[str]) -> set[str]:
        missing = frozenset(wanted)
        for chunk in self._sections.read_code():
            for lead in _list_encodings():
                at = chunk.start
                while (search := _compile_search(lead, missing)) and self._rejected < _MAX_REJECTED:
                    if not (match := search[0].search(chunk.data, at)) or match.start() >= chunk.stop:
                        break
                    at = match.start() + 1
                    if self.is_instruction(chunk, match.start()):
                        missing -= {search[1][(match.lastindex or 1) - 1]}
        found = set(wanted) - missing
        # These sets extend AVX, whose own patterns are only its commonest instructions.
        return found | {"AVX"} if found & {"AVX2", "FMA", "F16C", "AVX-512"} else found

    def is_instruction(self, chunk: Chunk, at: int) -> bool:
        """Return whether an opcode starts at this offset, in what a compiler could have written."""
        is_confirmed = self._rejected < _MAX_REJECTED and self._confirm(chunk.data, at)
        self._rejected += not is_confirmed
        return is_confirmed

    def _confirm(self, data: bytes, at: int) -> bool:
        # Decoding that starts inside an instruction falls into step with the real ones within a few of them.
        start, stop = max(0, at - _BEFORE), min(len(data), at + _AFTER)
        listed = list(self._decode(data, start, stop))
        index = next(index for index, item in enumerate(listed) if item.offset + item.size > at)
        own = listed[index]
        if data[own.offset : at].strip(_PREFIXES) or not _weigh(data, own):
            return False
        # A table whose entries repeat can decode without a fault, and code has no reason to repeat an instruction.
        if data[own.offset : own.offset + own.size] * 4 in data[start:stop]:
            return False
        before = list(takewhile(bool, (_weigh(data, item) for item in reversed(listed[:index]))))
        after = list(takewhile(bool, (_weigh(data, item) for item in listed[index + 1 :])))
        behind = sum(before) + _EDGE_BITS * (start == 0 and len(before) == index)
        ahead = sum(after) + _EDGE_BITS * (stop == len(data) and index + 1 + len(after) == len(listed))
        returns = any(item.mnemonic in ("ret", "jmp") for item in listed[index + 1 : index + 1 + len(after)])
        return (returns or ahead >= _AHEAD_BITS) and behind + _RARE_BITS + ahead >= _NEEDED_BITS

    def _decode(self, data: bytes, start: int, stop: int) -> Iterator[_Instruction]:
        if self._decoder is None:
            from capstone import CS_ARCH_X86, CS_MODE_32, CS_MODE_64, Cs

            self._decoder = Cs(CS_ARCH_X86, CS_MODE_64 if self._bits == 64 else CS_MODE_32)  # type: ignore[no-untyped-call]
        while start < stop:
            for offset, size, mnemonic, operands in self._decoder.disasm_lite(data[start:stop], start):
                yield _Instruction(offset, size, mnemonic, operands)
                start = offset + size
            if start < stop:
                yield _Instruction(start, 1, "", "")
                start += 1


def _weigh(data: bytes, item: _Instruction) -> int:
    """Return how much an instruction suggests code, or 0 if it suggests data."""
    first = data[item.offset]
    if not first or not re.match(_USUAL, item.mnemonic):
        return 0
    if first in b"\xc4\xc5\x62" or (item.size > 2 and item.mnemonic.startswith(("nop", "endbr"))):
        return _RARE_BITS
    if item.mnemonic.startswith(("j", "call")) and item.operands.startswith("0x"):
        return int(item.size < 5 or data[item.offset + item.size - 1] in (0, 1, 2, 0xFD, 0xFE, 0xFF))
    return int(not re.search(_UNUSUAL_OPERAND, item.operands))
