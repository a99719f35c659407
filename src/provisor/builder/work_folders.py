"""Claims the work folders in a build folder, which may contain other things, and shares their compile commands."""

import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from provisor.cmake.options import CONFIGS
from provisor.planning.artifacts import kind_of
from provisor.support.events import Reporter
from provisor.support.files import replacing, write_text
from provisor.support.locks import locked
from provisor.support.ownership import claim_folder, is_replaceable

_COMPILE_COMMANDS = "compile_commands.json"


def claim_work_folders(build_dir: Path, works: Sequence[Path], stack: ExitStack, reporter: Reporter) -> None:
    """Claim the folders, and lock them in sorted order so that two builds cannot deadlock."""
    if not build_dir.exists():
        write_text(build_dir / ".gitignore", "*\n")
    for work in sorted(set(works)):
        claim_folder(work, _is_unmarked_work_folder, "Move it away, or name another folder with --build-dir.")
        stack.enter_context(locked(work, reporter))


def _is_unmarked_work_folder(work: Path) -> bool:
    """Recognize an earlier release's work folder by its tree or, if it has none, by its log and its packages."""
    if (work / "tree/provisor-owner.json").is_file():
        return True
    packed = work / "pack"
    return (
        (work / "build.log").is_file()
        and packed.is_dir()
        and all(kind_of(path) or path.suffix == ".partial" for path in packed.iterdir())
    )


def copy_compile_commands(tree: Path, build_dir: Path) -> None:
    """Copy the compilation database to the top of the build folder, where editors look. Windows may forbid a link."""
    target = build_dir / _COMPILE_COMMANDS
    # The folder is also a tree that the user configured, and the file there is that tree's.
    if (build_dir / "CMakeCache.txt").exists() or target.is_symlink():
        return
    with suppress(OSError):
        commands = (tree / _COMPILE_COMMANDS).read_bytes()
        # An editor reads the project again whenever the file is touched.
        if is_replaceable(target, lambda data: data != commands and _is_from_a_work_folder(data)):
            with replacing(target) as partial:
                partial.write_bytes(commands)


def _is_from_a_work_folder(commands: bytes) -> bool:
    return bool(re.search(rb'"directory": "[^\n]*/(%s)/tree["/]' % "|".join(CONFIGS).encode(), commands))
