"""The conditions by which the `tests` and `ci` sections choose cells."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from provisor.manifest.model import Manifest
from provisor.manifest.suites import Cells
from provisor.manifest.toolkits import match_versions
from provisor.manifest.values import origin
from provisor.planning.model import Cell
from provisor.platforms.table import platform_matches
from provisor.support.errors import UsageError, suggest


def matches_filter(when: Cells, cell: Cell | None, pipeline: str | None) -> bool:
    """With no cell, a condition on the cell fails. With no pipeline, one on the pipeline is passed over."""
    if pipeline and when.pipeline and pipeline not in when.pipeline:
        return False
    if cell is None:
        return not (when.flavor or when.platform or when.provider or any(when.versions.values()))
    conditions = (
        [fnmatchcase(cell.flavor, pattern) for pattern in when.flavor],
        [platform_matches(cell.platform.name, pattern) for pattern in when.platform],
        [name in cell.providers for name in when.provider],
        match_versions(cell.toolkit, when.versions),
    )
    return all(any(results) for results in conditions if results)


def matches_any_filter(filters: Sequence[Cells], cell: Cell | None, pipeline: str | None) -> bool:
    """Whether one of them holds, or there is none."""
    return not filters or any(matches_filter(when, cell, pipeline) for when in filters)


def check_filters(manifest: Manifest) -> None:
    """A mistyped name would choose nothing, and so switch tests off without a word."""
    for when in _all_filters(manifest):
        for pattern in when.flavor:
            if not any(fnmatchcase(name, pattern) for name in manifest.flavors):
                raise UsageError(
                    f'"{pattern}" matches no flavor. {suggest(pattern, manifest.flavors)}', origin(pattern)
                )
        for name in when.provider:
            if name not in manifest.providers:
                raise UsageError(f'there is no provider "{name}". {suggest(name, manifest.providers)}', origin(name))


def _all_filters(manifest: Manifest) -> Iterator[Cells]:
    ci = manifest.ci
    yield from (*ci.exclude, *ci.pull_request)
    for suite in manifest.tests.values():
        yield from suite.when
    for runner in ci.runners.values():
        yield from runner.when
    for step in (*ci.before, *ci.after):
        yield from step.when
