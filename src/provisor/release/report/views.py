"""What each command's report says. The page and the job summary both lay out one of these."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any

from provisor.audit.findings import Report
from provisor.audit.registry import listed
from provisor.release.diff.model import (
    Diff,
    FileChange,
    PackageDiff,
    Row,
    binary_rows,
    binary_state,
    count_changes,
    counted,
    is_record,
    metadata_rows,
    size_change,
)
from provisor.release.packages import parse_filename
from provisor.release.report import packages
from provisor.release.report.findings import Group, Matrix, groups_of, matrix_of, states_of, tally
from provisor.release.report.packages import GpuTable, SizeMap
from provisor.release.result import RULE_PREFIX, ReleaseResult
from provisor.support.files import size_text

_MOST_CHANGED_FILES = 2000
_MOST_SYMBOLS = 40
_LINES_IN_A_FILE = 600
_LONGEST_LINE = 1000
_TEXT_IN_A_PAGE = 3_000_000
_LINE_KINDS = {"+": "in", "-": "out", "@": "at"}


@dataclass(frozen=True)
class FileView:
    path: str
    state: str
    note: str = ""
    lines: Sequence[tuple[str, str]] = ()
    """The kind and the text of each."""


@dataclass(frozen=True)
class PackageView:
    name: str
    old: str
    summary: str
    metadata: Sequence[Row]
    binaries: Sequence[tuple[str, str, Sequence[Row]]]
    files: Sequence[FileView]
    more: int


@dataclass(frozen=True)
class Changes:
    old: str
    new: str
    differs: bool
    risks: Sequence[tuple[str, str, str]]
    """The kind, the message and the packages."""
    files: Sequence[FileView]
    packages: Sequence[PackageView]


def changes_of(diff: Diff) -> Changes:
    texts = _Texts()
    return Changes(
        diff.old,
        diff.new,
        diff.differs,
        [(risk.kind, risk.message, "" if diff.is_one_package else listed(risk.packages, 3)) for risk in diff.risks],
        list(_files(diff, "", texts))[:_MOST_CHANGED_FILES],
        [_package(package, texts) for package in diff.packages],
    )


class _Texts:
    """Shows a text diff once, however many wheels have it, and only while the page has room."""

    def __init__(self) -> None:
        self._room = _TEXT_IN_A_PAGE
        self._shown: dict[str, str] = {}

    def view(self, change: FileChange, package: str) -> FileView:
        if change.diff is None or is_record(change.path):
            return FileView(change.path, "changed", size_change(change.old_size, change.new_size))
        lines = change.diff.split("\n")[2:-1]
        note = f"+{sum(line[0] == '+' for line in lines)} \N{MINUS SIGN}{sum(line[0] == '-' for line in lines)}"
        if (first := self._shown.setdefault(change.diff, package)) != package:
            return FileView(change.path, "changed", f"{note}, as in {first}")
        if self._room < 0:
            return FileView(change.path, "changed", f"{note}; provisor diff prints the lines")
        shown = [
            (
                _LINE_KINDS.get(line[0], "same"),
                line.removesuffix("\r")[:_LONGEST_LINE] + "…" * bool(line[_LONGEST_LINE:]),
            )
            for line in lines[:_LINES_IN_A_FILE]
        ]
        if rest := len(lines) - len(shown):
            shown.append(("at", f"and {counted(rest, 'more line')}, which provisor diff prints"))
        self._room -= sum(len(line) + 30 for _, line in shown)
        return FileView(change.path, "changed", note, shown)


def _files(diff: Diff | PackageDiff, package: str, texts: _Texts) -> Iterator[FileView]:
    yield from (FileView(path, "removed") for path in diff.removed)
    yield from (FileView(path, "added") for path in diff.added)
    yield from (texts.view(change, package) for change in diff.changed)


def _package(package: PackageDiff, texts: _Texts) -> PackageView:
    files = list(_files(package, package.new, texts))
    binaries = [
        (change.path, binary_state(change), rows)
        for change in package.binaries
        if (rows := list(binary_rows(change, _MOST_SYMBOLS)))
    ]
    summary = f"{size_change(package.old_size, package.new_size)}; {count_changes(package)}"
    metadata, more = metadata_rows(package), len(files[_MOST_CHANGED_FILES:])
    return PackageView(package.new, package.old, summary, metadata, binaries, files[:_MOST_CHANGED_FILES], more)


_MOST_FILES = 5000


@dataclass(frozen=True, kw_only=True)
class Table:
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    kinds: Sequence[str]
    """How each column is shown: path, text, number, hash or state."""
    is_open: bool = True


@dataclass(frozen=True, kw_only=True)
class ReportView:
    """A part that is None is left out."""

    kind: str
    title: str
    verdict: str = ""
    state: str = "ok"
    facts: Sequence[tuple[str, str]] = ()
    matrix: Matrix | None = None
    findings: Sequence[Group] | None = None
    sizes: Sequence[SizeMap] = ()
    gpus: GpuTable | None = None
    changes: Changes | None = None
    no_changes: str = ""
    tables: Sequence[Table] = ()


def release_view(result: ReleaseResult) -> ReportView:
    index, report = result.index, result.report
    inspections = {file: facts.inspection for file, facts in result.facts.items()}
    # A change that fails nothing is told among the changes.
    findings = tuple(
        item for item in report.findings if not (item.rule.startswith(RULE_PREFIX) and item.severity == "note")
    )
    facts = [
        ("Files", f"{len(index.artifacts)}, {size_text(sum(item.size for item in index.artifacts))}"),
        ("Findings", tally(findings) or "none"),
        *([(f"Since {result.diff.old}", _risk_count(result.diff))] if result.diff else []),
        *([("Signed", counted(signed, "package"))] if (signed := sum(item.signed for item in index.artifacts)) else []),
        *([("Commit", index.commit[:12])] if index.commit else []),
    ]
    files = [
        (item.file, item.kind + ", signed" * item.signed, size_text(item.size), item.sha256) for item in index.artifacts
    ]
    tools = [(tool.name, tool.version or "", f"{len(tool.files)}") for tool in index.toolchains]
    tables = [
        Table(
            title="Files",
            headings=("File", "Kind", "Size", "SHA-256"),
            rows=files,
            kinds=("path", "text", "number", "hash"),
        ),
        Table(title="Toolchains", headings=("Tool", "Version", "Wheels"), rows=tools, kinds=("text", "text", "number")),
    ]
    return ReportView(
        kind="Nightly" if index.nightly else "Release",
        title=f"{index.name} {index.version}",
        verdict="Ready to publish" if index.ok else "Not ready",
        state="ok" if index.ok else "error",
        facts=facts,
        matrix=matrix_of(result.inventory, states_of(report)),
        findings=groups_of(replace(report, findings=findings)),
        sizes=packages.size_maps(inspections),
        gpus=packages.gpu_table(inspections),
        changes=changes_of(result.diff) if result.diff else None,
        no_changes="" if result.diff else "It was compared with no previous release.",
        tables=[table for table in tables if table.rows],
    )


def validation_view(report: Report) -> ReportView:
    states, names = states_of(report), [PurePath(item.path).name for item in report.artifacts]
    rows = [
        (item.path, states[name], item.kind, size_text(item.size), item.sha256)
        for item, name in zip(report.artifacts, names, strict=True)
    ]
    headings, kinds = ("Package", "State", "Kind", "Size", "SHA-256"), ("path", "state", "text", "number", "hash")
    return ReportView(
        kind="Validation",
        title=names[0] if len(names) == 1 else counted(len(names), "package"),
        verdict="Passed" if report.ok else "Failed",
        state="ok" if report.ok else "error",
        facts=[
            ("Findings", tally(report.findings) or "none"),
            *([("Waived", f"{len(report.waived)}")] * bool(report.waived)),
        ],
        findings=groups_of(report),
        tables=[Table(title="Packages", headings=headings, rows=rows, kinds=kinds)],
    )


def inspection_view(file: str, inspection: Mapping[str, Any]) -> ReportView:
    facts = {
        "Size": packages.size_summary(inspection),
        "Platforms": ", ".join(inspection["platforms"]),
        "Needs at least": packages.needs_of(inspection),
    }
    largest = sorted(inspection["files"], key=lambda item: -item["size"])[:_MOST_FILES]
    tables = [
        Table(
            title="Binaries",
            headings=("File", "Kind", "Size", "Needs", "GPU code"),
            rows=packages.binary_table(inspection),
            kinds=("path", "text", "number", "path", "path"),
        ),
        Table(
            title="Dependencies",
            headings=("Requirement",),
            rows=[(text,) for text in inspection["dependencies"]],
            kinds=("path",),
        ),
        Table(
            title="Files" if len(largest) == len(inspection["files"]) else "Largest files",
            headings=("File", "Packed", "Unpacked"),
            rows=[(item["path"], size_text(item["stored_size"]), size_text(item["size"])) for item in largest],
            kinds=("path", "number", "number"),
            is_open=len(largest) <= 40,
        ),
    ]
    return ReportView(
        kind="Inspection",
        title=f"{inspection['name'] or file} {inspection['version'] or ''}".strip(),
        facts=[(name, text) for name, text in facts.items() if text],
        sizes=packages.size_maps({file: inspection}),
        gpus=packages.gpu_table({file: inspection}),
        tables=[table for table in tables if table.rows],
    )


def diff_view(diff: Diff) -> ReportView:
    old, new = (sum(getattr(item, side) for item in diff.packages) for side in ("old_size", "new_size"))
    count = (
        ("Files", count_changes(diff.packages[0]))
        if diff.is_one_package
        else ("Packages compared", f"{len(diff.packages)}")
    )
    return ReportView(
        kind="Comparison",
        title=_title(diff),
        verdict=_risk_count(diff).capitalize() if diff.differs else "No difference",
        state="warning" if diff.risks else "ok",
        facts=[("Compared with", diff.old), count, ("Size", size_change(old, new))],
        changes=changes_of(diff),
    )


def _title(diff: Diff) -> str:
    old, new = parse_filename(diff.old, Path), parse_filename(diff.new, Path)
    if not (diff.is_one_package and old.name and new.name):
        return f"{diff.old} → {diff.new}"
    return f"{old.name} {old.version} → {f'{new.name} ' * (old.family != new.family)}{new.version}"


def _risk_count(diff: Diff) -> str:
    return f"{counted(len(diff.risks), 'change')} could break users" if diff.risks else "no risky change"
