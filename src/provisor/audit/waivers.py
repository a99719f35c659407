"""Findings that someone has looked at and accepted."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from provisor.audit.findings import Finding
from provisor.support.errors import UsageError, suggest
from provisor.support.globs import matcher

if TYPE_CHECKING:
    from provisor.manifest.model import Waiver


def check_waivers(waivers: Iterable[Waiver]) -> None:
    for waiver in waivers:
        from provisor.audit.rules.folder import CHANGE_PREFIX, all_rules, how_to_accept
        from provisor.manifest.values import origin

        if waiver.rule not in all_rules():
            raise UsageError(
                f'there is no rule "{waiver.rule}". {suggest(waiver.rule, list(all_rules()))}', origin(waiver.rule)
            )
        if waiver.rule.startswith(CHANGE_PREFIX):
            fix = f"List the change under release.accept, or pass {how_to_accept(waiver.rule)}."
            raise UsageError(f"{waiver.rule} is accepted, not waived. {fix}", origin(waiver.rule))
        if not waiver.reason.strip():
            raise UsageError(f"the waiver of {waiver.rule} has no reason. Say why it is safe.", origin(waiver.reason))
        try:
            matcher(waiver.path)
        except ValueError:
            raise UsageError(f'"{waiver.path[0]}" is not a path pattern. Write it as in a .gitignore file.') from None


def apply_waivers(findings: Iterable[Finding], waivers: Sequence[Waiver]) -> tuple[list[Finding], list[Finding]]:
    """The findings that stand, and those that are waived, each with its reason."""
    tests = [(waiver, matcher(waiver.path)) for waiver in waivers]
    standing, waived = [], []
    for finding in findings:
        paths = [finding.member or "", finding.artifact.replace("\\", "/").rpartition("/")[2]]
        reasons = (
            waiver.reason
            for waiver, matches in tests
            if waiver.rule == finding.rule and (not waiver.path or any(map(matches, filter(None, paths))))
        )
        if reason := next(reasons, None):
            waived.append(replace(finding, waiver=reason))
        else:
            standing.append(finding)
    return standing, waived
