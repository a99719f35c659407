"""List and prune the cache, and keep it from being pruned during a build."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from provisor.formats import piece_cache
from provisor.support.errors import WorkError
from provisor.support.events import Reporter
from provisor.support.files import cache_dir
from provisor.support.locks import label_of, locked

OBJECTS = "objects"
# PROVISOR_CACHE_DIR may contain other things, so only these folders are Provisor's.
INSTALLED = ("toolchains", "environments", "wheels", "views")
_WHOLE_FOLDERS = {
    OBJECTS: "compiled objects",
    "builds": "trees of editable installs",
    piece_cache.FOLDER: "deflated parts of libraries",
    "downloads": "downloaded archives",
    "repodata": "conda-forge's index",
    "solutions": "versions chosen without a lock",
    "trials": "what --install left",
}
_DAY = 24 * 60 * 60


@dataclass(frozen=True)
class CacheEntry:
    what: str
    path: Path
    size: int
    used: int
    """Seconds since 1970."""
    is_disposable: bool
    """No build needs it: a download that has been installed, or what a killed build left."""


def _measure(folder: Path) -> tuple[int, int]:
    files = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                status = Path(parent, name).lstat()
                files[status.st_ino] = status
    return sum(item.st_size for item in files.values()), int(max((item.st_mtime for item in files.values()), default=0))


def list_entries() -> list[CacheEntry]:
    found = []
    for folder in (path for kind in INSTALLED for path in sorted(cache_dir().glob(f"{kind}/*")) if path.is_dir()):
        size, changed = _measure(folder)
        label = label_of(folder)
        what, used = label or ("unfinished", changed)
        found.append(CacheEntry(what or folder.parent.name, folder, size, used, label is None))
    for name, what in _WHOLE_FOLDERS.items():
        if (folder := cache_dir() / name).is_dir():
            found.append(CacheEntry(what, folder, *_measure(folder), name in ("downloads", "trials")))
    return sorted(found, key=lambda entry: (-entry.size, entry.path))


@contextmanager
def in_use() -> Iterator[None]:
    """Mark the cache as in use by this process. The system releases the mark however the process ends."""
    from filelock import FileLock

    mark = cache_dir() / "users" / uuid4().hex
    with ExitStack() as stack:
        with suppress(OSError), locked(cache_dir() / "pruning", Reporter()):  # A read-only cache is never pruned.
            mark.parent.mkdir(exist_ok=True)
            stack.callback(mark.unlink, missing_ok=True)
            stack.enter_context(FileLock(mark))
        yield


def prune(days: float, reporter: Reporter) -> list[CacheEntry]:
    """Remove disposable entries and those not used for `days`, and return them."""
    from filelock import FileLock, Timeout

    with locked(cache_dir() / "pruning", reporter):
        for mark in cache_dir().glob("users/*"):
            try:
                with FileLock(mark, timeout=0):
                    pass
            except Timeout:
                raise WorkError(
                    "a build is using the cache, so nothing was removed. Prune when it has ended."
                ) from None
            mark.unlink(missing_ok=True)
        old = [entry for entry in list_entries() if entry.is_disposable or entry.used <= time.time() - days * _DAY]
        trash = cache_dir() / "trials"
        for entry in old:
            # Moved away first, so that a kill leaves no partial entry that looks complete.
            if entry.path != trash:
                trash.mkdir(exist_ok=True)
                entry.path.rename(trash / uuid4().hex)
                Path(f"{entry.path}.lock").unlink(missing_ok=True)
        if old:
            shutil.rmtree(trash)
        return old
