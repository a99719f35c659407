"""Notices what has happened to a tree's files between builds.

Ninja and make trust any file that is newer than its inputs, a linker takes an empty object, and an empty install
script installs nothing. So a damaged tree could give a wrong package without an error.
"""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from provisor.driver.file_api import Configured
from provisor.support.files import read_record, write_text

_RECORD = "provisor-seal.json"
_NINJA_LOG = ".ninja_log"
_GENERATED = ("build.ninja", "Makefile", "cmake_install.cmake", "CTestTestfile.cmake")


def seal(tree: Path, configured: Configured) -> None:
    files = [str(tree / _NINJA_LOG), *map(str, configured.inside_outputs), *_generated(configured.folders)]
    write_text(tree / _RECORD, json.dumps({file: stamp for file in files if (stamp := _stamp(file))}))


def unseal(tree: Path) -> None:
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
