"""Lets a build for several Pythons skip those whose stages are still good.

They share one tree, which can hold only one's extension, so going through them all would compile each
extension on every run. The Python that the tree was left with is built as usual. If that gives the stage it
gave before, nothing that they share has changed, and another's stage is good unless its own inputs have.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from provisor.cmake.incremental import stamps
from provisor.planning.stage import Stage
from provisor.support.files import read_record, walk_files, write_text
from provisor.support.fingerprints import fingerprint, fingerprint_of
from provisor.support.process import capture_output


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
