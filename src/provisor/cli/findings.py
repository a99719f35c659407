"""The flags that say how to validate, and the showing of a report."""

import argparse
import re
import sys
from collections import Counter
from itertools import groupby

from rich.text import Text

from provisor.audit.findings import Report, Severity
from provisor.cli.annotations import annotations
from provisor.cli.parsing import Parser
from provisor.cli.terminal import console, print_json, printable
from provisor.manifest.model import Waiver
from provisor.support.errors import UsageError
from provisor.support.files import size_text

_STYLES = {Severity.ERROR: "bold red", Severity.WARNING: "yellow", Severity.NOTE: "cyan"}
_SHOWN_PER_GROUP = 8


def add_checks(parser: Parser) -> None:
    add = parser.add_argument_group("how to validate").add_argument
    add("--resolve", action="store_true", help="fetch the dependencies, and look for needed libraries in them")
    add("--install", action="store_true", help="install, import and open the plugins; this runs the package's code")
    add("--strict", action="store_true", help="fail on warnings too")
    add(
        "--waive",
        action="append",
        default=[],
        metavar="RULE[:PATH]=REASON",
        help="accept a rule's findings; repeatable",
    )


def waivers(args: argparse.Namespace) -> tuple[Waiver, ...]:
    parsed = []
    for text in args.waive:
        match = re.fullmatch(r"([\w-]+)(?::([^=]+))?=(.*\S.*)", text, re.DOTALL)
        if not match:
            raise UsageError(f'--waive "{text}" has no reason. Write it as RULE=REASON or RULE:PATH=REASON.')
        parsed.append(Waiver(rule=match[1], path=(match[2].replace("\\", "/"),) if match[2] else (), reason=match[3]))
    return tuple(parsed)


def show(report: Report, *, json: bool = False, sarif: bool = False) -> None:
    if sarif:
        from provisor.audit.sarif import to_sarif

        print_json(to_sarif(report))
    elif json:
        print_json(report.to_json())
    else:
        _print_for_a_person(report)
    annotate(report, beside_json=json or sarif)


def annotate(report: Report, *, beside_json: bool) -> None:
    for line in annotations(report):
        print(line, file=sys.stderr if beside_json else sys.stdout)


def _print_for_a_person(report: Report) -> None:
    """Findings of one rule with one fix are shown together, the fix once."""
    out = console()
    sizes = {artifact.path: f"  {size_text(artifact.size)}" for artifact in report.artifacts}
    # A release has findings about its folder too.
    for path in dict.fromkeys([*sizes, *(finding.artifact for finding in (*report.findings, *report.waived))]):
        findings = [finding for finding in report.findings if finding.artifact == path]
        counts = Counter(finding.severity for finding in findings)
        summary = ", ".join(f"{count} {severity}{'s' * (count > 1)}" for severity, count in counts.items())
        if not findings or findings[0].severity is Severity.NOTE:
            verdict = (f"ok{', ' * bool(summary)}{summary}", "green")
        else:
            verdict = (summary, _STYLES[findings[0].severity])
        out.print(Text.assemble((printable(path), "bold"), f"{sizes.get(path, '')}  ", verdict))
        for (severity, rule, fix), grouped in groupby(findings, lambda item: (item.severity, item.rule, item.fix)):
            group = list(grouped)
            out.print(Text.assemble("  ", (severity.value, _STYLES[severity]), f" {rule}"))
            for finding in group[:_SHOWN_PER_GROUP]:
                # Only a folder's findings quote what a command printed.
                first, *output = [finding.sentence] if path in sizes else finding.sentence.split("\n")
                out.print("\n      | ".join([f"    {printable(first)}", *map(printable, output)]))
            if len(group) > _SHOWN_PER_GROUP:
                out.print(f"    and {len(group) - _SHOWN_PER_GROUP} more, which --json lists", style="dim")
            out.print(f"    fix: {printable(fix)}")
        waived = Counter((item.rule, item.waiver or "") for item in report.waived if item.artifact == path)
        for (rule, reason), count in waived.items():
            out.print(f"  waived {rule} ({count}): {printable(reason)}", style="dim")
    if any(finding.severity is not Severity.NOTE and finding.artifact in sizes for finding in report.findings):
        out.print("\n`provisor explain RULE` says more about a rule.", style="dim")
