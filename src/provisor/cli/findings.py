"""Shows a report of the validator."""

import os
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path

from provisor.audit.findings import Finding, Report, Severity
from provisor.cli.output import print_json, print_line, printable
from provisor.cli.parsing import add_checks, waivers
from provisor.support.files import size_text

_GITHUB_TEXT = {"%": "%25"}
_GITHUB_PROPERTY = {**_GITHUB_TEXT, ":": "%3A", ",": "%2C"}
_AZURE_TEXT = {"%": "%AZP25"}
_AZURE_PROPERTY = {**_AZURE_TEXT, ";": "%3B", "]": "%5D"}
_MOST = 50  # Both systems show fewer than this.


def is_azure() -> bool:
    return os.environ.get("TF_BUILD", "").lower() == "true"


def summary_upload(path: Path) -> str:
    return f"##vso[task.uploadsummary]{_escaped(str(path), _AZURE_TEXT)}"


def format_annotations(report: Report) -> Iterator[str]:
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


__all__ = ["add_checks", "annotate", "show", "waivers"]

_STYLES = {Severity.ERROR: "bold red", Severity.WARNING: "yellow", Severity.NOTE: "cyan"}
_SHOWN_PER_GROUP = 8


def show(report: Report, *, json: bool = False, sarif: bool = False, quiet: bool = False) -> None:
    """`quiet` leaves out the notes, and the packages that have nothing worse."""
    if sarif:
        from provisor.audit.sarif import to_sarif

        print_json(to_sarif(report))
    elif json:
        print_json(report.to_json())
    else:
        _print_for_a_person(report, quiet=quiet)
    annotate(report, beside_json=json or sarif)


def annotate(report: Report, *, beside_json: bool) -> None:
    for line in format_annotations(report):
        print(line, file=sys.stderr if beside_json else sys.stdout)


def _print_for_a_person(report: Report, *, quiet: bool) -> None:
    """Findings of one rule with one fix are shown together, the fix once."""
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
                first, *output = [finding.sentence] if path in sizes else finding.sentence.split("\n")
                print_line("\n      | ".join([f"    {printable(first)}", *map(printable, output)]))
            if len(group) > _SHOWN_PER_GROUP:
                print_line((f"    and {len(group) - _SHOWN_PER_GROUP} more, which --json lists", "dim"))
            print_line(f"    fix: {printable(fix)}")
        waived = Counter((item.rule, item.waiver or "") for item in report.waived if item.artifact == path)
        for (rule, reason), count in waived.items():
            print_line((f"  waived {rule} ({count}): {printable(reason)}", "dim"))
    if any(finding.severity is not Severity.NOTE and finding.artifact in sizes for finding in report.findings):
        print_line(("\n`provisor explain RULE` says more about a rule.", "dim"))
