"""Hashes contents with XXH3, which is several times as fast as SHA-256.

Its 128 bits detect accidents and not forgeries, so it keys local build results and never verifies a download.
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
