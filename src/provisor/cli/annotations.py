"""The log commands with which GitHub Actions and Azure Pipelines show findings and summaries on a run's page."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from provisor.audit.findings import Finding, Report, Severity
from provisor.cli.output import printable

_GITHUB_TEXT = {"%": "%25"}
_GITHUB_PROPERTY = {**_GITHUB_TEXT, ":": "%3A", ",": "%2C"}
_AZURE_TEXT = {"%": "%AZP25"}
_AZURE_PROPERTY = {**_AZURE_TEXT, ";": "%3B", "]": "%5D"}
_MOST = 50  # Both systems show fewer than this.


def is_azure() -> bool:
    return os.environ.get("TF_BUILD", "").lower() == "true"


def summary_upload(path: Path) -> str:
    return f"##vso[task.uploadsummary]{_escaped(str(path), _AZURE_TEXT)}"


def annotations(report: Report) -> Iterator[str]:
    """Nothing outside those two systems."""
    for finding in sorted(report.findings, key=lambda item: list(Severity).index(item.severity))[:_MOST]:
        if os.environ.get("GITHUB_ACTIONS") == "true":
            level = "notice" if finding.severity is Severity.NOTE else finding.severity
            place = f"file={_escaped(finding.artifact, _GITHUB_PROPERTY)},title={finding.rule}"
            yield f"::{level} {place}::{_text(finding, _GITHUB_TEXT)}"
        elif is_azure() and finding.severity is not Severity.NOTE:
            place = f"sourcepath={_escaped(finding.artifact, _AZURE_PROPERTY)};code={finding.rule}"
            yield f"##vso[task.logissue type={finding.severity};{place};]{_text(finding, _AZURE_TEXT)}"


def _text(finding: Finding, escapes: Mapping[str, str]) -> str:
    return _escaped(f"{finding.sentence} {finding.fix}", escapes)


def _escaped(text: str, escapes: Mapping[str, str]) -> str:
    return printable(text).translate({ord(character): escape for character, escape in escapes.items()})
