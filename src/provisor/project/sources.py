"""Checks out the git submodules that a fresh clone lacks."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path, PurePosixPath

from provisor.project.contents import DEFAULT_EXCLUDES, without
from provisor.support.errors import Location, PrerequisiteError, UsageError
from provisor.support.files import display, matcher, walk_files
from provisor.support.process import Command, Runner, capture_output


def sync_submodules(project: Path, runner: Runner) -> None:
    """A submodule that is there is left at its commit, since someone may be working in it."""
    if not (project / ".gitmodules").is_file() or not (project / ".git").exists():
        return
    missing = re.findall(r"^-\w+ (.+)$", capture_output("git", "submodule", "status", cwd=project) or "", re.M)
    for action in (["sync"], ["update", "--init"]) if missing else ():
        outcome = runner.run(Command(["git", "submodule", *action, "--recursive", "--", *missing], cwd=project))
        if not outcome.ok:
            raise PrerequisiteError(
                f"could not check out {', '.join(missing)}:\n{outcome.tail}\n"
                "Mend that, or build without them with --skip_submodule_sync."
            )


_OUTPUTS = ("/build/", "/dist/", "/wheelhouse/", ".tox/", ".nox/")
# A folder with one of these was made by a tool: an environment, a cache or a build tree.
_MARKS = ("pyvenv.cfg", "CACHEDIR.TAG", "CMakeCache.txt", "conda-meta")


def project_files(folder: Path, include: Sequence[str], outputs: Collection[Path]) -> dict[str, Path]:
    """By their paths from `folder`. A link stands for what it leads to. `include` adds files that git ignores."""
    names = _listed(folder, "--cached", "--recurse-submodules")
    if names:
        _check_submodules(folder)
        files = _followed(folder, names)
    else:
        # What an sdist holds was chosen already, and may be ignored by the .gitignore that came with it.
        is_sdist = (folder / "PKG-INFO").is_file()
        walked = _walk(folder, outputs, _never if is_sdist else _ignoring(folder))
        files = without(DEFAULT_EXCLUDES, _followed(folder, walked))
    if include:
        wanted = matcher(include)
        files |= without(DEFAULT_EXCLUDES, _followed(folder, filter(wanted, _walk(folder, outputs, _never))))
    return files


def untracked_files(folder: Path, outputs: Collection[Path]) -> dict[str, Path]:
    """The files of a git checkout that are neither added nor ignored."""
    if not _listed(folder, "--cached"):
        return {}
    inner = [output for output in outputs if not folder.is_relative_to(output)]
    names = _listed(folder, "--others", "--exclude-standard")
    files = _followed(folder, (name for name in names if not any(map((folder / name).is_relative_to, inner))))
    return without((*DEFAULT_EXCLUDES, *_OUTPUTS), files)


def _listed(folder: Path, *options: str) -> list[str]:
    return list(filter(None, (capture_output("git", "ls-files", "-z", *options, cwd=folder) or "").split("\0")))


def _check_submodules(folder: Path) -> None:
    status = capture_output("git", "submodule", "status", "--recursive", "--", ".", cwd=folder) or ""
    if missing := re.findall(r"^-\w+ (.+)$", status, re.M):
        raise PrerequisiteError(
            f"the submodule {missing[0]} is not checked out, so its sources would be missing. "
            "Run `git submodule update --init --recursive`."
        )


def _followed(folder: Path, names: Iterable[str]) -> dict[str, Path]:
    files = {}
    for name in names:
        path = folder / name
        if re.search("[\ufffd\ud800-\udfff]", name) and not (path.exists() and "\ufffd" in name):
            raise UsageError(f"the name of {display(path)!a} is not UTF-8. Rename it.")
        if path.is_file():
            files[name] = path
        elif path.is_dir() and not path.parent.resolve().is_relative_to(path.resolve()):
            files |= without(DEFAULT_EXCLUDES, {file.relative_to(folder).as_posix(): file for file in walk_files(path)})
    return files


def _walk(folder: Path, outputs: Collection[Path], is_ignored: Callable[[str], bool]) -> Iterator[str]:
    """Files, and links to folders."""
    for parent, subfolders, names in os.walk(folder):
        start = Path(parent).relative_to(folder)
        subfolders[:] = [
            name
            for name in subfolders
            if name != ".git"
            and Path(parent, name) not in outputs
            and not any(Path(parent, name, mark).exists() for mark in _MARKS)
            and not is_ignored(f"{(start / name).as_posix()}/")
        ]
        links = [name for name in subfolders if Path(parent, name).is_symlink()]
        yield from (path for name in (*names, *links) if not is_ignored(path := (start / name).as_posix()))


def _never(name: str) -> bool:
    return False


def _ignoring(folder: Path) -> Callable[[str], bool]:
    """A test of a path against the usual output folders and each .gitignore above it."""
    is_output = matcher(_OUTPUTS)

    @cache
    def rules(parent: PurePosixPath) -> Callable[[str], bool]:
        path = folder / parent / ".gitignore"
        try:
            return matcher(
                path.read_text(encoding="utf-8-sig", errors="replace").splitlines() if path.is_file() else ()
            )
        except ValueError as error:
            raise UsageError(f"{error}. Correct it.", Location(display(path))) from None

    def is_ignored(name: str) -> bool:
        parents = PurePosixPath(name).parents
        return is_output(name) or any(rules(parent)(name.removeprefix(f"{parent}/")) for parent in parents)

    return is_ignored
