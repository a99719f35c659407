"""Checks a Mach-O file's pages against its code signature. Layouts and names are those of XNU's cs_blobs.h.

Who signed it is not checked: macOS accepts an ad hoc signature, which has only these hashes.
"""

import hashlib
from collections.abc import Iterator
from copy import copy
from struct import Struct

from provisor.formats.archive import CHUNK, FormatError
from provisor.formats.region import Region

LC_CODE_SIGNATURE = 0x1D
_SUPER_BLOB, _BLOB_INDEX = Struct(">I4xI"), Struct(">2I")
_CODE_DIRECTORY, _CODE_LIMIT_64 = Struct(">I4xI4xI8x2I2BxB"), Struct(">56xQ")
_CSMAGIC_EMBEDDED_SIGNATURE, _CSMAGIC_CODEDIRECTORY = 0xFADE0CC0, 0xFADE0C02
_CS_SUPPORTSCODELIMIT64 = 0x20300
_DIRECTORY_SLOTS = (0, *range(0x1000, 0x1005))
_MAX_BLOBS = 64
# By hash type: the algorithm and the bytes of it that are stored. The kernel prefers the later ones.
_HASHES = {1: ("sha1", 20), 3: ("sha256", 20), 2: ("sha256", 32), 4: ("sha384", 48)}
_PAGE_SHIFTS = range(12, 17)


def check_signature(file: Region, command: Region | None, order: str) -> str | None:
    """Return what is wrong with the signature, as the rest of a sentence about the file."""
    if command is None:
        return "has no code signature"
    try:
        offset, size = command.unpack(Struct(f"{order}8x2I"))
        wrong, count = _count_wrong_pages(file, _find_directory(file.part(offset, size, "a code signature")))
    except FormatError:
        return "has a corrupt code signature"
    return f"was changed after it was signed: {wrong} of its {count} page hashes are wrong" if wrong else None


def _find_directory(signature: Region) -> Region:
    magic, count = signature.unpack(_SUPER_BLOB)
    index = signature.part(_SUPER_BLOB.size, count * _BLOB_INDEX.size, "an index").records(_BLOB_INDEX, _MAX_BLOBS)
    by_type = {}
    for directory in (signature.rest(offset, "a code directory") for slot, offset in index if slot in _DIRECTORY_SLOTS):
        fields = directory.unpack(_CODE_DIRECTORY)
        if fields[0] == _CSMAGIC_CODEDIRECTORY:
            by_type[fields[6]] = directory
    best = next((by_type[type] for type in reversed(_HASHES) if type in by_type), None)
    if magic != _CSMAGIC_EMBEDDED_SIGNATURE or best is None:
        raise FormatError("has no code directory")
    return best


def _count_wrong_pages(file: Region, directory: Region) -> tuple[int, int]:
    _, version, hashes_at, count, limit, size, type, shift = directory.unpack(_CODE_DIRECTORY)
    if version >= _CS_SUPPORTSCODELIMIT64:
        limit = directory.unpack(_CODE_LIMIT_64)[0] or limit
    (algorithm, stored), page = _HASHES[type], 1 << shift
    if size != stored or shift not in _PAGE_SHIFTS or count != (limit + page - 1) // page:
        raise FormatError("has a code directory that contradicts itself")
    hashes, create = directory.part(hashes_at, count * size, "page hashes"), getattr(hashlib, algorithm)
    # A file that was stripped afterwards no longer has its last pages.
    present = min(limit, file.size)
    wrong = count - (present + page - 1) // page
    for number, chunk in enumerate(_read_chunks(file.part(0, present, "signed pages"))):
        actual = [create(chunk[at : at + page]).digest()[:size] for at in range(0, len(chunk), page)]
        expected = hashes.read(number * (CHUNK // page) * size, len(actual) * size)
        if b"".join(actual) != expected:
            wrong += sum(not expected.startswith(digest, at * size) for at, digest in enumerate(actual))
    return wrong, count


def _read_chunks(pages: Region) -> Iterator[memoryview]:
    """One pass over the file is bounded by its size, so it is not charged to the budget that bounds the tables."""
    for at in range(0, pages.size, CHUNK):
        yield memoryview(copy(pages.source).read(pages.start + at, min(CHUNK, pages.size - at)))
