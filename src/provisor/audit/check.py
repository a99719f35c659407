"""Runs every rule over a set of artifacts.

The rules are imported late, while other threads are already inflating.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from provisor.audit.artifact import Artifact
from provisor.audit.findings import Checked, Finding, Report
from provisor.audit.members import ReadOptions
from provisor.audit.reading import read_artifacts
from provisor.audit.registry import load_rules
from provisor.audit.waivers import apply_waivers, check_waivers
from provisor.support.events import Reporter

if TYPE_CHECKING:
    from provisor.manifest.model import Waiver
    from provisor.planning.model import Plan


@dataclass(frozen=True, kw_only=True)
class Checks:
    """How far to go, and what to let pass."""

    resolve: bool = False
    install: bool = False
    strict: bool = False
    waivers: tuple[Waiver, ...] = ()
    dotnet: Path | None = None
    """The program to restore NuGet packages with. By default the machine's, or else one that is fetched."""


def examine(path: Path, plan: Plan | None = None) -> Artifact:
    """All that can be learnt by reading the file."""
    return examine_all([path], plan, Reporter())[0]


def examine_all(
    paths: Sequence[Path],
    plan: Plan | None,
    reporter: Reporter,
    keep: Collection[str] = (),
    meanwhile: Callable[[Artifact], None] | None = None,
) -> list[Artifact]:
    """`keep` has the names of other files whose text the caller will want."""
    modules = {f"{cell.settings.wheel.build_info.rpartition('.')[2]}.py" for cell in plan.cells} if plan else set()
    artifacts = read_artifacts(paths, ReadOptions(keep={*modules, *keep}), reporter, meanwhile=meanwhile)
    from provisor.audit.matching import cells_of
    from provisor.audit.targets import add_link_graphs

    return [
        add_link_graphs(
            replace(artifact, cells=tuple(cells_of(artifact, plan)) if plan and not artifact.damage else ())
        )
        for artifact in artifacts
    ]


def check(paths: Sequence[Path], plan: Plan | None, checks: Checks, reporter: Reporter) -> Report:
    check_waivers(checks.waivers)
    return run_rules(examine_all(paths, plan, reporter, meanwhile=_get_ready), plan, checks, reporter)


def _get_ready(described: Artifact) -> None:
    """The slowest work that needs no large member: loading the rules, and rendering the description."""
    from provisor.packages.wheel.rules.upload import description_renders

    list(description_renders(described))


def run_rules(artifacts: Sequence[Artifact], plan: Plan | None, checks: Checks, reporter: Reporter) -> Report:
    from provisor.audit.registry import ArtifactSet
    from provisor.audit.rules.archive import UNREADABLE

    if checks.resolve or checks.install:
        from provisor.audit.smoke_test import run_install_checks

        artifacts = [
            run_install_checks(
                artifact,
                artifacts,
                reporter,
                resolve=checks.resolve,
                install=checks.install and _is_safe(artifact),
                dotnet=checks.dotnet,
            )
            for artifact in artifacts
        ]

    # Whatever another rule said of an unreadable archive would be noise.
    everything, readable = (
        ArtifactSet(artifacts, plan),
        ArtifactSet([item for item in artifacts if not item.damage], plan),
    )
    findings = [
        Finding(
            rule.id, problem.severity or rule.severity, str(artifact.path), problem.member, problem.message, problem.fix
        )
        for rule in load_rules().values()
        for artifact, problem in rule.check(everything if rule.id in UNREADABLE else readable)
    ]
    order = {str(artifact.path): index for index, artifact in enumerate(artifacts)}
    findings.sort(key=lambda item: (order[item.artifact], item.severity.rank, item.rule, item.fix))
    standing, waived = apply_waivers(dict.fromkeys(findings), checks.waivers)
    checked = (Checked(str(item.path), item.kind, item.size, item.sha256) for item in artifacts)
    return Report(tuple(checked), tuple(standing), checks.strict, tuple(waived))


def _is_safe(artifact: Artifact) -> bool:
    """A package that is damaged, or would write outside its folder, is not handed to an installer."""
    from provisor.audit.registry import ArtifactSet
    from provisor.audit.rules.archive import UNREADABLE

    release = ArtifactSet([artifact], None)
    return not any(next(load_rules()[name].check(release), None) for name in (*UNREADABLE, "archive-path"))
