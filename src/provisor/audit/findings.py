"""What the rules report."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from provisor.manifest.model import Waiver


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"

    @property
    def rank(self) -> int:
        """The gravest first."""
        return list(Severity).index(self)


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

    @property
    def sentence(self) -> str:
        return f"{self.member or 'The package'} {self.message}."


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
        """The same report, for artifacts that now have other paths."""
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
            "findings": [asdict(finding) for finding in self.findings],
            "waived": [asdict(finding) for finding in self.waived],
        }


@dataclass(frozen=True, kw_only=True)
class Checks:
    """How far to go, and what to let pass."""

    resolve: bool = False
    install: bool = False
    strict: bool = False
    waivers: tuple[Waiver, ...] = ()
    tools: Mapping[str, Path] = field(default_factory=dict)
    """The tool to install each kind with. By default the machine's, or else one that is fetched."""
