"""Which test suites a cell has, and which packages they need."""

import re
from collections.abc import Sequence

from provisor.manifest import commands
from provisor.manifest.model import Manifest
from provisor.manifest.suites import Cells, Suite
from provisor.manifest.values import origin
from provisor.planning.filters import check_filters, matches_filter
from provisor.planning.model import Cell, Plan
from provisor.support.errors import UsageError, suggest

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
    return commands.words_of(suite.command)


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
