"""Locks between Provisor processes, and cache entries that are made once under them."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from provisor.support.events import Reporter
from provisor.support.files import cache_dir, display, read_record, write_text
from provisor.support.ownership import ForeignPathError, empty_folder, is_replaceable, remove_file

_COMPLETE = ".complete"
_SIZES = ".sizes"


def is_lock_file(path: Path) -> bool:
    """Return whether a file can be a lock, which is missing, is empty or starts with its holder's process id."""
    try:
        return is_replaceable(path, lambda data: data.partition(b"\n")[0].strip().isdigit(), limit=32)
    except PermissionError:  # Windows lets nobody read a lock that is held.
        return True


@contextmanager
def locked(path: Path, reporter: Reporter) -> Iterator[None]:
    """Lock `path` against other Provisor processes, waiting for them if necessary."""
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    if not is_lock_file(file := Path(f"{path}.lock")):  # Locking may empty it, and unlocking remove it.
        raise ForeignPathError(file)
    lock = FileLock(file)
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
    """Return the cache folder for `key`. It may not exist yet."""
    return cache_dir() / kind / hashlib.sha256("\0".join(key).encode(errors="surrogatepass")).hexdigest()[:16]


def is_complete(entry: Path) -> bool:
    return (entry / _COMPLETE).is_file()


def label_of(entry: Path) -> tuple[str, int] | None:
    """Return a complete entry's label, and the time of its last use."""
    mark = entry / _COMPLETE
    if not is_complete(entry):
        return None
    return mark.read_text(encoding="utf-8", errors="replace"), int(mark.stat().st_mtime)


def fill_once(
    entry: Path,
    fill: Callable[[], None],
    reporter: Reporter,
    label: str = "",
    refill: Callable[[], None] | None = None,
) -> None:
    """Run `fill` on an empty folder, unless an earlier run finished and its files are intact.

    `refill` is run instead if a file was overwritten, which also corrupts any cache that the file is linked from.
    """
    if is_complete(entry) and not _find_corrupt(entry):
        with suppress(OSError):  # The cache may be read-only.
            (entry / _COMPLETE).touch()
        return
    with locked(entry, reporter):
        if is_complete(entry):
            if not (corrupt := _find_corrupt(entry)):
                return
            reporter.warn(f"{display(corrupt[0])} is damaged or gone, so {label or 'its folder'} is installed again.")
            if refill and any(path.exists() for path in corrupt):
                fill = refill
            remove_file(entry / _COMPLETE)
        empty_folder(entry)
        fill()
        write_text(entry / _SIZES, json.dumps({"files": _measure_files(entry)}))
        write_text(entry / _COMPLETE, label)


def _measure_files(entry: Path) -> dict[str, int]:
    """Return each file's size. Times do not survive a CI cache, hashes are slow, and Python rewrites bytecode."""
    files = (Path(folder, name) for folder, _, names in os.walk(entry) for name in names if not name.endswith(".pyc"))
    return {path.relative_to(entry).as_posix(): path.lstat().st_size for path in files}


def _find_corrupt(entry: Path) -> list[Path]:
    """Return the files that are gone or have another size. An entry with no record of sizes is trusted."""
    sizes = read_record(entry / _SIZES).get("files")
    if not isinstance(sizes, dict):
        return [entry / _SIZES] if (entry / _SIZES).exists() else []
    corrupt, prefix = [], f"{entry}/"
    for name, size in sizes.items():
        try:
            is_intact = os.lstat(prefix + name).st_size == size
        except (OSError, ValueError):
            is_intact = False
        if not is_intact:
            corrupt.append(entry / name)
    return corrupt
