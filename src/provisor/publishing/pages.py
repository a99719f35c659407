"""The pages branch: a folder for each version of the documentation, `stable`, and the list of them."""

import json
import random
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from provisor.planning.versions import try_version
from provisor.publishing.git_objects import Repository, Tree, TreeEntry
from provisor.support.errors import WorkError
from provisor.support.events import Reporter
from provisor.support.files import walk_files
from provisor.support.templates import Templates

MAIN, STABLE = "main", "stable"
_DERIVED = (STABLE, "versions.json", "versions.html", "index.html")
_OWN_PAGE = '<meta name="generator" content="provisor docs">'
# Sphinx's cache, which differs from run to run, and what git cannot store.
_NOT_PAGES = {".doctrees", ".buildinfo.bak", ".git"}
_PUSHES = 8


@dataclass(frozen=True)
class Edition:
    """One build of the documentation, and where it belongs."""

    project: str
    folder: str
    content: TreeEntry
    source_commit: str | None


@dataclass(frozen=True)
class Update:
    commit: str
    committed: bool
    pushed: bool
    versions: tuple[str, ...]
    stable: str | None


def pages_in(out: Path) -> list[Path]:
    return [path for path in walk_files(out) if _NOT_PAGES.isdisjoint(path.relative_to(out).parts)]


def _versions(tree: Tree) -> tuple[list[str], str | None]:
    """The folders that are versions, the newest first, and the one of them that is stable."""
    numbered = {name: version for name, entry in tree.items() if entry.is_folder and (version := try_version(name))}
    names = sorted(numbered, key=lambda name: (numbered[name], name), reverse=True)
    stable = next((name for name in names if not numbered[name].is_prerelease), None)
    return [MAIN] * (MAIN in tree) + names, stable


def _with_edition(repository: Repository, tree: Tree, edition: Edition, templates: Templates) -> Tree:
    # Without .nojekyll, GitHub Pages leaves out folders such as Sphinx's _static.
    tree = {".nojekyll": repository.store(b""), **tree, edition.folder: edition.content}
    names, stable = _versions(tree)
    if stable:
        tree[STABLE] = tree[stable]  # A copy, since not every host follows links. git stores it once.
    versions = [
        {"version": name, "title": name, "aliases": [STABLE] * (name == stable), "url": f"{quote(name)}/"}
        for name in names
    ]
    tree["versions.json"] = repository.store((json.dumps(versions, indent=2) + "\n").encode())
    for name, forward in (("versions.html", None), ("index.html", f"{quote(STABLE if stable else names[0])}/")):
        if name not in tree or _OWN_PAGE in (repository.ask("cat-file", "blob", tree[name].id) or ""):
            page = templates.render("versions.html", name=edition.project, versions=versions, forward=forward)
            tree[name] = repository.store(page)
    return tree


def _starting_point(
    repository: Repository, branch: str, ours: str | None, theirs: str | None, folder: str
) -> tuple[list[str], Tree]:
    """The parents and their tree. Where both sides have new commits, each top-level entry follows its changer."""
    if not (ours and theirs):
        return list(filter(None, [ours or theirs])), repository.tree(ours or theirs)
    common = repository.ask("merge-base", ours, theirs)
    if common in (ours, theirs):
        later = theirs if common == ours else ours
        return [later], repository.tree(later)
    before, local, merged = map(repository.tree, (common, ours, theirs))
    for name in sorted(before.keys() | local.keys()):
        if local.get(name) in (before.get(name), merged.get(name)):
            continue
        if merged.get(name) == before.get(name):
            merged.pop(name, None)
            merged |= {name: local[name]} if name in local else {}
        elif name not in (folder, *_DERIVED):
            raise WorkError(
                f"{name} was changed both on the local branch {branch} and on the remote's. "
                f"Merge the two, or drop the local one with `git branch -D {branch}`."
            )
    return [theirs, ours], merged


def update(
    repository: Repository,
    edition: Edition,
    branch: str,
    remote: str | None,
    templates: Templates,
    reporter: Reporter,
    *,
    push: bool,
) -> Update:
    """The local branch moves last, so a push that fails leaves nothing to undo."""
    message = f"Update the documentation of {edition.project} {edition.folder}"
    message += f"\n\nBuilt from {edition.source_commit}." if edition.source_commit else ""
    ours, theirs = repository.tip(f"refs/heads/{branch}"), None
    try:
        theirs = repository.fetch(remote, branch) if remote else None
    except WorkError:
        if push:
            raise
        reporter.warn(f"{remote} cannot be reached, so its {branch} is taken as it was last fetched.")
        theirs = repository.tip(f"refs/remotes/{remote}/{branch}")
    for attempt in range(1, _PUSHES + 1):
        parents, old = _starting_point(repository, branch, ours, theirs, edition.folder)
        tree = _with_edition(repository, old, edition, templates)
        committed = tree != old or len(parents) > 1
        commit = repository.commit(tree, parents, message) if committed else parents[0]
        pushed = push and commit != theirs
        if not (pushed and remote and (refusal := repository.push(remote, branch, commit)) is not None):
            break
        time.sleep(random.uniform(0, attempt / 2))  # Or the jobs that lost would meet again.
        before, theirs = theirs, repository.fetch(remote, branch)
        if theirs == before or attempt == _PUSHES:
            fix = "Check that this job may write to it." if theirs == before else "Others keep pushing; run again."
            raise WorkError(f"cannot push {branch} to {remote}:\n{refusal}\n{fix}")
        reporter.note(f"{branch} has moved on {remote}. Trying again on top of that.")
    if commit != ours:
        repository.move(branch, commit, ours)
    names, stable = _versions(tree)
    return Update(commit, committed, pushed, tuple(names), stable)
