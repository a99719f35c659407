"""The paths that a change touches, from the command line or from git."""

import os
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from pathlib import Path

from provisor.manifest.loader import LOCK_FILE
from provisor.manifest.model import Manifest
from provisor.planning.model import Cell
from provisor.support.errors import PrerequisiteError, UsageError
from provisor.support.files import display, matcher
from provisor.support.process import capture_output

_OUTSIDE = "../"


def affected(
    cells: Sequence[Cell], changed: Iterable[str], ignore: Sequence[str], vital: Collection[str] = ()
) -> tuple[Cell, ...]:
    """The cells that have a provider which owns a changed path, or all of them for a path that none owns.

    Paths start at the project's folder. Those in `vital`, such as the manifest's, affect every cell whatever
    the patterns say.
    """
    paths = sorted(set(changed))
    is_ignored = matcher(ignore)
    heeded = frozenset(path for path in paths if not is_ignored(path))

    @cache
    def owned(patterns: tuple[str, ...]) -> frozenset[str]:
        # A pattern such as cuda/ matches at any depth, but says nothing about the rest of the repository.
        inside = matcher(patterns)
        outside = matcher([pattern for pattern in patterns if pattern.lstrip("!").startswith(_OUTSIDE)])
        return frozenset(path for path in paths if (outside if path.startswith(_OUTSIDE) else inside)(path))

    def is_affected(cell: Cell) -> bool:
        # A cell's providers include all that they require.
        if any(owned(provider.paths) for provider in cell.providers.values()):
            return True
        return bool(heeded.difference(*(owned(provider.paths) for provider in cell.absent_providers.values())))

    return tuple(cells) if any(path in vital for path in paths) else tuple(filter(is_affected, cells))


def relative(path: Path, start: Path) -> str:
    """With forward slashes, and with .. where it lies outside."""
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except ValueError:  # On Windows, another drive.
        return path.as_posix()


def changed_since(folder: Path, revision: str, *, untracked: bool = True) -> list[Path]:
    """What differs between the working tree and the commit where it parted from `revision`."""
    if capture_output("git", "--version") is None:
        raise PrerequisiteError("--since needs git. Install it, or name the paths with --changed.")
    top = capture_output("git", "rev-parse", "--show-toplevel", cwd=folder)
    if not top:
        raise UsageError(f"{display(folder)} is in no git repository. Name the paths with --changed.")
    commit = capture_output("git", "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}", cwd=folder)
    base = commit and capture_output("git", "merge-base", commit, "HEAD", cwd=folder)
    if not base:
        cause = "has no history in common with HEAD" if commit else "is no commit that git knows"
        raise UsageError(f'"{revision}" {cause}. Check the name; in a shallow clone, run `git fetch --unshallow`.')
    # A moved file counts at both of its places.
    questions = [["diff", "--name-only", "--no-renames", "--no-ext-diff", "-z", base, "--"]]
    if untracked:
        questions.append(["ls-files", "--others", "--exclude-standard", "-z"])
    names: list[str] = []
    for question in questions:
        answer = capture_output("git", *question, cwd=Path(top))
        if answer is None:
            raise PrerequisiteError(f"`git {question[0]}` failed in {top}. Run it there to see why.")
        names += filter(None, answer.split("\0"))
    return [Path(top).resolve() / name for name in names]


def affected_cells(
    cells: Sequence[Cell], changed: Iterable[Path | str], folder: Path, manifest: Manifest, manifest_file: Path
) -> tuple[Cell, ...]:
    root = folder.resolve()

    def spelled(given: Path | str) -> str:
        path = Path(given if isinstance(given, Path) else given.replace("\\", "/"))
        # An absolute path may reach the project through a link.
        if path.is_absolute() and path.is_relative_to(folder.absolute()):
            path = path.relative_to(folder.absolute())
        return relative(root / path, root) + "/" * (root / path).is_dir()

    vital = [relative(file, root) for file in (manifest_file, manifest_file.with_name(LOCK_FILE))]
    return affected(cells, map(spelled, changed), manifest.ci.ignore, vital)
