"""Finds SVE in 64-bit Arm code. Instructions are aligned words, so masks from the Arm ARM's encoding index suffice."""

import re

from provisor.formats.sections import Chunk, Sections

# PTRUE and the WHILE family, by their last byte: SVE code must set a predicate before it can use one.
_SETS_PREDICATE = (
    rb"\x25(?:(?<=[\xe0-\xe3][\x18\x58\x98\xd8].)|(?<=[\x00-\x1f][\x20-\x3f\x60-\x7f\xa0-\xbf\xe0-\xff].))"
)
_RETURNS = (b"\xc0\x03\x5f\xd6", b"\xff\x0b\x5f\xd6", b"\xff\x0f\x5f\xd6")  # RET, RETAA and RETAB
_SVE_GROUP, _UNALLOCATED_GROUPS = 2, {0, 1, 3}  # Bits 25 to 28.
_MAX_CANDIDATES = 5000


def has_sve(sections: Sections) -> bool:
    candidates = (
        (chunk, match.start() - 3)
        for chunk in sections.read_code()
        for match in re.compile(_SETS_PREDICATE, re.S).finditer(chunk.data, chunk.start, chunk.stop)
        if match.start() % 4 == 3
    )
    return any(_is_in_function(*candidate) for candidate, _ in zip(candidates, range(_MAX_CANDIDATES), strict=False))


def _is_in_function(chunk: Chunk, at: int) -> bool:
    """Return whether valid instructions, with more SVE among them, lead from this offset to a return."""
    seen = 0
    for offset in range(at + 4, len(chunk.data) - 3, 4):
        group = chunk.data[offset + 3] >> 1 & 15
        if group in _UNALLOCATED_GROUPS:
            return False
        if chunk.data.startswith(_RETURNS, offset):
            return seen > 0
        seen += group == _SVE_GROUP
    return False
