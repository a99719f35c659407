"""Gives what lies outside a tree a steady name inside it, so that compilers' commands do not change.

Every Python then has the same paths, and Ninja compiles again only what really includes Python's headers, even in a
project that puts them on every target's path. And every machine has the same relative paths, wherever its cache is,
so that a shared compiler cache hits and search paths take the same room in a binary.
"""

import platform
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from provisor.support.files import cache_dir, empty_folder, walk_files, write_text, writing_to
from provisor.toolchains.cache import INSTALLED

FOLDER = "_provisor"


@dataclass(frozen=True)
class StablePaths:
    tree: Path
    dry_run: bool
    """Then nothing is made, and every path stays as it is."""

    def link(self, name: str, folder: Path) -> Path:
        link = self.tree / FOLDER / name
        if self.dry_run:
            return folder
        with suppress(OSError):  # Windows lets few users make links.
            if not (link.is_symlink() and link.readlink() == folder):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.unlink(missing_ok=True)
                link.symlink_to(folder, target_is_directory=True)
            return link
        return folder

    def cached(self, path: Path) -> Path:
        """An entry of the cache is named after its contents, so its name is the same on every machine."""
        parts = path.relative_to(cache_dir()).parts if path.is_relative_to(cache_dir()) else ()
        if len(parts) < 2 or parts[0] not in INSTALLED:  # PROVISOR_CACHE_DIR may hold other things.
            return path
        kind, entry, *rest = parts
        return self.link(entry, cache_dir() / kind / entry).joinpath(*rest)

    def headers(self, include: Path, identity: str) -> Path:
        """A copy and not a link, since Ninja goes by the files' times."""
        copy, record = self.tree / FOLDER / "python/include", self.tree / FOLDER / "python/include.from"
        if self.dry_run or not (include / "Python.h").is_file():
            return include
        wanted = f"{identity} {include} {(include / 'patchlevel.h').stat().st_mtime_ns}"
        if not (
            record.is_file()
            and (copy / "Python.h").is_file()
            and record.read_bytes() == wanted.encode(errors="surrogateescape")
        ):
            record.unlink(missing_ok=True)
            empty_folder(copy)
            for header in walk_files(include):
                target = copy / header.relative_to(include)
                target.parent.mkdir(parents=True, exist_ok=True)
                with writing_to(target):
                    shutil.copyfile(header, target)
            # Debian's pyconfig.h only includes the real one, from a folder that a sysroot does not have.
            for real in include.parent.glob(f"{platform.machine()}-*/{include.name}/pyconfig.h"):
                shutil.copyfile(real, copy / real.name)
            write_text(record, wanted)
        return copy
