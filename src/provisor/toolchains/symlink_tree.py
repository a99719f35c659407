"""Makes an SDK that came as a wheel look like an installed one, without changing the wheel's files.

Wheels cannot hold links, so they lack the `libfoo.so` that linkers look for and the `lib64` that GPU compilers do.
"""

import re
import shutil
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from provisor.support.files import cache_dir
from provisor.support.locks import cache_entry, fill_once
from provisor.support.process import Runner


def needs_symlink_prefix(library_dir: Path) -> bool:
    return any(not (library_dir / name).exists() for name in _link_names(library_dir.glob("lib*.so.*")))


def create_symlink_prefix(root: Path, library_dir: Path, runner: Runner, copied: Collection[str] = ()) -> Path:
    """A folder of links in the cache that mirrors `root`, with `library_dir` as its `lib` and `lib64`."""
    # Its name gets into compilers' commands, so it must not depend on where the cache is.
    place = root.relative_to(cache_dir()) if root.is_relative_to(cache_dir()) else root
    entry = cache_entry("views", str(place), *sorted(path.name for path in library_dir.iterdir()))
    view = entry / "root"

    def link_all() -> None:
        link_libraries(list(library_dir.iterdir()), view / "lib")
        (view / "lib64").symlink_to("lib")
        if (root / "bin").is_dir():
            mirror_programs(root / "bin", view / "bin", copied)
        for path in root.iterdir():
            if path.is_dir() and not (view / path.name).exists():
                (view / path.name).symlink_to(path)

    if not runner.dry_run:
        fill_once(entry, link_all, runner.reporter, f"links to {root.name}")
    return view


def link_libraries(files: Sequence[Path], folder: Path) -> None:
    folder.mkdir(parents=True)
    for name, path in (_link_names(files) | {path.name: path for path in files}).items():
        (folder / name).symlink_to(path if name == path.name else path.name)


def mirror_programs(folder: Path, mirror: Path, copied: Collection[str]) -> None:
    """Link to each executable, except the `copied` ones, which find their toolkit from their own real path."""
    mirror.mkdir()
    for path in folder.iterdir():
        if path.name in copied:
            shutil.copy2(path, mirror / path.name)
        else:
            (mirror / path.name).symlink_to(path)


def _link_names(files: Iterable[Path]) -> dict[str, Path]:
    paths = sorted(files, reverse=True)
    return {match[1]: path for path in paths if (match := re.fullmatch(r"(lib.+\.so)(\.\d+)+", path.name))}
