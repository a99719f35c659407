"""Keeps the deflated pieces and the hash of a large file by their content, for every archive that holds them.

It takes no lock: an entry appears whole or not at all, and carries a checksum that covers its name. Whatever
goes wrong with it, a full disk or a read-only folder too, costs only the time to deflate the piece again.
"""

import os
from contextlib import suppress
from pathlib import Path
from threading import Lock, get_ident

from provisor.support.fingerprints import fingerprint

FOLDER = "deflated"
"""Its name in Provisor's cache."""
LIMIT = 1024**3
_LEAST = 32 * 1024  # What an entry counts for, however small it is, so that their number is bounded too.
_MOST = 8 * 1024**2  # No piece is as large, so a damaged entry cannot fill the memory.
_CHECKSUM = 16


class PieceCache:
    """One archive's use of the folder. It adds at most `limit` bytes, and `trim` brings the whole back to that."""

    def __init__(self, folder: Path, limit: int = LIMIT) -> None:
        self._folder, self._limit = folder, limit
        self._added = 0
        self._counting = Lock()

    def get(self, key: bytes) -> bytes | None:
        path = self._folder / key.hex()
        try:
            with path.open("rb") as file:
                checksum, value = file.read(_CHECKSUM), file.read(min(os.fstat(file.fileno()).st_size, _MOST))
        except OSError:
            return None
        if checksum != fingerprint(key, value):
            return None
        with suppress(OSError):
            os.utime(path)
        return value

    def put(self, key: bytes, value: bytes) -> None:
        with self._counting:
            self._added += max(_CHECKSUM + len(value), _LEAST)
            if self._added > self._limit:
                return
        partial = self._folder / f"{key.hex()}.{os.getpid()}.{get_ident()}.partial"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                file.writelines([fingerprint(key, value), value])
            partial.replace(self._folder / key.hex())
        except OSError:
            with suppress(OSError):
                partial.unlink()

    def trim(self) -> None:
        """Removes what was used longest ago, which in time includes whatever a killed build left."""
        if not self._added:
            return
        entries = []
        with suppress(OSError), os.scandir(self._folder) as listing:
            for entry in listing:
                with suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    entries.append((status.st_mtime_ns, max(status.st_size, _LEAST), entry.name))
        room = self._limit
        for _, size, name in sorted(entries, reverse=True):
            room -= size
            if room < 0:
                with suppress(OSError):
                    (self._folder / name).unlink()
