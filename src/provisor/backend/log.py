"""Plain lines on standard error, which a front end shows as they come or keeps for a failure."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from provisor.audit.findings import Report, Severity
from provisor.support.events import Reporter


def say(text: str) -> None:
    encoding = sys.stderr.encoding or "ascii"
    sys.stderr.write(text.encode(encoding, "backslashreplace").decode(encoding) + "\n")
    sys.stderr.flush()


class Log(Reporter):
    """It shows all that the tools print, since the build folder and its log are usually gone afterwards."""

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        say(f"* {title}")
        yield

    def output(self, line: str) -> None:
        say(line)

    def note(self, text: str) -> None:
        say(text)

    def warn(self, text: str) -> None:
        say(f"warning: {text}")


def show_findings(report: Report) -> None:
    for finding in report.findings:
        if finding.severity is not Severity.NOTE:
            say(f"{finding.severity.value} {finding.rule}: {finding.sentence}\n  fix: {finding.fix}")
