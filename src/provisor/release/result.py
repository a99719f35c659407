"""All that checking a release has found."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from provisor.audit.artifact import Artifact
from provisor.audit.findings import Finding, Report, Severity
from provisor.audit.inspection import describe_artifact
from provisor.audit.link_graph import add_link_graphs
from provisor.audit.reading import read_artifact
from provisor.audit.registry import listed
from provisor.formats.wheel import SBOM_MEMBER as SBOM_MEMBER
from provisor.manifest.publishing import Accepted, RiskKind
from provisor.manifest.values import origin
from provisor.project.context import ORIGIN_FILE
from provisor.release.diff.model import Diff, Risk
from provisor.release.index import Index, Tool
from provisor.release.inventory import Inventory
from provisor.support.errors import UsageError

RULE_PREFIX = "diff-"
_FIXES: dict[RiskKind, str] = {
    "package": "Build it again",
    "platform": "Put the platform back in the manifest",
    "python": "Put that Python back in wheel.pythons",
    "architecture": "Put it back in the provider's architectures",
    "floor": "Build with the earlier toolchain and targets",
    "library": "Keep the library and its soname",
    "symbol": "Export the symbols again",
    "dependency": "Bundle the library or keep the extra",
    "size": "See what grew with `provisor inspect`",
}


def check_accepted(accepted: Iterable[Accepted]) -> None:
    for item in accepted:
        if not item.reason.strip():
            raise UsageError(f"the accepted {item.risk} change has no reason. Say why it is safe.", origin(item.reason))


def check_breaking_changes(
    risks: Iterable[Risk], failing: Collection[str], accepted: Sequence[Accepted], folder: str
) -> tuple[list[Finding], list[Finding]]:
    """The findings that stand, and those that are accepted. A kind that fails nothing is a note."""
    standing: list[Finding] = []
    waived: list[Finding] = []
    for risk in risks:
        reason = _reason(risk, [item for item in accepted if item.risk == risk.kind])
        fix = f"{_FIXES[risk.kind]}, or if this is meant, tell users and list it under release.accept."
        severity = Severity.ERROR if risk.kind in failing else Severity.NOTE
        where = f"{listed(risk.packages, 2)}:"
        finding = Finding(RULE_PREFIX + risk.kind, severity, folder, where, risk.message, fix, reason)
        (waived if reason else standing).append(finding)
    return standing, waived


def _reason(risk: Risk, accepted: Sequence[Accepted]) -> str | None:
    """Every one of its subjects must be covered, or else every one of its packages."""

    def why(name: str) -> str | None:
        fitting = (item for item in accepted if any(fnmatchcase(name, glob) for glob in item.match or ["*"]))
        return next((item.reason for item in fitting), None)

    for names in (risk.subjects, risk.packages):
        reasons = list(map(why, names))
        if reasons and all(reasons):
            return " ".join(dict.fromkeys(map(str, reasons)))
    return None


FACT_FILES = (SBOM_MEMBER.rpartition("/")[2], ORIGIN_FILE)
_UNSTATED = (ValueError, LookupError, TypeError, AttributeError, RecursionError, StopIteration)


@dataclass(frozen=True)
class PackageFacts:
    inspection: Mapping[str, Any]
    """As `provisor inspect --json` prints it."""
    tools: tuple[Tool, ...]
    commit: str | None
    """The one that it says it was built from."""


def read_facts(path: Path) -> PackageFacts:
    return facts_of(read_artifact(path, FACT_FILES))


def facts_of(artifact: Artifact) -> PackageFacts:
    """It must have been read with the texts of FACT_FILES."""
    return PackageFacts(
        describe_artifact(add_link_graphs(replace(artifact, cells=()))), tuple(_tools(artifact)), _commit(artifact)
    )


def toolchains_of(facts: Mapping[str, PackageFacts]) -> tuple[Tool, ...]:
    users: dict[Tool, list[str]] = {}
    for file, item in facts.items():
        for tool in dict.fromkeys(item.tools):
            users.setdefault(tool, []).append(file)
    ordered = sorted(users, key=lambda tool: (tool.name.lower(), tool.version or ""))
    return tuple(replace(tool, files=tuple(users[tool])) for tool in ordered)


def commit_of(facts: Mapping[str, PackageFacts], checked_out: str | None) -> str | None:
    """The packages' own word where they agree, since the project may have moved on."""
    stated = {item.commit for item in facts.values() if item.commit}
    return stated.pop() if len(stated) == 1 else checked_out


def other_commits(facts: Mapping[str, PackageFacts], checked_out: str | None, folder: str) -> Iterator[Finding]:
    stated = {file: item.commit for file, item in facts.items() if item.commit}
    expected = checked_out or next(iter(stated.values()), "")
    for file, commit in stated.items():
        if commit != expected:
            message = f"was built from commit {commit[:12]}, and not from {expected[:12]}"
            fix = "Build every package from the commit that is being released."
            yield Finding("release-commit", Severity.WARNING, folder, file, message, fix)


def _sbom(artifact: Artifact) -> Any:
    return json.loads(artifact.text(artifact.dist_info(SBOM_MEMBER)) or b"")


def _commit(artifact: Artifact) -> str | None:
    with suppress(*_UNSTATED):
        if artifact.kind == "sdist":
            path = next(path for path in artifact.files if path.partition("/")[2] == ORIGIN_FILE)
            commit = json.loads(artifact.text(path) or b"")["commit"]
        else:
            commit = _sbom(artifact)["metadata"]["component"]["pedigree"]["commits"][0]["uid"]
        return commit if isinstance(commit, str) else None
    return None


def _tools(artifact: Artifact) -> Iterator[Tool]:
    with suppress(*_UNSTATED):
        for tool in _sbom(artifact)["metadata"]["tools"]["components"]:
            version = str(tool["version"]) if tool.get("version") else None
            yield Tool(name=str(tool["name"]), version=version, type=str(tool.get("type", "application")))


@dataclass(frozen=True, kw_only=True)
class ReleaseResult:
    index: Index
    report: Report
    """The validator's findings, and those about the folder as a whole, whose artifact is the folder."""
    inventory: Inventory
    facts: Mapping[str, PackageFacts]
    diff: Diff | None
    """None when there was no previous release."""

    @property
    def ok(self) -> bool:
        return self.index.ok

    def to_json(self) -> dict[str, Any]:
        report = self.report.to_json()
        return self.index.to_json() | {
            "findings": report["findings"],
            "waived": report["waived"],
            "diff": self.diff.to_json() if self.diff else None,
        }
