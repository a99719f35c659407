"""Which test suites a cell has, and which packages they need."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from provisor.manifest.interpolation import words_of
from provisor.manifest.model import Manifest
from provisor.manifest.suites import Cells, Suite
from provisor.manifest.toolkits import match_versions
from provisor.manifest.values import origin
from provisor.planning.model import Cell, Plan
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


PLACEHOLDER = re.compile(r"\{(project|files|packages|sdk)\}")


def check_suites(manifest: Manifest) -> None:
    check_filters(manifest)
    for name, suite in manifest.tests.items():
        if not any(command_of(suite)[:1]):
            raise UsageError(f'suite "{name}" has an empty command. Fill it in.', suite.origins["command"])
        if suite.runner and suite.runner not in manifest.ci.runners:
            raise UsageError(
                f'ci.runners has no runner "{suite.runner}". {suggest(suite.runner, manifest.ci.runners)}',
                origin(suite.runner),
            )


def command_of(suite: Suite) -> list[str]:
    return words_of(suite.command)


def needs_gpu(manifest: Manifest, suite: Suite) -> bool:
    return suite.gpu or bool(suite.runner and manifest.ci.runners[suite.runner].gpu)


def suites_of(manifest: Manifest, cell: Cell, pipeline: str | None) -> dict[str, Suite]:
    def is_for(suite: Suite, when: Cells) -> bool:
        # Unless it is asked for by name, a cell with no GPU code gets no GPU, and one that no runner can run no test.
        if needs_gpu(manifest, suite) and not (cell.toolkit or when.flavor or when.provider):
            return False
        return (bool(when.platform) or not cell.platform.is_custom) and matches_filter(when, cell, pipeline)

    return {
        name: suite
        for name, suite in manifest.tests.items()
        if any(is_for(suite, when) for when in suite.when or [Cells()])
    }


def installed_kinds(suite: Suite, plan: Plan, cell: Cell) -> tuple[str, ...]:
    if suite.install is not None:
        return suite.install
    return tuple(kind for kind in ("wheel", "sdk") if kind in plan.kinds_of(cell))[:1]


def wheels_of(cell: Cell) -> tuple[str, ...]:
    """The distributions that make up the cell once it is installed, whichever cells pack them."""
    return (cell.wheel_name, *(plugin.name for plugin in (cell.split.plugins if cell.split else ())))


def suppliers(cell: Cell, cells: Sequence[Cell]) -> list[Cell]:
    """In the split layout, the other cells that pack some of this one's wheels."""
    wanted = set(wheels_of(cell)) - set(cell.wheel_names)
    if not wanted:
        return []
    return [other for other in cells if other.platform == cell.platform and not wanted.isdisjoint(other.wheel_names)]
