"""Reads and writes install records, in which a pipeline's jobs tell the release check what they installed."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from provisor.audit.findings import Finding, Severity
from provisor.audit.registry import load_rules
from provisor.support.errors import Location, UsageError
from provisor.support.files import display, walk_files, write_text

FORMAT = 1
RECORD_FILE = "provisor-installed.json"


@dataclass(frozen=True)
class Installation:
    """One attempt to install a package and load its code."""

    sha256: str
    platform: str | None
    """The machine that it was installed on, or None if it was skipped."""
    findings: tuple[Finding, ...]
    """Before any waiver is applied."""

    @property
    def ok(self) -> bool:
        return all(finding.severity is not Severity.ERROR for finding in self.findings)


def write_record(folder: Path, installations: Iterable[Installation]) -> None:
    document = {"format": FORMAT, "installations": [asdict(item) for item in installations]}
    write_text(folder / RECORD_FILE, json.dumps(document, indent=2) + "\n")


def read_records(folder: Path, *, ignores_top: bool = False) -> list[Installation]:
    """Read the records in a folder, at any depth."""
    if not folder.is_dir():
        raise UsageError(f"there is no folder {display(folder)}. Give the one that has the jobs' {RECORD_FILE}.")
    paths = [path for path in walk_files(folder) if path.name == RECORD_FILE]
    return [item for path in sorted(paths) if not (ignores_top and path.parent == folder) for item in _read(path)]


def _read(path: Path) -> list[Installation]:
    try:
        match json.loads(path.read_bytes()):
            case {"format": number, "installations": list(entries)} if number == FORMAT:
                return list(map(_parse_installation, entries))
        raise ValueError
    except (ValueError, RecursionError):
        message = f"this is not an install record of format {FORMAT}. Run `provisor ci install` again, or remove it."
        raise UsageError(message, Location(display(path))) from None


def _parse_installation(entry: object) -> Installation:
    match entry:
        case {"sha256": str(sha256), "platform": str() | None as platform, "findings": list(findings)}:
            return Installation(sha256, platform, tuple(map(_parse_finding, findings)))
    raise ValueError


def _parse_finding(entry: object) -> Finding:
    match entry:
        case {
            "rule": str(rule),
            "severity": str(severity),
            "artifact": str(artifact),
            "member": str() | None as member,
            "message": str(message),
            "fix": str(fix),
        } if rule in load_rules():
            return Finding(rule, Severity(severity), artifact, member, message, fix)
    raise ValueError
