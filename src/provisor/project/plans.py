"""`provisor plan`: plans a project's release, or the part of it that a change affects."""

import os
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import filterfalse
from pathlib import Path

from provisor.manifest.loader import LOCK_FILE, load_manifest
from provisor.manifest.model import Manifest
from provisor.manifest.toolkits import ToolkitVersion
from provisor.planning.flags import apply_flags
from provisor.planning.matrix import plan_all, possible_toolkits, select_flavor
from provisor.planning.model import Cell, Context, Plan, PlanOptions, Selection
from provisor.project.context import gather_context, manifest_path
from provisor.registry import TOOLKITS
from provisor.support.errors import PrerequisiteError, UsageError
from provisor.support.files import compile_matcher, display
from provisor.support.process import capture_output


def plan(
    project: Path | str = ".",
    *,
    manifest: Path | str | None = None,
    selection: Selection | None = None,
    nightly: bool = False,
    changed: Iterable[Path | str] | None = None,
    since: str | None = None,
) -> Plan:
    """Plan every cell of the project's release, or those that match `selection`.

    With `changed` (paths from the project's folder) or `since` (a git revision), only those that the change affects.
    """
    folder = Path(project)
    loaded = load_manifest(folder, Path(manifest) if manifest else None)
    selection = apply_flags(loaded, selection or Selection())
    context = release_context(folder, loaded, selection, nightly=nightly)
    if changed is None and since is None:
        return plan_all(loaded, selection, context)
    paths: list[Path | str] = [changed] if isinstance(changed, str) else list(changed or ())
    paths += list_changed_paths(folder, since) if since is not None else []
    file = manifest_path(folder, manifest)
    options = PlanOptions(choose=lambda cells: select_affected(cells, paths, folder, loaded, file))
    return plan_all(loaded, selection, context, options)


def release_context(folder: Path, manifest: Manifest, selection: Selection, *, nightly: bool = False) -> Context:
    """Gather the context for a release's plan. The host's toolkits matter only to a flavor that lists no version."""
    flavors = [*manifest.flavors.items(), select_flavor(manifest, selection)]
    unlisted = {
        own
        for name, flavor in flavors
        for own in possible_toolkits(manifest, name, flavor)
        if not flavor.versions.get(own)
    }
    installed = [
        ToolkitVersion(name, found.version) for name in sorted(unlisted) for found in TOOLKITS[name].compiler.find(None)
    ]
    return gather_context(folder, manifest.project, manifest.nightly if nightly else None, installed)


_OUTSIDE = "../"


def relative_path(path: Path, start: Path) -> str:
    """Return a relative path with forward slashes, using .. if it is outside `start`."""
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except ValueError:  # On Windows, another drive.
        return path.as_posix()


def list_changed_paths(folder: Path, revision: str, *, untracked: bool = True) -> list[Path]:
    """Return the paths that differ between the working tree and its merge base with `revision`."""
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
    # A moved file counts under both of its paths.
    queries = [["diff", "--name-only", "--no-renames", "--no-ext-diff", "-z", base, "--"]]
    if untracked:
        queries.append(["ls-files", "--others", "--exclude-standard", "-z"])
    names: list[str] = []
    for query in queries:
        output = capture_output("git", *query, cwd=Path(top))
        if output is None:
            raise PrerequisiteError(f"`git {query[0]}` failed in {top}. Run it there to see why.")
        names += filter(None, output.split("\0"))
    return [Path(top).resolve() / name for name in names]


def select_affected(
    cells: Sequence[Cell], changed: Iterable[Path | str], folder: Path, manifest: Manifest, manifest_file: Path
) -> tuple[Cell, ...]:
    """Return the cells with a provider that owns a changed path, or all cells if no provider owns it.

    A change to the manifest or the lock file affects every cell, whatever the patterns say.
    """
    root = folder.resolve()

    def normalize(given: Path | str) -> str:
        path = Path(given if isinstance(given, Path) else given.replace("\\", "/"))
        # An absolute path may reach the project through a link.
        if path.is_absolute() and path.is_relative_to(folder.absolute()):
            path = path.relative_to(folder.absolute())
        return relative_path(root / path, root) + "/" * (root / path).is_dir()

    paths = set(map(normalize, changed))
    if any(relative_path(file, root) in paths for file in (manifest_file, manifest_file.with_name(LOCK_FILE))):
        return tuple(cells)
    relevant = set(filterfalse(compile_matcher(manifest.ci.ignore), paths))

    @cache
    def owned(patterns: tuple[str, ...]) -> frozenset[str]:
        # A pattern such as cuda/ matches at any depth, but says nothing about the rest of the repository.
        inside = compile_matcher(patterns)
        outside = compile_matcher([pattern for pattern in patterns if pattern.lstrip("!").startswith(_OUTSIDE)])
        return frozenset(path for path in paths if (outside if path.startswith(_OUTSIDE) else inside)(path))

    return tuple(
        cell
        for cell in cells
        # A cell's providers include all that they require.
        if any(owned(provider.paths) for provider in cell.providers.values())
        or relevant.difference(*(owned(provider.paths) for provider in cell.absent_providers.values()))
    )
