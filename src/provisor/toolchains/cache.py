"""Lists and prunes the cache, and keeps it from being pruned under a running build."""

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
# PROVISOR_CACHE_DIR may hold other things, so only these folders are Provisor's.
INSTALLED = ("toolchains", "environments", "wheels", "views")
_WHOLE = {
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
    is_litter: bool
    """No build needs it: a download that has been installed, or what a killed build left."""


def _measure(folder: Path) -> tuple[int, int]:
    files = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                status = Path(parent, name).lstat()
                files[status.st_ino] = status
    return sum(item.st_size for item in files.values()), int(max((item.st_mtime for item in files.values()), default=0))


def entries() -> list[CacheEntry]:
    found = []
    for folder in (path for kind in INSTALLED for path in sorted(cache_dir().glob(f"{kind}/*")) if path.is_dir()):
        size, changed = _measure(folder)
        label = label_of(folder)
        what, used = label or ("unfinished", changed)
        found.append(CacheEntry(what or folder.parent.name, folder, size, used, label is None))
    for name, what in _WHOLE.items():
        if (cache_dir() / name).is_dir():
            found.append(
                CacheEntry(what, cache_dir() / name, *_measure(cache_dir() / name), name in ("downloads", "trials"))
            )
    return sorted(found, key=lambda entry: (-entry.size, entry.path))


@contextmanager
def in_use() -> Iterator[None]:
    """Marks the cache as used by this process. The system drops the mark when the process ends, however it does."""
    from filelock import FileLock

    mark = cache_dir() / "users" / uuid4().hex
    with ExitStack() as held:
        with suppress(OSError), locked(cache_dir() / "pruning", Reporter()):  # A read-only cache is never pruned.
            mark.parent.mkdir(exist_ok=True)
            held.callback(mark.unlink, missing_ok=True)
            held.enter_context(FileLock(mark))
        yield


def prune(days: float, reporter: Reporter) -> list[CacheEntry]:
    """Removes litter, and what has not been used for `days`. Returns what it removed."""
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
        old = [entry for entry in entries() if entry.is_litter or entry.used <= time.time() - days * _DAY]
        for entry in old:
            # Out of reach first, so that a kill leaves nothing that looks whole.
            doomed = cache_dir() / "trials" / uuid4().hex
            if entry.path != doomed.parent:
                doomed.parent.mkdir(exist_ok=True)
                entry.path.rename(doomed)
                Path(f"{entry.path}.lock").unlink(missing_ok=True)
        if old:
            shutil.rmtree(cache_dir() / "trials")
        return old
