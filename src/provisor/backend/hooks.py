"""What the hooks do. A failure that the user can mend ends the process with a message, and no traceback."""

import os
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from provisor import api
from provisor.audit.findings import Report, Severity
from provisor.backend import ConfigSettings
from provisor.backend.settings import Settings, read_settings
from provisor.builder.build import BuildResult, ValidationError, build
from provisor.builder.host import choose_cells, choose_homes
from provisor.builder.options import BuildOptions
from provisor.formats.wheel import escaped
from provisor.manifest.loader import load_manifest
from provisor.manifest.model import Manifest
from provisor.packages.context import PackContext
from provisor.packages.metadata import core_metadata, entry_points
from provisor.packages.runtime import extras, with_core_needs
from provisor.packages.wheel.editable import make_editable
from provisor.planning.model import Plan
from provisor.project.context import read_origin
from provisor.project.loading import project_templates
from provisor.support.environment import with_environment
from provisor.support.errors import ProvisorError, explained
from provisor.support.events import Reporter
from provisor.support.files import deliver, replacing
from provisor.support.locks import cache_entry
from provisor.toolchains.toolchain import runtime_libraries


def say(text: str) -> None:
    encoding = sys.stderr.encoding or "ascii"
    sys.stderr.write(text.encode(encoding, "backslashreplace").decode(encoding) + "\n")
    sys.stderr.flush()


class Log(Reporter):
    """It shows all that the tools print, since the build folder and its log are usually gone afterwards."""

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        say(f"* {title}")
        yield

    def output(self, line: str) -> None:
        say(line)

    def note(self, text: str) -> None:
        say(text)

    def warn(self, text: str) -> None:
        say(f"warning: {text}")


def show_findings(report: Report) -> None:
    for finding in report.findings:
        if finding.severity is not Severity.NOTE:
            say(f"{finding.severity.value} {finding.rule}: {finding.sentence}\n  fix: {finding.fix}")


def one_wheel(
    folder: Path, manifest: Path | None, options: BuildOptions, reporter: Reporter, *, editable: bool
) -> BuildResult:
    """Its only artifact is the wheel, in `options.out`."""
    loaded = load_manifest(folder, manifest)
    options = _for_one_wheel(loaded, options)
    if not editable:
        return build(folder, manifest=manifest, options=options, reporter=reporter)
    with tempfile.TemporaryDirectory(prefix="provisor-") as temporary:
        result = build(folder, manifest=manifest, options=replace(options, out=Path(temporary)), reporter=reporter)
        product = _product(folder, loaded, result.plan, reporter)
        wheel = make_editable(product, result.artifacts[0], Path(temporary, "unpacked"), options.out or folder / "dist")
    return replace(result, artifacts=(wheel,))


def planned_metadata(
    folder: Path, manifest: Path | None, options: BuildOptions, reporter: Reporter
) -> dict[str, bytes] | None:
    """The files of the wheel's .dist-info that an installer plans with, by their paths in the wheel.

    None where only a build can tell: what a provider requires at run time follows the SDK that is found,
    and a project's own backend has metadata of its own.
    """
    loaded = load_manifest(folder, manifest)
    options = _for_one_wheel(loaded, options)
    plan, _ = choose_cells(folder, loaded, options.cell_options, choose_homes(loaded, options.homes), reporter)
    product = _product(folder, loaded, plan, reporter)
    if product.cell.settings.wheel.backend or any(sdk.required for sdk in product.cell.sdks.values()):
        return None
    project, name, version = with_core_needs(product), product.cell.wheel_name, plan.context.version
    files = {
        "METADATA": core_metadata(project, folder, name, version, extras(product)),
        "entry_points.txt": entry_points(project),
    }
    return {f"{escaped(name)}-{version}.dist-info/{file}": content for file, content in files.items() if content}


def _for_one_wheel(manifest: Manifest, options: BuildOptions) -> BuildOptions:
    # An installer refuses a wheel that is not named as the project that it asked for.
    selection = replace(options.selection, wheel_name=manifest.project.name)
    return replace(options, selection=selection, wheel=True, sync_submodules=False)


