"""Tracks what is still valid in a build tree and its stages, where Ninja alone would get it wrong."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from provisor.cmake.file_api import Configured
from provisor.planning.stage import NativeCode, Stage
from provisor.support.files import read_record, walk_files, write_text
from provisor.support.ownership import remove_file
from provisor.support.process import capture_output
from provisor.support.state import (
    StepRecord,
    changed_files,
    compare_scans,
    hash_files,
    make_key,
    scan_files,
    stamp_files,
)

_TREE_STATE = "provisor-seal.json"
_NINJA_LOG = ".ninja_log"
_GENERATED = ("build.ninja", "Makefile", "cmake_install.cmake", "CTestTestfile.cmake")


def record_tree_state(tree: Path, configured: Configured) -> None:
    files: list[Path | str] = [tree / _NINJA_LOG, *configured.inside_outputs, *_list_generated(configured.folders)]
    write_text(tree / _TREE_STATE, json.dumps(stamp_files(files, follow_symlinks=False)))


def clear_tree_state(tree: Path) -> None:
    """Remove the record while Provisor changes the tree, so that a killed build keeps what it has compiled."""
    remove_file(tree / _TREE_STATE)


def remove_modified(tree: Path) -> list[Path]:
    """Remove the files that have changed since `record_tree_state`, and return them with those that are gone."""
    stamps, log = read_record(tree / _TREE_STATE), str(tree / _NINJA_LOG)
    if stamp_files([log]).get(log) not in (stamps.pop(log, None), None):
        return []  # Someone has run Ninja here by hand, which changes files for a good reason.
    modified = changed_files(stamps, follow_symlinks=False)
    for path in modified:
        if path.is_relative_to(tree) and path.is_file():
            remove_file(path)
    return modified


def _list_generated(folders: Iterable[Path]) -> Iterator[str]:
    for folder in folders:
        yield from (str(folder / name) for name in _GENERATED)
        for parent, _, names in os.walk(folder / "CMakeFiles"):
            yield from (f"{parent}{os.sep}{name}" for name in names)


class StageCache:
    """Lets a build for several Pythons skip those whose stages are still valid.

    They share one tree, which has room for one extension, so building them all would compile each extension on
    every run. The Python that was built last is built again first. If that produces the same stage as before, nothing
    that they share has changed, and another's stage is valid unless its own inputs have changed.
    """

    def __init__(self, folder: Path) -> None:
        self._index = StepRecord(folder / "stages.json")
        last = self._index.load()
        self._last: dict[str, str] = last if isinstance(last, dict) else {}
        self._index.discard()
        self._built: dict[str, str] = {}
        self._reused: dict[str, str] = {}
        self._is_unchanged = False
        self.last_built_abi = next(reversed(self._last), None)

    def load(self, abi: str, record: StepRecord) -> Stage | None:
        if not (self._is_unchanged and isinstance(result := record.load(), list)):
            return None
        entry, scan = result
        if compare_scans(scan, scan_files(scan, scan)) or _hash_stage(entry, record) != self._last.get(abi):
            return None
        self._reused[abi] = self._last[abi]
        files = {component: frozenset(map(Path, paths)) for component, paths in entry["components"].items()}
        link_dirs = tuple(map(Path, entry["link_dirs"]))
        native = tuple(map(NativeCode.from_json, entry.get("native_code", ())))
        return Stage(Path(entry["root"]), Path(entry["prefix"]), files, link_dirs, entry["tools"], native_code=native)

    def store(
        self, abi: str, record: StepRecord, stage: Stage, inputs: Iterable[Path], *, has_changed_sources: bool
    ) -> None:
        entry = {
            "root": str(stage.root),
            "prefix": str(stage.prefix),
            "components": {component: sorted(map(str, paths)) for component, paths in stage.by_component.items()},
            "link_dirs": list(map(str, stage.link_dirs)),
            "tools": dict(stage.tools),
            "native_code": [asdict(item) for item in stage.native_code],
        }
        digest = _hash_stage(entry, record)
        if not self._built and abi == self.last_built_abi:
            self._is_unchanged = self._last[abi] == digest and not has_changed_sources
        record.save([entry, scan_files(inputs, {})])
        self._built[abi] = digest

    def save(self) -> None:
        self._index.save(self._reused | self._built)


def _hash_stage(entry: Mapping[str, Any], record: StepRecord) -> str:
    return make_key([entry, record.keys, hash_files(walk_files(Path(entry["root"])))])


def list_compiler_inputs(ninja: Path, tree: Path) -> list[Path]:
    """Return every source and header outside the tree that a compiler has read."""
    lines = (capture_output(ninja, "-C", tree, "-t", "deps") or "").splitlines()
    paths = {(tree / name).resolve() for name in {line.strip() for line in lines if line.startswith(" ")}}
    return [path for path in paths if not path.is_relative_to(tree)]
