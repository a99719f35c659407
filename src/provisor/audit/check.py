"""Runs every rule over a set of artifacts."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from provisor.audit.artifact import Artifact
from provisor.audit.findings import Checked, Checks, Finding, Report, apply_waivers, check_waivers
from provisor.audit.link_graph import add_link_graphs
from provisor.audit.members import ReadOptions
from provisor.audit.reading import read_artifacts
from provisor.audit.registry import ArtifactSet, load_rules
from provisor.audit.rules.archive import UNREADABLE
from provisor.planning.artifacts import match_artifacts
from provisor.support.events import Reporter

if TYPE_CHECKING:
    from provisor.planning.model import Plan


def examine_all(
    paths: Sequence[Path], plan: Plan | None, reporter: Reporter, keep: Collection[str] = ()
) -> list[Artifact]:
    """Read the packages and match them with the plan. `keep` names other files whose text the caller needs."""
    modules = {f"{cell.settings.wheel.build_info.rpartition('.')[2]}.py" for cell in plan.cells} if plan else set()
    artifacts = read_artifacts(paths, ReadOptions(keep={*modules, *keep}), reporter)
    return [add_link_graphs(_match(item, plan) if plan and not item.damage else item) for item in artifacts]


def _match(artifact: Artifact, plan: Plan) -> Artifact:
    planned = match_artifacts(plan.artifacts, artifact.id)
    is_meta = artifact.reader.is_meta_package(artifact, plan.artifacts)
    cells = [item.scope for item in planned if item.has_binaries and not is_meta]
    return replace(artifact, planned=tuple(planned), cells=tuple(cells))


def check(paths: Sequence[Path], plan: Plan | None, checks: Checks, reporter: Reporter) -> Report:
    check_waivers(checks.waivers)
    return run_rules(examine_all(paths, plan, reporter), plan, checks, reporter)


def run_rules(artifacts: Sequence[Artifact], plan: Plan | None, checks: Checks, reporter: Reporter) -> Report:
    if checks.resolve or checks.install:
        from provisor.audit.smoke_test import run_install_checks

        artifacts = [
            run_install_checks(item, artifacts, replace(checks, install=checks.install and _is_safe(item)), reporter)
            for item in artifacts
        ]

    # Whatever another rule said of an unreadable archive would be noise.
    everything = ArtifactSet(artifacts, plan)
    readable = ArtifactSet([item for item in artifacts if not item.damage], plan)
    findings = [
        Finding(rule.id, found.severity or rule.severity, str(artifact.path), found.member, found.message, found.fix)
        for rule in load_rules().values()
        for artifact, found in rule.check(everything if rule.id in UNREADABLE else readable)
    ]
    order = {str(artifact.path): index for index, artifact in enumerate(artifacts)}
    findings.sort(key=lambda item: (order[item.artifact], item.severity.rank, item.rule, item.fix))
    remaining, waived = apply_waivers(dict.fromkeys(findings), checks.waivers)
    checked = (Checked(str(item.path), item.kind, item.size, item.sha256) for item in artifacts)
    return Report(tuple(checked), tuple(remaining), checks.strict, tuple(waived))


def _is_safe(artifact: Artifact) -> bool:
    """Return whether an installer may be given the package: it is not corrupt, and stays inside its folder."""
    release = ArtifactSet([artifact], None)
    return not any(next(load_rules()[name].check(release), None) for name in (*UNREADABLE, "archive-path"))