def _product(folder: Path, manifest: Manifest, plan: Plan, reporter: Reporter) -> PackContext:
    (cell,) = plan.cells
    return PackContext(
        project=plan.project_of(cell),
        folder=folder,
        outputs=(),
        context=plan.context,
        cell=cell,
        runtime=runtime_libraries(cell, {}),
        templates=project_templates(folder, manifest),
        reporter=reporter,
    )


_EPOCH = "SOURCE_DATE_EPOCH"
_INTERRUPTED = 130


def sdist(into: str, given: ConfigSettings) -> str:
    with _session(given) as settings:
        options = settings.options
        return api.sdist(
            manifest=settings.manifest, out=into, build_dir=options.build_dir, nightly=options.nightly, reporter=Log()
        ).name


def metadata(into: str, given: ConfigSettings, *, editable: bool) -> str:
    with _session(given) as settings:
        files = planned_metadata(Path.cwd(), settings.manifest, settings.options, Log())
        if files is None:
            with zipfile.ZipFile(_build(settings, _kept_wheels(Path(into), editable), editable)) as archive:
                names = [name for name in archive.namelist() if name.partition("/")[0].endswith(".dist-info")]
                files = {name: archive.read(name) for name in names if not name.endswith("/RECORD")}
        for name, content in files.items():
            with replacing(Path(into, name)) as partial:
                partial.write_bytes(content)
        return next(iter(files)).partition("/")[0]


def wheel(into: str, given: ConfigSettings, prepared: str | None, *, editable: bool) -> str:
    with _session(given) as settings:
        for kept in _kept_wheels(Path(prepared).parent, editable).glob("*.whl") if prepared else ():
            deliver([(kept, Path(into, kept.name))])
            return kept.name
        return _build(settings, Path(into), editable).name


def _kept_wheels(metadata_folder: Path, editable: bool) -> Path:
    """Where a wheel that was built for its metadata waits to be asked for."""
    return metadata_folder / ("provisor-editable" if editable else "provisor-wheel")


def _build(settings: Settings, into: Path, editable: bool) -> Path:
    folder = Path.cwd()
    with ExitStack() as stack:
        # Whoever installs a project as editable will build it again, and wants that to be incremental.
        build_dir = settings.options.build_dir or (
            cache_entry("builds", str(folder))
            if editable
            else Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="provisor-", ignore_cleanup_errors=True)))
        )
        options = replace(settings.options, build_dir=build_dir, out=into.absolute())
        result = one_wheel(folder, settings.manifest, options, Log(), editable=editable)
    show_findings(result.report)
    return result.artifacts[0]


@contextmanager
def _session(given: ConfigSettings) -> Iterator[Settings]:
    try:
        with _as_the_sdist_was_made(read_settings(given)) as settings:
            yield settings
    except ValidationError as error:
        show_findings(error.report)
        say("error: the wheel failed validation. Mend that, or accept a finding with the setting waive=RULE=REASON.")
        raise SystemExit(error.exit_code) from None
    except (ProvisorError, OSError) as caught:
        failure = explained(caught)
        say(failure.line)
        raise SystemExit(failure.exit_code) from None
    except KeyboardInterrupt:
        raise SystemExit(_INTERRUPTED) from None


@contextmanager
def _as_the_sdist_was_made(settings: Settings) -> Iterator[Settings]:
    """In an unpacked sdist, the wheel must get the sdist's version, which for a nightly comes from a date."""
    origin = read_origin(Path.cwd())
    if origin is None:
        yield settings
        return
    # A front end repeats its settings here, where the manifest that they named has become provisor.yaml.
    manifest = settings.manifest if settings.manifest and settings.manifest.exists() else None
    is_dated = origin.timestamp is not None and (origin.nightly or not os.environ.get(_EPOCH))
    with with_environment({_EPOCH: str(origin.timestamp)} if is_dated else {}):
        yield Settings(manifest, replace(settings.options, nightly=origin.nightly or settings.options.nightly))
