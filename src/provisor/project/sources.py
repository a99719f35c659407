"""Lists a project's source files, and checks out its missing git submodules."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from provisor.project.contents import DEFAULT_EXCLUDES, drop_matching
from provisor.project.gitignore import IgnoreRules
from provisor.support.errors import PrerequisiteError, UsageError
from provisor.support.files import compile_matcher, display, walk_files
from provisor.support.process import Command, Runner, capture_output

_OUTPUTS = ("/build/", "/dist/", "/wheelhouse/", ".tox/", ".nox/")
_REPOSITORIES = (".git", ".hg", ".svn")
# A folder with one of these was made by a tool: an environment, a cache or a build tree.
TOOL_MARKERS = ("pyvenv.cfg", "CACHEDIR.TAG", "CMakeCache.txt", "conda-meta")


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


def list_sources(
    folder: Path, include: Sequence[str], outputs: Collection[Path], *, with_bad_links: bool = False
) -> dict[str, Path]:
    """Return the source files by relative path, following symlinks. `include` adds files that git ignores.

    `with_bad_links` also returns the links that cannot be followed, as `walk_files` does.
    """
    if names := _git_ls_files(folder, "--cached", "--recurse-submodules"):
        if missing := _find_missing_submodules(folder, "--recursive", "--", "."):
            raise PrerequisiteError(
                f"the submodule {missing[0]} is not checked out, so its sources would be missing. "
                "Run `git submodule update --init --recursive`."
            )
        files = _follow_links(folder, names, with_bad_links)
    elif (folder / "PKG-INFO").is_file():
        # An sdist's files were already selected, and may be ignored by the .gitignore that came with it.
        files = drop_matching(DEFAULT_EXCLUDES, _follow_links(folder, _walk(folder, outputs), with_bad_links))
    else:
        rules = IgnoreRules(folder, (*DEFAULT_EXCLUDES, *_OUTPUTS))
        files = _follow_links(folder, _walk(folder, outputs, rules), with_bad_links)
    if include:
        included = filter(compile_matcher(include), _walk(folder, outputs))
        files |= drop_matching(DEFAULT_EXCLUDES, _follow_links(folder, included, with_bad_links))
    return files


def list_untracked(folder: Path, outputs: Collection[Path], *, with_bad_links: bool = False) -> dict[str, Path]:
    """Return the files of a git checkout that are neither added nor ignored."""
    if not _git_ls_files(folder, "--cached"):
        return {}
    inner = [output for output in outputs if not folder.is_relative_to(output)]
    names = _git_ls_files(folder, "--others", "--exclude-standard")
    own = (name for name in names if not any(map((folder / name).is_relative_to, inner)))
    return drop_matching((*DEFAULT_EXCLUDES, *_OUTPUTS), _follow_links(folder, own, with_bad_links))


def _git_ls_files(folder: Path, *options: str) -> list[str]:
    return list(filter(None, (capture_output("git", "ls-files", "-z", *options, cwd=folder) or "").split("\0")))


def _follow_links(folder: Path, names: Iterable[str], with_bad_links: bool) -> dict[str, Path]:
    files = {}
    for name in names:
        path = folder / name
        if re.search("[\ufffd\ud800-\udfff]", name) and not (path.exists() and "\ufffd" in name):
            raise UsageError(f"the name of {display(path)!a} is not UTF-8. Rename it.")
        if path.is_file():
            files[name] = path
        elif path.is_dir() and not path.parent.resolve().is_relative_to(path.resolve()):
            below = walk_files(path, with_bad_links=with_bad_links)
            files |= drop_matching(DEFAULT_EXCLUDES, {file.relative_to(folder).as_posix(): file for file in below})
        elif with_bad_links and path.is_symlink() and (path.is_dir() or not path.exists()):
            files[name] = path
    return files


def _walk(folder: Path, outputs: Collection[Path], rules: IgnoreRules | None = None) -> Iterator[str]:
    """Yield the relative paths of files and of symlinks, except in the folders that tools made."""
    for parent, subfolders, names in os.walk(folder):
        start, own = Path(parent).relative_to(folder), []
        for name in (*names, *subfolders):
            path, relative = Path(parent, name), (start / name).as_posix()
            is_folder = path.is_dir() and not path.is_symlink()
            is_made = path in outputs or (path.is_dir() and any((path / mark).exists() for mark in TOOL_MARKERS))
            if name in _REPOSITORIES or is_made or (rules and rules.is_ignored(relative, is_folder=is_folder)):
                continue
            if is_folder:
                own.append(name)
            else:
                yield relative
        subfolders[:] = own
