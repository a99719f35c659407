"""Caches a large file's deflated pieces and hash by content, for every archive that contains the file.

It takes no lock: an entry appears whole or not at all, and has a checksum that covers its name. Whatever
goes wrong with it, a full disk or a read-only folder too, costs only the time to deflate the piece again.
"""

import os
import re
from contextlib import suppress
from pathlib import Path
from threading import Lock, get_ident

from provisor.support.ownership import move_path, remove_file
from provisor.support.state import fingerprint

FOLDER = "deflated"
"""Its name in Provisor's cache."""
ENTRY_NAME = r"[0-9a-f]{32}(\.\d+\.\d+\.partial)?"
"""Any other file in the folder is someone else's."""
LIMIT = 1024**3
_MIN_CHARGE = 32 * 1024  # What an entry counts for, however small it is, so that their number is bounded too.
_MAX_ENTRY = 8 * 1024**2  # No piece is as large, so a corrupt entry cannot fill the memory.
_CHECKSUM = 16


class PieceCache:
    """One archive's handle on the cache. It adds at most `limit` bytes, and `trim` shrinks the folder to that."""

    def __init__(self, folder: Path, limit: int = LIMIT) -> None:
        self._folder, self._limit = folder, limit
        self._added = 0
        self._lock = Lock()

    def get(self, key: bytes) -> bytes | None:
        path = self._folder / key.hex()
        try:
            with path.open("rb") as file:
                checksum, value = file.read(_CHECKSUM), file.read(min(os.fstat(file.fileno()).st_size, _MAX_ENTRY))
        except OSError:
            return None
        if checksum != fingerprint(key, value):
            return None
        with suppress(OSError):
            os.utime(path)
        return value

    def put(self, key: bytes, value: bytes) -> None:
        with self._lock:
            self._added += max(_CHECKSUM + len(value), _MIN_CHARGE)
            if self._added > self._limit:
                return
        partial = self._folder / f"{key.hex()}.{os.getpid()}.{get_ident()}.partial"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                file.writelines([fingerprint(key, value), value])
            move_path(partial, self._folder / key.hex())
        except OSError:
            with suppress(OSError):
                remove_file(partial)

    def trim(self) -> None:
        """Remove the least recently used entries, which in time include whatever a killed build left."""
        if not self._added:
            return
        entries = []
        with suppress(OSError), os.scandir(self._folder) as listing:
            for entry in (entry for entry in listing if re.fullmatch(ENTRY_NAME, entry.name)):
                with suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    entries.append((status.st_mtime_ns, max(status.st_size, _MIN_CHARGE), entry.name))
        remaining = self._limit
        for _, size, name in sorted(entries, reverse=True):
            remaining -= size
            if remaining < 0:
                with suppress(OSError):
                    remove_file(self._folder / name)
