"""Locks between Provisor processes, and cache entries that are made once under them."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from provisor.support.events import Reporter
from provisor.support.files import cache_dir, display, empty_folder, write_text

_COMPLETE = ".complete"


@contextmanager
def locked(path: Path, reporter: Reporter) -> Iterator[None]:
    """Holds `path` against other Provisor processes, waiting for them if need be."""
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{path}.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        reporter.note(f"Waiting for another build that is using {display(path)}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def cache_entry(kind: str, *key: str) -> Path:
    """The folder in the cache for whatever `key` describes. It may not exist yet."""
    return cache_dir() / kind / hashlib.sha256("\0".join(key).encode()).hexdigest()[:16]


def is_complete(entry: Path) -> bool:
    return (entry / _COMPLETE).is_file()


def label_of(entry: Path) -> tuple[str, int] | None:
    """What a complete entry holds, and when it was last used."""
    mark = entry / _COMPLETE
    return (mark.read_text(encoding="utf-8"), int(mark.stat().st_mtime)) if is_complete(entry) else None


def fill_once(entry: Path, fill: Callable[[], None], reporter: Reporter, label: str = "") -> None:
    """Runs `fill` on an empty folder unless an earlier run finished. One that was killed is redone."""
    if is_complete(entry):
        with suppress(OSError):  # The cache may be read-only.
            (entry / _COMPLETE).touch()
        return
    with locked(entry, reporter):
        if not is_complete(entry):
            empty_folder(entry)
            fill()
            write_text(entry / _COMPLETE, label)
