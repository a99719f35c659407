"""Runs every rule over a set of artifacts."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from provisor.audit.artifact import Artifact
from provisor.audit.findings import Checked, Finding, Report, Severity
from provisor.audit.matching import cells_of
from provisor.audit.members import Wanted
from provisor.audit.reading import read_artifacts
from provisor.audit.registry import Release
from provisor.audit.rules import RULES
from provisor.audit.rules.archive import UNREADABLE
from provisor.audit.views import with_views
from provisor.audit.waivers import apply_waivers, check_waivers
from provisor.manifest.model import Waiver
from provisor.planning.model import Plan
from provisor.support.events import Reporter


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
    paths: Sequence[Path], plan: Plan | None, reporter: Reporter, keep: Collection[str] = ()
) -> list[Artifact]:
    """`keep` has the names of other files whose text the caller will want."""
    modules = {f"{cell.settings.wheel.build_info.rpartition('.')[2]}.py" for cell in plan.cells} if plan else set()
    return [
        with_views(replace(artifact, cells=tuple(cells_of(artifact, plan)) if plan and not artifact.damage else ()))
        for artifact in read_artifacts(paths, Wanted(keep={*modules, *keep}), reporter)
    ]


def check(paths: Sequence[Path], plan: Plan | None, checks: Checks, reporter: Reporter) -> Report:
    check_waivers(checks.waivers)
    return run_rules(examine_all(paths, plan, reporter), plan, checks, reporter)


def run_rules(artifacts: Sequence[Artifact], plan: Plan | None, checks: Checks, reporter: Reporter) -> Report:
    if checks.resolve or checks.install:
        from provisor.audit.proofs.prove import prove

        artifacts = [
            prove(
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
    everything, readable = Release(artifacts, plan), Release([item for item in artifacts if not item.damage], plan)
    findings = [
        Finding(
            rule.id, problem.severity or rule.severity, str(artifact.path), problem.member, problem.message, problem.fix
        )
        for rule in RULES.values()
        for artifact, problem in rule.check(everything if rule.id in UNREADABLE else readable)
    ]
    order = {str(artifact.path): index for index, artifact in enumerate(artifacts)}
    findings.sort(key=lambda item: (order[item.artifact], list(Severity).index(item.severity), item.rule, item.fix))
    standing, waived = apply_waivers(dict.fromkeys(findings), checks.waivers)
    checked = (Checked(str(item.path), item.kind, item.size, item.sha256) for item in artifacts)
    return Report(tuple(checked), tuple(standing), checks.strict, tuple(waived))


def _is_safe(artifact: Artifact) -> bool:
    """A package that is damaged, or would write outside its folder, is not handed to an installer."""
    release = Release([artifact], None)
    return not any(next(RULES[name].check(release), None) for name in (*UNREADABLE, "archive-path"))
