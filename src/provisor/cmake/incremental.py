"""Guards against projects that link into their own source folder, where every cell's tree writes the same file.

Ninja takes a newer output for an up-to-date one, so without this a cell would stage another cell's library.
"""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from provisor.cmake.file_api import Configured
from provisor.support.events import Reporter
from provisor.support.files import read_record, write_text
from provisor.support.locks import cache_entry, locked


@contextmanager
def lock_in_source_outputs(outputs: Sequence[Path], source: Path, record: Path, reporter: Reporter) -> Iterator[None]:
    """Keeps other builds off `outputs`, and removes any that another tree has linked since this one did."""
    if not outputs:
        yield
        return
    with locked(cache_entry("sources", str(source)), reporter):
        known = read_record(record)
        for path, stamp in stamps(outputs).items():
            if path in known and known[path] != stamp:
                Path(path).unlink()
        try:
            yield
        finally:
            write_text(record, json.dumps(known | stamps(outputs)))


def stamps(files: Iterable[Path]) -> dict[str, list[int]]:
    """What changes when one of the files does."""
    return {str(path): [path.stat().st_mtime_ns, path.stat().st_size] for path in files if path.is_file()}


_RECORD = "provisor-seal.json"
_NINJA_LOG = ".ninja_log"
_GENERATED = ("build.ninja", "Makefile", "cmake_install.cmake", "CTestTestfile.cmake")


def record_tree_state(tree: Path, configured: Configured) -> None:
    files = [str(tree / _NINJA_LOG), *map(str, configured.inside_outputs), *_generated(configured.folders)]
    write_text(tree / _RECORD, json.dumps({file: stamp for file in files if (stamp := _stamp(file))}))


def clear_tree_state(tree: Path) -> None:
    """For the time that Provisor itself changes the tree, so that a killed build keeps what it has compiled."""
    (tree / _RECORD).unlink(missing_ok=True)


def remove_damaged(tree: Path) -> list[Path]:
    """Removes the files that have changed since the tree was sealed, and returns them with those that are gone."""
    sealed, log = read_record(tree / _RECORD), str(tree / _NINJA_LOG)
    if _stamp(log) not in (sealed.pop(log, None), None):
        return []  # Someone has run Ninja here by hand, which changes files for a good reason.
    damaged = [Path(file) for file, stamp in sealed.items() if _stamp(file) != stamp]
    for path in damaged:
        if path.is_relative_to(tree) and path.is_file():
            path.unlink()
    return damaged


def _generated(folders: Iterable[Path]) -> Iterator[str]:
    for folder in folders:
        yield from (str(folder / name) for name in _GENERATED)
        for parent, _, names in os.walk(folder / "CMakeFiles"):
            yield from (f"{parent}{os.sep}{name}" for name in names)


def _stamp(file: str) -> list[int] | None:
    with suppress(OSError, ValueError):
        status = os.lstat(file)
        return [status.st_mtime_ns, status.st_size]
    return None
