"""Implements the hooks. An error that the user can fix ends the process with a message and no traceback."""

import os
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from provisor import api
from provisor.audit.findings import Report, Severity
from provisor.backend import ConfigSettings
from provisor.backend.settings import Settings, read_settings
from provisor.builder.build import ValidationError, build
from provisor.builder.host import choose_cells, choose_homes
from provisor.builder.options import BuildOptions
from provisor.formats.wheel import escape_name
from provisor.manifest.loader import load_manifest
from provisor.manifest.model import Manifest
from provisor.packages.context import PackContext
from provisor.packages.metadata import render_core_metadata, render_entry_points
from provisor.packages.runtime import provider_extras, with_core_requirements
from provisor.packages.wheel.editable import make_editable
from provisor.planning.model import Plan
from provisor.project.context import read_origin
from provisor.project.loading import load_templates
from provisor.support.environment import with_environment
from provisor.support.errors import ProvisorError, as_provisor_error
from provisor.support.events import Reporter
from provisor.support.files import move_into_place, replacing
from provisor.support.locks import cache_entry
from provisor.toolchains.toolchain import list_runtime_libraries

_EPOCH = "SOURCE_DATE_EPOCH"
_INTERRUPTED = 130


def _log(text: str) -> None:
    encoding = sys.stderr.encoding or "ascii"
    sys.stderr.write(text.encode(encoding, "backslashreplace").decode(encoding) + "\n")
    sys.stderr.flush()


class Log(Reporter):
    """Prints all tool output, since the build folder and its log are usually deleted afterwards."""

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        _log(f"* {title}")
        yield

    def output(self, line: str) -> None:
        _log(line)

    def note(self, text: str) -> None:
        _log(text)

    def warn(self, text: str) -> None:
        _log(f"warning: {text}")


def _log_findings(report: Report) -> None:
    for finding in report.findings:
        if finding.severity is not Severity.NOTE:
            _log(f"{finding.severity.value} {finding.rule}: {finding.sentence}\n  fix: {finding.fix}")


def plan_metadata(
    folder: Path, manifest: Path | None, options: BuildOptions, reporter: Reporter
) -> dict[str, bytes] | None:
    """Return the .dist-info files that an installer resolves with, by their paths in the wheel.

    Return None if only a build can tell: a provider's run-time requirements depend on the SDK that is found,
    and a project's own backend has metadata of its own.
    """
    loaded = load_manifest(folder, manifest)
    options = _for_one_wheel(loaded, options)
    plan, _ = choose_cells(folder, loaded, options.cell_options, choose_homes(loaded, options.homes), reporter)
    context = _make_pack_context(folder, loaded, plan, reporter)
    if context.cell.settings.wheel.backend or any(sdk.required for sdk in context.cell.sdks.values()):
        return None
    project, name, version = with_core_requirements(context), context.cell.wheel_name, plan.context.version
    files = {
        "METADATA": render_core_metadata(project, folder, name, version, provider_extras(context)),
        "entry_points.txt": render_entry_points(project),
    }
    return {f"{escape_name(name)}-{version}.dist-info/{file}": content for file, content in files.items() if content}


def _for_one_wheel(manifest: Manifest, options: BuildOptions) -> BuildOptions:
    # An installer refuses a wheel that is not named after the project that it requested.
    selection = replace(options.selection, wheel_name=manifest.project.name)
    return replace(options, selection=selection, wheel=True, sync_submodules=False)


def _make_pack_context(folder: Path, manifest: Manifest, plan: Plan, reporter: Reporter) -> PackContext:
    (cell,) = plan.cells
    return PackContext(
        project=plan.project_of(cell),
        folder=folder,
        outputs=(),
        context=plan.context,
        cell=cell,
        runtime=list_runtime_libraries(cell, {}),
        templates=load_templates(folder, manifest),
        reporter=reporter,
    )


def build_sdist(into: str, config_settings: ConfigSettings) -> str:
    with _session(config_settings) as settings:
        options = settings.options
        return api.sdist(
            manifest=settings.manifest, out=into, build_dir=options.build_dir, nightly=options.nightly, reporter=Log()
        ).name


def prepare_metadata(into: str, config_settings: ConfigSettings, *, editable: bool) -> str:
    with _session(config_settings) as settings:
        files = plan_metadata(Path.cwd(), settings.manifest, settings.options, Log())
        if files is None:
            with zipfile.ZipFile(_build(settings, _kept_wheel_folder(Path(into), editable), editable)) as archive:
                names = [name for name in archive.namelist() if name.partition("/")[0].endswith(".dist-info")]
                files = {name: archive.read(name) for name in names if not name.endswith("/RECORD")}
        for name, content in files.items():
            with replacing(Path(into, name)) as partial:
                partial.write_bytes(content)
        return next(iter(files)).partition("/")[0]


def build_wheel(into: str, config_settings: ConfigSettings, prepared: str | None, *, editable: bool) -> str:
    with _session(config_settings) as settings:
        for kept in _kept_wheel_folder(Path(prepared).parent, editable).glob("*.whl") if prepared else ():
            move_into_place([(kept, Path(into, kept.name))])
            return kept.name
        return _build(settings, Path(into), editable).name


def _kept_wheel_folder(metadata_folder: Path, editable: bool) -> Path:
    """Return the folder that keeps a wheel built for its metadata until the front end requests it."""
    return metadata_folder / ("provisor-editable" if editable else "provisor-wheel")


def _build(settings: Settings, into: Path, editable: bool) -> Path:
    """Build one wheel into a folder, and return its path."""
    folder, reporter = Path.cwd(), Log()
    manifest = load_manifest(folder, settings.manifest)
    with TemporaryDirectory(prefix="provisor-", ignore_cleanup_errors=True) as temporary:
        # An editable install is usually rebuilt, so its build folder is kept for incremental builds.
        build_dir = settings.options.build_dir or (cache_entry("builds", str(folder)) if editable else Path(temporary))
        out = Path(temporary) if editable else into.absolute()
        options = replace(_for_one_wheel(manifest, settings.options), build_dir=build_dir, out=out)
        result = build(folder, manifest=settings.manifest, options=options, reporter=reporter)
        wheel = result.artifacts[0]
        if editable:
            context = _make_pack_context(folder, manifest, result.plan, reporter)
            wheel = make_editable(context, wheel, out / "unpacked", into.absolute())
    _log_findings(result.report)
    return wheel


@contextmanager
def _session(config_settings: ConfigSettings) -> Iterator[Settings]:
    try:
        settings, environment = read_settings(config_settings), {}
        # In an unpacked sdist, the wheel must get the sdist's version, which for a nightly comes from a date.
        if origin := read_origin(Path.cwd()):
            # A front end repeats its settings here, where the manifest that they named has become provisor.yaml.
            manifest = settings.manifest if settings.manifest and settings.manifest.exists() else None
            settings = Settings(manifest, replace(settings.options, nightly=origin.nightly or settings.options.nightly))
            if origin.timestamp is not None and (origin.nightly or not os.environ.get(_EPOCH)):
                environment[_EPOCH] = str(origin.timestamp)
        with with_environment(environment):
            yield settings
    except ValidationError as error:
        _log_findings(error.report)
        _log("error: the wheel failed validation. Fix that, or accept a finding with the setting waive=RULE=REASON.")
        raise SystemExit(error.exit_code) from None
    except (ProvisorError, OSError) as caught:
        failure = as_provisor_error(caught)
        _log(failure.line)
        raise SystemExit(failure.exit_code) from None
    except KeyboardInterrupt:
        raise SystemExit(_INTERRUPTED) from None
