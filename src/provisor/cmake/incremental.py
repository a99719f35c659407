"""Guards against projects that link into their own source folder, where every cell's tree writes the same file.

Ninja takes a newer output for an up-to-date one, so without this a cell would stage another cell's library.

They share one tree, which can hold only one's extension, so going through them all would compile each
extension on every run. The Python that the tree was left with is built as usual. If that gives the stage it
gave before, nothing that they share has changed, and another's stage is good unless its own inputs have.
"""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from provisor.cmake.file_api import Configured
from provisor.planning.stage import Stage
from provisor.support.events import Reporter
from provisor.support.files import read_record, walk_files, write_text
from provisor.support.fingerprints import fingerprint, fingerprint_of
from provisor.support.locks import cache_entry, locked
from provisor.support.process import capture_output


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


class StageCache:
    def __init__(self, record: Path) -> None:
        """The record is removed until `save`, so that a build that fails or is killed leaves nothing to trust."""
        self._record = record
        self._last = read_record(record)
        record.unlink(missing_ok=True)
        self._stages: dict[str, Any] = {}
        self._witness: str | None = None
        self._is_unchanged = False

    @property
    def left_with(self) -> str | None:
        witness: str | None = self._last.get("witness")
        return witness

    def take(self, name: str, recipe: str) -> Stage | None:
        """`recipe` stands for everything that the stage was asked to be."""
        entry = self._last["stages"].get(name) if self._is_unchanged else None
        if not entry or entry["recipe"] != recipe or stamps(map(Path, entry["inputs"])) != entry["inputs"]:
            return None
        if _digest(Path(entry["root"])) != entry["digest"]:
            return None
        self._stages[name] = entry
        files = {component: frozenset(map(Path, paths)) for component, paths in entry["components"].items()}
        return Stage(
            Path(entry["root"]), Path(entry["prefix"]), files, tuple(map(Path, entry["link_dirs"])), entry["tools"]
        )

    def put(self, name: str, recipe: str, stage: Stage, inputs: Iterable[Path]) -> None:
        entry = {
            "recipe": recipe,
            "digest": _digest(stage.root),
            "inputs": stamps(inputs),
            "root": str(stage.root),
            "prefix": str(stage.prefix),
            "components": {component: sorted(map(str, paths)) for component, paths in stage.by_component.items()},
            "link_dirs": list(map(str, stage.link_dirs)),
            "tools": dict(stage.tools),
        }
        if not self._stages and name == self.left_with:
            self._is_unchanged = self._last["stages"].get(name) == entry
        self._stages[name], self._witness = entry, name

    def save(self) -> None:
        write_text(self._record, json.dumps({"witness": self._witness, "stages": self._stages}))


def compiler_inputs(ninja: Path, tree: Path) -> list[Path]:
    """Every source and header outside the tree that a compiler has read."""
    lines = (capture_output(ninja, "-C", tree, "-t", "deps") or "").splitlines()
    paths = {(tree / name).resolve() for name in {line.strip() for line in lines if line.startswith(" ")}}
    return [path for path in paths if not path.is_relative_to(tree)]


def _digest(root: Path) -> str:
    return fingerprint(*(bytes(path) + fingerprint_of(path) for path in walk_files(root))).hex()
