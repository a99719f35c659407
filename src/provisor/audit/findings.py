"""Findings, the report that collects them, and the waivers that accept them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from provisor.support.errors import UsageError, suggest
from provisor.support.files import compile_matcher

if TYPE_CHECKING:
    from provisor.manifest.model import Waiver


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"

    @property
    def rank(self) -> int:
        """The sort key that puts errors first."""
        return list(Severity).index(self)


@dataclass(frozen=True)
class RelatedFinding:
    """A finding that is reported as part of another, since both have one cause."""

    member: str | None
    message: str

    @property
    def sentence(self) -> str:
        return f"{self.member or 'The package'} {self.message}."


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    artifact: str
    member: str | None
    message: str
    fix: str
    waiver: str | None = None
    """The reason why it is accepted."""
    cause: str | None = None
    """What it may have in common with findings about other files, such as a missing library."""
    related: tuple[RelatedFinding, ...] = ()
    """The other findings of its group."""

    @property
    def own_sentence(self) -> str:
        return RelatedFinding(self.member, self.message).sentence

    @property
    def sentence(self) -> str:
        if not self.related:
            return self.own_sentence
        count = len(self.related)
        return f"{self.own_sentence} {count} more {'finding has' if count == 1 else 'findings have'} the same cause."

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "related": [asdict(item) for item in self.related]}


# How many findings of one rule and fix stay apart when they name no cause. Each error is worth reading for longer.
_MAX_SEPARATE = {Severity.ERROR: 20, Severity.WARNING: 8, Severity.NOTE: 8}


def group_by_cause(findings: Iterable[Finding]) -> list[Finding]:
    """Merge the findings that have one cause into the first of them. Waive first, since a waiver is for one file."""
    groups: dict[tuple[object, ...], list[Finding]] = {}
    for item in findings:
        groups.setdefault((item.artifact, item.severity, item.rule, item.fix, item.cause), []).append(item)
    merged = []
    for first, *others in groups.values():
        if first.cause is None and len(others) < _MAX_SEPARATE[first.severity]:
            merged += [first, *others]
        else:
            merged.append(replace(first, related=tuple(RelatedFinding(item.member, item.message) for item in others)))
    return merged


@dataclass(frozen=True)
class Checked:
    path: str
    kind: str
    size: int
    sha256: str


@dataclass(frozen=True)
class Report:
    artifacts: tuple[Checked, ...]
    findings: tuple[Finding, ...]
    strict: bool = False
    waived: tuple[Finding, ...] = ()

    @property
    def ok(self) -> bool:
        failing = (Severity.ERROR, Severity.WARNING) if self.strict else (Severity.ERROR,)
        return not any(finding.severity in failing for finding in self.findings)

    def moved(self, paths: Mapping[str, str]) -> Report:
        """Return the same report with the artifacts' paths replaced."""
        return replace(
            self,
            artifacts=tuple(replace(item, path=paths[item.path]) for item in self.artifacts),
            findings=tuple(replace(item, artifact=paths[item.artifact]) for item in self.findings),
            waived=tuple(replace(item, artifact=paths[item.artifact]) for item in self.waived),
        )

    def joined(self, other: Report) -> Report:
        return Report(
            self.artifacts + other.artifacts, self.findings + other.findings, self.strict, self.waived + other.waived
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "format": 1,
            "ok": self.ok,
            "artifacts": [asdict(artifact) for artifact in self.artifacts],
            "findings": [finding.to_json() for finding in self.findings],
            "waived": [finding.to_json() for finding in self.waived],
        }


@dataclass(frozen=True, kw_only=True)
class Checks:
    """Which optional checks to run, and which findings to accept."""

    resolve: bool = False
    install: bool = False
    strict: bool = False
    waivers: tuple[Waiver, ...] = ()
    tools: Mapping[str, Path] = field(default_factory=dict)
    """The tool to install each kind with. By default an installed one, or else one that is downloaded."""


def check_waivers(waivers: Iterable[Waiver]) -> None:
    for waiver in waivers:
        from provisor.audit.rules.folder import CHANGE_PREFIX, format_accept_flag, load_all_rules
        from provisor.manifest.values import origin

        if waiver.rule not in load_all_rules():
            raise UsageError(
                f'there is no rule "{waiver.rule}". {suggest(waiver.rule, list(load_all_rules()))}', origin(waiver.rule)
            )
        if waiver.rule.startswith(CHANGE_PREFIX):
            fix = f"List the change under release.accept, or pass {format_accept_flag(waiver.rule)}."
            raise UsageError(f"{waiver.rule} is accepted, not waived. {fix}", origin(waiver.rule))
        if not waiver.reason.strip():
            raise UsageError(f"the waiver of {waiver.rule} has no reason. Say why it is safe.", origin(waiver.reason))
        try:
            compile_matcher(waiver.path)
        except ValueError:
            raise UsageError(f'"{waiver.path[0]}" is not a path pattern. Write it as in a .gitignore file.') from None


def apply_waivers(findings: Iterable[Finding], waivers: Sequence[Waiver]) -> tuple[list[Finding], list[Finding]]:
    """Split findings into those that remain and those that are waived, each with its reason."""
    tests = [(waiver, compile_matcher(waiver.path)) for waiver in waivers]
    remaining, waived = [], []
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
            remaining.append(finding)
    return remaining, waived
