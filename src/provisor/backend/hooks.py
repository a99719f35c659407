"""What the hooks do. A failure that the user can mend ends the process with a message, and no traceback."""

import os
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from provisor import api
from provisor.backend import ConfigSettings
from provisor.backend.log import Log, say, show_findings
from provisor.backend.settings import Settings, read_settings
from provisor.backend.wheel import one_wheel, planned_metadata
from provisor.builder.build import ValidationError
from provisor.project.context import read_origin
from provisor.support.environment import with_environment
from provisor.support.errors import ProvisorError, explained
from provisor.support.files import deliver, replacing
from provisor.support.locks import cache_entry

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
