"""What the rules report."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from typing import Any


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

    def moved(self, paths: Mapping[str, str]) -> "Report":
        """The same report, for artifacts that now have other paths."""
        return replace(
            self,
            artifacts=tuple(replace(item, path=paths[item.path]) for item in self.artifacts),
            findings=tuple(replace(item, artifact=paths[item.artifact]) for item in self.findings),
            waived=tuple(replace(item, artifact=paths[item.artifact]) for item in self.waived),
        )

    def joined(self, other: "Report") -> "Report":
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
