"""`provisor ci`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from provisor.ci import azure, files, github, gitlab
from provisor.ci.files import Change
from provisor.ci.graph import check_settings, make_pipeline, narrowed, plan_of
from provisor.ci.model import Dialect, Leg, Pipeline, PipelineSource
from provisor.ci.steps import provisor_path
from provisor.manifest.ci import SYSTEMS, System
from provisor.manifest.loader import find_manifest, load_manifest
from provisor.manifest.model import Manifest
from provisor.manifest.values import PIPELINES, origin
from provisor.project.changes import affected_cells, changed_since, relative
from provisor.project.loading import manifest_path, project_templates
from provisor.support.errors import UsageError
from provisor.support.events import Reporter
from provisor.support.files import display
from provisor.support.templates import Templates
from provisor.toolchains import lockfile


@dataclass(frozen=True)
class _Renderer:
    dialect: Dialect
    files: Callable[[PipelineSource, Sequence[Pipeline], Templates], dict[str, str]]
    selection: Callable[[PipelineSource, Pipeline, Mapping[str, Sequence[Leg]], Templates], str]


_RENDERERS = {
    "github": _Renderer(github.DIALECT, github.render, github.selection),
    "azure": _Renderer(azure.DIALECT, azure.render, azure.selection),
    "gitlab": _Renderer(gitlab.DIALECT, gitlab.render, gitlab.selection),
}


@dataclass(frozen=True)
class Generated:
    root: Path
    """The top of the repository, where the names start."""
    files: tuple[str, ...]
    changes: tuple[Change, ...]
    """What was written or removed, or with `check` would be."""


def generate_pipelines(
    project: Path | str = ".",
    *,
    manifest: Path | str | None = None,
    systems: Iterable[System] = (),
    check: bool = False,
    reporter: Reporter | None = None,
) -> Generated:
    """Writes the pipelines at the top of the project's repository, or only compares them. `systems` narrows it."""
    reporter = reporter or Reporter()
    root, source, templates = _load(Path(project), manifest)
    ci, looked_at = source.manifest.ci, tuple(systems) or SYSTEMS
    plans = {name: plan_of(source.manifest, name) for name in PIPELINES}
    rendered: dict[str, str] = {}
    for system in [system for system in looked_at if system in ci.systems]:
        renderer = _RENDERERS[system]
        pipelines = [make_pipeline(source, renderer.dialect, name, plan) for name, plan in plans.items()]
        rendered |= renderer.files(source, pipelines, templates)
        for file in (gate.file for pipeline in pipelines for gate in pipeline.gates):
            if not (root / file).is_file() or file in rendered:
                raise UsageError(
                    f"there is no hand-written {display(root / file)}. Give a path from the top of the repository.",
                    origin(file),
                )
        _warn_of_what_gates_nothing(source.manifest, renderer.dialect, pipelines, reporter)
    if rendered:
        _warn_of_what_jobs_lack(root, source, reporter)
    changes = files.changes(root, source.manifest_file, rendered, looked_at)
    if not check:
        files.apply(root, changes)
    return Generated(root, tuple(rendered), tuple(changes))


def select_jobs(
    project: Path | str = ".",
    *,
    system: System,
    manifest: Path | str | None = None,
    since: str | None = None,
    reporter: Reporter | None = None,
) -> str:
    """The pull-request jobs that the changes since a revision call for, in the form that the system takes."""
    reporter, folder, renderer = reporter or Reporter(), Path(project), _RENDERERS[system]
    root, source, templates = _load(folder, manifest)
    plan = plan_of(source.manifest, "pull-request")
    cells = plan.cells
    if since:
        try:
            # What the job itself has left in the checkout is no part of the change.
            changed = changed_since(folder, since, untracked=False)
        except UsageError as error:
            reporter.warn(f"building every cell, since the change is not known: {error}")
        else:
            cells = affected_cells(cells, changed, folder, source.manifest, root / source.manifest_file)
    reporter.note("\n  ".join([f"{len(cells)} of {len(plan.cells)} cells to build", *(cell.id for cell in cells)]))
    pipeline = make_pipeline(source, renderer.dialect, "pull-request", plan)
    return renderer.selection(source, pipeline, narrowed(pipeline, {cell.id for cell in cells}), templates)


def _load(project: Path, manifest: Path | str | None) -> tuple[Path, PipelineSource, Templates]:
    loaded = load_manifest(project, Path(manifest) if manifest else None)
    check_settings(loaded)
    folder, file = project.resolve(), manifest_path(project, manifest)
    root = next((place for place in (folder, *folder.parents) if (place / ".git").exists()), folder)
    lock = file.with_name(lockfile.FILE_NAME)
    source = PipelineSource(
        manifest=loaded,
        folder=relative(folder, root),
        manifest_file=relative(file, root),
        lock_file=relative(lock, root) if lock.is_file() else None,
        names_manifest=file != find_manifest(folder),
    )
    if not (source.folder + source.manifest_file).isprintable():
        raise UsageError(f"a pipeline cannot name {str(file)!r}, which holds a control character. Rename it.")
    templates = project_templates(folder, loaded, "ci")
    templates.check(origin(loaded.templates))
    return root, source, templates


def _warn_of_what_gates_nothing(
    manifest: Manifest, dialect: Dialect, pipelines: Sequence[Pipeline], reporter: Reporter
) -> None:
    if untested := dict.fromkeys(item for pipeline in pipelines for item in pipeline.untested):
        reporter.warn(f"{dialect.title} has no runner to test {', '.join(untested)}. See ci.runners.")
    running = {leg.suite for pipeline in pipelines for job in pipeline.jobs for leg in job.legs}
    for name in [name for name in manifest.tests if name not in running]:
        reporter.warn(f'suite "{name}" is for no cell, so {dialect.title} never runs it. See its `when` and `gpu`.')
    for name in [name for name, gate in manifest.ci.gates.items() if not getattr(gate, dialect.system)]:
        reporter.warn(f'gate "{name}" has no file for {dialect.title}, whose pipelines will not wait for it.')


def _warn_of_what_jobs_lack(root: Path, source: PipelineSource, reporter: Reporter) -> None:
    """Neither is an error, since a runner's image or a step of the manifest may see to it."""
    if not source.manifest.ci.provisor:
        reporter.warn("the jobs expect Provisor on the runner. Set ci.provisor to a version, a path or a git URL.")
    for path in filter(None, [source.manifest_file, provisor_path(source)]):
        if not (root / path).exists() or not (root / path).resolve().is_relative_to(root):
            reporter.warn(f"the jobs use {path}, which is not in the repository.")
