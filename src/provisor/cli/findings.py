"""Shows a report of the validator."""

import sys
from collections import Counter
from itertools import groupby

from provisor.audit.findings import Report, Severity
from provisor.cli.annotations import annotations
from provisor.cli.checks import add_checks, waivers
from provisor.cli.output import print_json, print_line, printable
from provisor.support.files import size_text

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
    for line in annotations(report):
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
