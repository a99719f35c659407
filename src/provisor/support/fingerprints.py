"""Tells whether contents are the same, at several times the speed of SHA-256.

XXH3's 128 bits tell accidents apart and not forgeries, so they key what the user's own builds keep, and never
vouch for a download or a package.
"""

import hashlib
from pathlib import Path


def fingerprint(*parts: bytes | memoryview) -> bytes:
    from xxhash import xxh3_128

    digest = xxh3_128()
    for part in parts:
        digest.update(part)
    return digest.digest()


def fingerprint_of(path: Path) -> bytes:
    from xxhash import xxh3_128

    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_128).digest()
