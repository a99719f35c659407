"""Print a validation report, and annotate the CI run with its findings."""

import os
import sys
from collections import Counter
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path

from provisor.audit.findings import Finding, Report, Severity
from provisor.cli.output import print_json, print_line, printable
from provisor.support.files import size_text

_GITHUB_TEXT = {"%": "%25"}
_GITHUB_PROPERTY = {**_GITHUB_TEXT, ":": "%3A", ",": "%2C"}
_AZURE_TEXT = {"%": "%AZP25"}
_AZURE_PROPERTY = {**_AZURE_TEXT, ";": "%3B", "]": "%5D"}
_MAX_ANNOTATIONS = 50  # Both systems show fewer than this.
_STYLES = {Severity.ERROR: "bold red", Severity.WARNING: "yellow", Severity.NOTE: "cyan"}
_SHOWN_PER_GROUP = 8
_SHOWN_PER_CAUSE = 2


def is_azure() -> bool:
    return os.environ.get("TF_BUILD", "").lower() == "true"


def format_summary_upload(path: Path) -> str:
    return f"##vso[task.uploadsummary]{_escape(str(path), _AZURE_TEXT)}"


def _escape(text: str, escapes: Mapping[str, str]) -> str:
    return printable(text).translate({ord(character): escape for character, escape in escapes.items()})


def print_report(report: Report, *, json: bool = False, sarif: bool = False, quiet: bool = False) -> None:
    """Print a report. `quiet` omits notes, and packages that have only notes."""
    if sarif:
        from provisor.audit.sarif import to_sarif

        print_json(to_sarif(report))
    elif json:
        print_json(report.to_json())
    else:
        _print_text(report, quiet=quiet)
    annotate(report, beside_json=json or sarif)


def annotate(report: Report, *, beside_json: bool) -> None:
    """Print the log commands that put findings on the run's page, on GitHub Actions and Azure Pipelines only."""
    stream = sys.stderr if beside_json else sys.stdout
    for finding in sorted(report.findings, key=lambda item: list(Severity).index(item.severity))[:_MAX_ANNOTATIONS]:
        text = f"{finding.sentence} {finding.fix}"
        if os.environ.get("GITHUB_ACTIONS") == "true":
            level = "notice" if finding.severity is Severity.NOTE else finding.severity
            place = f"file={_escape(finding.artifact, _GITHUB_PROPERTY)},title={finding.rule}"
            print(f"::{level} {place}::{_escape(text, _GITHUB_TEXT)}", file=stream)
        elif is_azure() and finding.severity is not Severity.NOTE:
            place = f"sourcepath={_escape(finding.artifact, _AZURE_PROPERTY)};code={finding.rule}"
            print(f"##vso[task.logissue type={finding.severity};{place};]{_escape(text, _AZURE_TEXT)}", file=stream)


def _print_text(report: Report, *, quiet: bool) -> None:
    """Print the findings of each package, grouped by rule and fix."""
    sizes = {artifact.path: f"  {size_text(artifact.size)}" for artifact in report.artifacts}
    # A release has findings about its folder too.
    for path in dict.fromkeys([*sizes, *(finding.artifact for finding in (*report.findings, *report.waived))]):
        findings = [finding for finding in report.findings if finding.artifact == path]
        if quiet and not (findings := [item for item in findings if item.severity is not Severity.NOTE]):
            continue
        counts = Counter(finding.severity for finding in findings)
        summary = ", ".join(f"{count} {severity}{'s' * (count > 1)}" for severity, count in counts.items())
        if not findings or findings[0].severity is Severity.NOTE:
            verdict = (f"ok{', ' * bool(summary)}{summary}", "green")
        else:
            verdict = (summary, _STYLES[findings[0].severity])
        print_line((printable(path), "bold"), f"{sizes.get(path, '')}  ", verdict)
        for (severity, rule, fix), grouped in groupby(findings, lambda item: (item.severity, item.rule, item.fix)):
            group = list(grouped)
            print_line("  ", (severity.value, _STYLES[severity]), f" {rule}")
            for finding in group[:_SHOWN_PER_GROUP]:
                # Only a folder's findings quote what a command printed.
                first, *output = [finding.own_sentence] if path in sizes else finding.own_sentence.split("\n")
                print_line("\n      | ".join([f"    {printable(first)}", *map(printable, output)]))
                _print_related(finding)
            if len(group) > _SHOWN_PER_GROUP:
                print_line((f"    and {len(group) - _SHOWN_PER_GROUP} more, which --json lists", "dim"))
            print_line(f"    fix: {printable(fix)}")
        waived = Counter((item.rule, item.waiver or "") for item in report.waived if item.artifact == path)
        for (rule, reason), count in waived.items():
            print_line((f"  waived {rule} ({count}): {printable(reason)}", "dim"))
    if any(finding.severity is not Severity.NOTE and finding.artifact in sizes for finding in report.findings):
        print_line(("\n`provisor explain RULE` says more about a rule.", "dim"))


def _print_related(finding: Finding) -> None:
    """Print a few of a group's other messages, or else the files that have the same message."""
    if not finding.related:
        return
    others = {item.message: item for item in reversed(finding.related) if item.message != finding.message}
    shown = [item for item in finding.related if others.get(item.message) is item][:_SHOWN_PER_CAUSE]
    for item in shown:
        print_line(f"      {printable(item.sentence)}")
    if not others:
        shown = list(finding.related[:_SHOWN_PER_CAUSE])
        print_line(f"      The same in {printable(', '.join(item.member or 'the package' for item in shown))}")
    if hidden := len(finding.related) - len(shown):
        print_line((f"      and {hidden} more with this cause, which --json lists", "dim"))
