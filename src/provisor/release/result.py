"""All that checking a release has found."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from provisor.audit.findings import Report
from provisor.release.diff.model import Diff
from provisor.release.facts import PackageFacts
from provisor.release.index import Index
from provisor.release.inventory import Inventory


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
