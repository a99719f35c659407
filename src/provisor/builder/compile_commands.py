"""Puts a tree's compilation database at the top of the build folder, where clangd and most editors look."""

from contextlib import suppress
from pathlib import Path

from provisor.support.files import replacing

_NAME = "compile_commands.json"


def offer_compile_commands(tree: Path, build_dir: Path) -> None:
    """A copy, since Windows may forbid a link. A build does not fail for want of it."""
    target = build_dir / _NAME
    # The folder is also a tree that the user configured, and the file there is that tree's.
    if (build_dir / "CMakeCache.txt").exists():
        return
    with suppress(OSError):
        commands = (tree / _NAME).read_bytes()
        # An editor reads the project again whenever the file is touched.
        if not target.exists() or target.read_bytes() != commands:
            with replacing(target) as partial:
                partial.write_bytes(commands)
