"""Binaries that a project builds and then installs as plain files, which `cmake --install --strip` passes over."""

import filecmp
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path

from provisor.driver.tree import Tree
from provisor.planning.stage import Stage
from provisor.support.process import Command

Copies = Mapping[Path, tuple[Path, ...]]
"""For each such file of a stage, the binary in the tree and the files that were made with it."""


def find_copies(tree: Tree, stage: Stage) -> Copies:
    """By content, since they are often renamed. A prebuilt library is not the project's to strip, and matches none."""
    built = [files for files in (tree.configured.binaries if tree.configured else ()) if files[0].is_file()]
    sizes = {files[0].stat().st_size for files in built}
    return {
        path: files
        for path in sorted(set().union(*stage.by_component.values()))
        if stat.S_ISREG((status := path.lstat()).st_mode) and status.st_size in sizes
        for files in built
        if filecmp.cmp(path, files[0], shallow=False)
    }


def strip_copies(tree: Tree, paths: Iterable[Path], system: str) -> None:
    program = tree.configured.cache.get("CMAKE_STRIP", "") if tree.configured else ""
    if program and not program.endswith("NOTFOUND"):
        for path in paths:
            tree.run("Stripping", Command([program, *(["-x"] if system == "macos" else []), path], tree.env))
