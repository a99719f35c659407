"""Copies the debug information of what was built into the stage, whose own binaries are stripped."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from provisor.cmake.tree import Tree
from provisor.planning.stage import SYMBOLS, Stage
from provisor.support.errors import PrerequisiteError
from provisor.support.files import sha256_of
from provisor.support.process import Command, capture_output


def keep_symbols(tree: Tree, stage: Stage, system: str, copied: Iterable[tuple[Path, ...]] = ()) -> None:
    """An ELF file's go under its build id, where gdb and debuginfod look. Others go under its name and hash."""
    if tree.configured is None:
        return
    cache, folder = tree.configured.cache, stage.root / SYMBOLS
    for files in dict.fromkeys([*tree.configured.installed_binaries, *copied]):
        binary = files[0]
        if not binary.is_file():
            continue  # Not among the targets that were built.
        notes = capture_output(cache.get("CMAKE_READELF", "readelf"), "--notes", binary) if system == "linux" else None
        if match := re.search(r"Build ID: (\w\w)(\w+)", notes or ""):
            target = folder / ".build-id" / match[1] / match[2]
        else:
            target = folder / binary.name / sha256_of(binary)[:16] / binary.name
        target.parent.mkdir(parents=True, exist_ok=True)
        if database := next((path for path in files if path.suffix == ".pdb" and path.is_file()), None):
            shutil.copyfile(database, target.with_name(database.name))
        else:
            tree.run("Keeping debug symbols", _extraction(binary, target, system, cache.get("CMAKE_OBJCOPY", "")))


def _extraction(binary: Path, target: Path, system: str, objcopy: str) -> Command:
    if system == "macos":
        return Command(["dsymutil", binary, "-o", f"{target}.dSYM"])
    if not objcopy or objcopy.endswith("NOTFOUND"):
        raise PrerequisiteError("`symbols` needs objcopy, which CMake did not find. Install binutils.")
    return Command([objcopy, "--only-keep-debug", binary, f"{target}.debug"])
