"""Decides whether the result of an earlier step is still valid.

A step names its inputs, and its result is valid while they are equal and the files that it lists are unchanged.
The hash is XXH3, which is fast and detects accidents but not forgeries, so it never verifies a download.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from pathlib import Path, PurePath
from stat import S_ISREG
from typing import Any

from packaging.version import Version
from xxhash import xxh3_128

from provisor.support.files import read_record, write_text
from provisor.support.ownership import remove_file


def fingerprint(*parts: bytes | memoryview) -> bytes:
    digest = xxh3_128()
    for part in parts:
        digest.update(part)
    return digest.digest()


def fingerprint_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_128).digest()


class StepRecord:
    """The JSON file in which a step leaves its result for the next run."""

    def __init__(self, path: Path, **inputs: object) -> None:
        self.path = path
        self.keys = {name: make_key(value) for name, value in inputs.items()}
        self._last = read_record(path)

    def changed_inputs(self) -> set[str]:
        """Return the names of the inputs that differ from the recorded ones. "files" means those given to `save`."""
        keys, files = self._last.get("keys"), self._last.get("files")
        if not isinstance(keys, dict) or not isinstance(files, dict) or "result" not in self._last:
            return {*self.keys, "files"}
        changed = {name for name, key in self.keys.items() if keys.get(name) != key}
        return changed | {"files"} if changed_files(files) else changed

    def load(self) -> Any:
        """Return the recorded result if it is still valid, or else None."""
        return None if self.changed_inputs() else self._last["result"]

    def discard(self) -> None:
        """Remove the record before redoing the step, so that a run that is killed leaves nothing to trust."""
        remove_file(self.path)

    def save(self, result: object = True, files: Iterable[Path] = ()) -> None:
        write_text(self.path, json.dumps({"keys": self.keys, "files": stamp_files(files), "result": result}))


def make_key(value: object) -> str:
    """Hash a value's JSON form. Raise TypeError for a type that has none, so that no key depends on an address."""
    return fingerprint(json.dumps(value, default=_to_json).encode()).hex()


def _to_json(value: object) -> object:
    if is_dataclass(value):
        return {item.name: getattr(value, item.name) for item in fields(value) if item.compare}
    if isinstance(value, PurePath | Version):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    if isinstance(value, bytes):
        return value.hex()
    raise TypeError(f"{type(value).__name__} cannot be part of a key")


def stamp_files(files: Iterable[Path | str], *, follow_symlinks: bool = True) -> dict[str, list[int]]:
    """Return the modification time and the size of each file that exists."""
    stamps = {}
    for file in map(str, files):
        with suppress(OSError, ValueError):
            status = os.stat(file, follow_symlinks=follow_symlinks)  # noqa: PTH116 - pathlib is slow for a large tree.
            stamps[file] = [status.st_mtime_ns, status.st_size]
    return stamps


def changed_files(stamps: Mapping[str, object], *, follow_symlinks: bool = True) -> list[Path]:
    """Return the files that have changed or gone since `stamp_files` saw them."""
    now = stamp_files(stamps, follow_symlinks=follow_symlinks)
    return [Path(file) for file, stamp in stamps.items() if now.get(file) != stamp]


def hash_files(files: Iterable[Path]) -> dict[str, str]:
    """Return a hash of each file's contents."""
    return {str(path): fingerprint_of(path).hex() for path in files}


Scan = dict[str, list[Any]]
"""For each file that exists: its hash, its modification time, and what else changes whenever it is written."""


def scan_files(files: Iterable[Path | str], known: Mapping[str, list[Any]]) -> Scan:
    """Hash the files, reusing the hash in `known` of each that has not been written since.

    A modification time can be set to anything, so the inode and its change time are compared too. Windows has no
    such time, and there every file is read.
    """
    scan: Scan = {}
    for file in map(str, files):
        try:
            status = os.stat(file)  # noqa: PTH116 - pathlib is slow for a large tree.
            stamp = [status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino]
            if os.name != "nt" and (last := known.get(file)) and last[1:] == stamp:
                scan[file] = last
            else:
                scan[file] = [fingerprint_of(Path(file)).hex() if S_ISREG(status.st_mode) else "", *stamp]
        except (OSError, ValueError):
            continue
    return scan


def compare_scans(old: Mapping[str, list[Any]], new: Mapping[str, list[Any]]) -> set[str]:
    """Return the files that have other contents, or that exist in only one of the scans."""
    return {file for file in old.keys() | new.keys() if old.get(file, [None])[0] != new.get(file, [None])[0]}
