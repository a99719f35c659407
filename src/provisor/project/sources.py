"""Lists a project's source files, and checks out its missing git submodules."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path, PurePosixPath

from provisor.project.contents import DEFAULT_EXCLUDES, drop_matching
from provisor.support.errors import Location, PrerequisiteError, UsageError
from provisor.support.files import compile_matcher, display, walk_files
from provisor.support.process import Command, Runner, capture_output

_OUTPUTS = ("/build/", "/dist/", "/wheelhouse/", ".tox/", ".nox/")
# A folder with one of these was made by a tool: an environment, a cache or a build tree.
_MARKER_FILES = ("pyvenv.cfg", "CACHEDIR.TAG", "CMakeCache.txt", "conda-meta")


def _find_missing_submodules(folder: Path, *options: str) -> list[str]:
    return re.findall(r"^-\w+ (.+)$", capture_output("git", "submodule", "status", *options, cwd=folder) or "", re.M)


def sync_submodules(project: Path, runner: Runner) -> None:
    """Check out the missing submodules. The others stay at their commits, since someone may be working in them."""
    if not (project / ".gitmodules").is_file() or not (project / ".git").exists():
        return
    missing = _find_missing_submodules(project)
    for action in (["sync"], ["update", "--init"]) if missing else ():
        outcome = runner.run(Command(["git", "submodule", *action, "--recursive", "--", *missing], cwd=project))
        if not outcome.ok:
            raise PrerequisiteError(
                f"could not check out {', '.join(missing)}:\n{outcome.tail}\n"
                "Fix that, or build without them with --skip_submodule_sync."
            )


def list_sources(folder: Path, include: Sequence[str], outputs: Collection[Path]) -> dict[str, Path]:
    """Return the source files by relative path, following symlinks. `include` adds files that git ignores."""
    if names := _git_ls_files(folder, "--cached", "--recurse-submodules"):
        if missing := _find_missing_submodules(folder, "--recursive", "--", "."):
            raise PrerequisiteError(
                f"the submodule {missing[0]} is not checked out, so its sources would be missing. "
                "Run `git submodule update --init --recursive`."
            )
        files = _follow_links(folder, names)
    else:
        # An sdist's files were already selected, and may be ignored by the .gitignore that came with it.
        is_sdist = (folder / "PKG-INFO").is_file()
        walked = _walk(folder, outputs) if is_sdist else _walk(folder, outputs, _make_ignore_filter(folder))
        files = drop_matching(DEFAULT_EXCLUDES, _follow_links(folder, walked))
    if include:
        files |= drop_matching(
            DEFAULT_EXCLUDES, _follow_links(folder, filter(compile_matcher(include), _walk(folder, outputs)))
        )
    return files


def list_untracked(folder: Path, outputs: Collection[Path]) -> dict[str, Path]:
    """Return the files of a git checkout that are neither added nor ignored."""
    if not _git_ls_files(folder, "--cached"):
        return {}
    inner = [output for output in outputs if not folder.is_relative_to(output)]
    names = _git_ls_files(folder, "--others", "--exclude-standard")
    files = _follow_links(folder, (name for name in names if not any(map((folder / name).is_relative_to, inner))))
    return drop_matching((*DEFAULT_EXCLUDES, *_OUTPUTS), files)


def _git_ls_files(folder: Path, *options: str) -> list[str]:
    return list(filter(None, (capture_output("git", "ls-files", "-z", *options, cwd=folder) or "").split("\0")))


def _follow_links(folder: Path, names: Iterable[str]) -> dict[str, Path]:
    files = {}
    for name in names:
        path = folder / name
        if re.search("[\ufffd\ud800-\udfff]", name) and not (path.exists() and "\ufffd" in name):
            raise UsageError(f"the name of {display(path)!a} is not UTF-8. Rename it.")
        if path.is_file():
            files[name] = path
        elif path.is_dir() and not path.parent.resolve().is_relative_to(path.resolve()):
            files |= drop_matching(
                DEFAULT_EXCLUDES, {file.relative_to(folder).as_posix(): file for file in walk_files(path)}
            )
    return files


def _walk(
    folder: Path, outputs: Collection[Path], is_ignored: Callable[[str], bool] = lambda _: False
) -> Iterator[str]:
    """Yield the relative paths of files and of symlinks to folders."""
    for parent, subfolders, names in os.walk(folder):
        start = Path(parent).relative_to(folder)
        subfolders[:] = [
            name
            for name in subfolders
            if name != ".git"
            and Path(parent, name) not in outputs
            and not any(Path(parent, name, mark).exists() for mark in _MARKER_FILES)
            and not is_ignored(f"{(start / name).as_posix()}/")
        ]
        links = [name for name in subfolders if Path(parent, name).is_symlink()]
        yield from (path for name in (*names, *links) if not is_ignored(path := (start / name).as_posix()))


def _make_ignore_filter(folder: Path) -> Callable[[str], bool]:
    """Return a predicate that tests a path against the usual output folders and each .gitignore above it."""
    is_output = compile_matcher(_OUTPUTS)

    @cache
    def rules(parent: PurePosixPath) -> Callable[[str], bool]:
        path = folder / parent / ".gitignore"
        text = path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
        try:
            return compile_matcher(text.splitlines())
        except ValueError as error:
            raise UsageError(f"{error}. Correct it.", Location(display(path))) from None

    def is_ignored(name: str) -> bool:
        parents = PurePosixPath(name).parents
        return is_output(name) or any(rules(parent)(name.removeprefix(f"{parent}/")) for parent in parents)

    return is_ignored
