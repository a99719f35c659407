"""`provisor docs`: build the documentation and commit it to the pages branch."""

import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from provisor.manifest.loader import load_manifest
from provisor.manifest.publishing import PAGES_TOKEN, Docs
from provisor.manifest.values import origin
from provisor.planning.model import Context
from provisor.planning.versions import try_version
from provisor.project.context import gather_context, load_templates
from provisor.publishing.pages import MAIN, DocsBuild, DocsResult, Repository, update_branch
from provisor.support.environment import with_environment
from provisor.support.errors import PrerequisiteError, UsageError, WorkError
from provisor.support.events import Reporter
from provisor.support.files import display, walk_files
from provisor.support.process import Command, Runner, prepend_path
from provisor.toolchains.fetching import Fetcher
from provisor.toolchains.packages import PYPI, PackageRequest
from provisor.toolchains.pypi import environment_at

# Sphinx's cache, which differs from run to run, and what git cannot store.
_NOT_PAGES = {".doctrees", ".buildinfo.bak", ".git"}


def docs(
    project: Path | str = ".",
    *,
    manifest: Path | str | None = None,
    nightly: bool = False,
    release: bool = False,
    push: bool = False,
    dry_run: bool = False,
    reporter: Reporter | None = None,
) -> DocsResult:
    """Build the documentation and commit it to the pages branch.

    It goes under the version if the commit has that version's tag or `release` is set, and otherwise under `main`.
    """
    from provisor.publishing.transport import read_variable

    source, reporter = Path(project).absolute(), reporter or Reporter()
    if nightly and release:
        raise UsageError("--nightly and --release contradict each other. Give one.")
    loaded = load_manifest(source, Path(manifest) if manifest else None)
    settings = loaded.docs
    if not any("{out}" in word for word in settings.words):
        raise UsageError(
            f"docs.command {'does not use {out}' if settings.command else 'is missing'}. "
            'Write it as [sphinx-build, docs, "{out}"].',
            settings.origins.get("command") or loaded.origins.get("docs"),
        )
    # A shallow clone may lack the tag that defines the version, and `main` can do without.
    is_versioned = not nightly or any("{version}" in word for word in settings.words)
    context = gather_context(source, loaded.project if is_versioned else replace(loaded.project, version="0"), None)
    if release and not context.has_version:
        raise UsageError("--release needs a version. Set project.version, or tag the commit.")
    token = read_variable(PAGES_TOKEN)
    # The project's own code runs next, and has no use for the token.
    with TemporaryDirectory(prefix="provisor-docs-") as name, with_environment({PAGES_TOKEN: ""}):
        repository, out = Repository(source, Path(name), token), Path(name, "pages")
        remote = _check_branch(repository, settings, push=push)
        folder = str(context.version) if release or (not nightly and _is_tagged(repository, context)) else MAIN
        _build(settings, source, out, context, Runner(reporter, dry_run=dry_run))
        if dry_run:
            return DocsResult(settings.branch, folder, dry_run=True)
        if not (files := [path for path in walk_files(out) if _NOT_PAGES.isdisjoint(path.relative_to(out).parts)]):
            raise WorkError("the command wrote nothing into {out}. Check its arguments.", settings.origins["command"])
        templates = load_templates(source, loaded)
        with reporter.step(f"Update {settings.branch}"):
            build = DocsBuild(loaded.project.name or "", folder, repository.store_files(out, files), context.commit)
            return update_branch(repository, build, settings.branch, remote, templates, reporter, push=push)


def _check_branch(repository: Repository, settings: Docs, *, push: bool) -> str | None:
    """Raise if the pages branch cannot be updated. Return the remote, if the repository has it."""
    if repository.is_checked_out(settings.branch):
        raise UsageError(
            f"the branch {settings.branch} is checked out, and a commit would change it under its work tree. "
            "Switch that to another branch, or set docs.branch.",
            origin(settings.branch),
        )
    if repository.capture("remote", "get-url", settings.remote):
        return settings.remote
    if push:
        message = f'there is no git remote "{settings.remote}" to push to. Add it, or set docs.remote.'
        raise UsageError(message, origin(settings.remote))
    return None


def _is_tagged(repository: Repository, context: Context) -> bool:
    """Return whether HEAD has the version's tag. A version file cannot tell a release from later commits."""
    tags = (repository.capture("tag", "--points-at", "HEAD") or "").split()
    tagged = [try_version(tag[start.start() :]) for tag in tags for start in re.finditer(r"(?<![\d.])\d", tag)]
    return context.version in tagged and context.has_version and not context.version.is_devrelease


def _build(settings: Docs, source: Path, out: Path, context: Context, runner: Runner) -> None:
    where, folder = settings.origins["command"], source / settings.directory
    if not folder.is_dir():
        raise UsageError(f"{display(folder)} is not a folder. Check the path.", origin(settings.directory))
    # The same commit produces the same pages on any day, and the sources get no __pycache__.
    env = {"PYTHONDONTWRITEBYTECODE": "1"}
    env |= {"SOURCE_DATE_EPOCH": str(context.timestamp)} if context.timestamp else {}
    if settings.requires:
        python, specs = "{}.{}".format(*sys.version_info), tuple(sorted(settings.requires))
        base = getattr(sys, "_base_executable", sys.executable)
        request = PackageRequest(
            "docs requirements", PYPI, context.host, specs, python, where=origin(specs[0]), interpreter=base
        )
        fetcher = Fetcher(context.host, runner)
        fetcher.fetch([request])
        env |= prepend_path("PATH", [environment_at(fetcher.folder(request), python).scripts])
    values = {"out": str(out), "version": str(context.version)}
    executable, *args = (re.sub(r"\{(out|version)\}", lambda match: values[match[1]], word) for word in settings.words)
    # Windows would not look in the PATH that the command is given.
    found = shutil.which(folder / executable if "/" in executable else executable, path=env.get("PATH"))
    if not found and not runner.dry_run:
        raise PrerequisiteError(f'there is no executable "{executable}". Add its package to docs.requires.', where)
    out.mkdir()
    with runner.reporter.step("Build the documentation"):
        outcome = runner.run(Command([executable if runner.dry_run else found or executable, *args], env, folder))
        if not outcome.ok:
            raise WorkError(f"the command {outcome.ending}, so nothing is committed:\n{outcome.tail}", where)
