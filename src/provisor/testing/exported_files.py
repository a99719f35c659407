"""The files of a build tree that test suites take with them."""

import shutil
import tarfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from provisor.formats import unpacking
from provisor.formats.archive import FormatError
from provisor.manifest.values import origin
from provisor.support.errors import UsageError, WorkError
from provisor.support.files import display, replacing, walk_files
from provisor.support.globs import matcher

# An archive, since the CI systems' artifacts lose the mode that makes a program run.
_ARCHIVE = "files.tar"


def _chosen(tree: Path, patterns: Sequence[str], suite: str) -> dict[str, Path]:
    if not tree.is_dir():
        raise UsageError(f'suite "{suite}" needs files from {display(tree)}. Build the cell first, or give --files.')
    present = {path.relative_to(tree).as_posix(): path for path in walk_files(tree)}
    chosen = list(filter(matcher(patterns), present))
    if not chosen:
        raise WorkError(
            f'the files of suite "{suite}" match nothing in {display(tree)}. Correct the patterns, or build them.',
            origin(patterns[0]),
        )
    return {name: present[name] for name in chosen}


def export_files(tree: Path, wanted: Iterable[tuple[str, Sequence[str]]], folder: Path) -> Path:
    """Packs what each suite's patterns match."""
    members = {name: path for suite, patterns in wanted for name, path in _chosen(tree, patterns, suite).items()}
    with replacing(folder / _ARCHIVE) as partial, tarfile.open(partial, "w", dereference=True) as archive:
        for name, path in members.items():
            archive.add(path, name)
    return folder / _ARCHIVE


def copy_files(tree: Path, patterns: Sequence[str], suite: str, into: Path) -> None:
    for name, path in _chosen(tree, patterns, suite).items():
        (into / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, into / name)


def import_files(folder: Path, into: Path) -> None:
    if not (folder / _ARCHIVE).is_file():
        raise UsageError(f"there is no {display(folder / _ARCHIVE)}. Give --files the folder that --export wrote.")
    unpack(folder / _ARCHIVE, into)


def unpack(archive: Path, into: Path) -> None:
    """A .zip or a tar file. No member lands outside `into`."""
    try:
        unpacking.unpack(archive, into)
    except FormatError as error:
        raise WorkError(f"cannot unpack {display(archive)}: {error}. Build it again.") from None
