"""The --html and --summary flags, and the job summary on GitHub Actions and Azure Pipelines."""

import argparse
import os
import sys
from pathlib import Path
from tempfile import gettempdir
from typing import TYPE_CHECKING

from provisor.cli.findings import format_summary_upload, is_azure
from provisor.cli.output import printable
from provisor.cli.parsing import Parser
from provisor.planning.artifacts import kind_of
from provisor.release.report.recognizing import HEAD_BYTES, is_report
from provisor.support.errors import UsageError
from provisor.support.files import display, write_text
from provisor.support.ownership import check_replaceable

if TYPE_CHECKING:
    from provisor.release.report.views import ReportView


def add_reports(parser: Parser, *, html: bool = True) -> None:
    if html:
        parser.add_argument("--html", type=_parse_report_path, metavar="FILE", help="also write a self-contained page")
    parser.add_argument("--summary", type=_parse_report_path, metavar="FILE", help="also write a summary in Markdown")
    parser.set_defaults(html=None)


def _parse_report_path(text: str) -> Path:
    """Parse a report's path. A forgotten file name must not cause the next argument to be overwritten."""
    path = Path(text)
    if path.is_dir() or kind_of(path) or path.suffix.lower() == ".gz":
        raise UsageError(f"a report cannot be written to {display(path)}. Give a name such as report.html.")
    check_replaceable(path, is_report, "Remove it, or give the report another name.", HEAD_BYTES)
    return path


def _find_summary_targets() -> tuple[str | None, str | None]:
    """Return GitHub's step summary file and Azure's temporary folder for the job, or None for each."""
    azure = (os.environ.get("AGENT_TEMPDIRECTORY") or gettempdir()) if is_azure() else None
    return os.environ.get("GITHUB_STEP_SUMMARY"), azure


def is_report_requested(args: argparse.Namespace) -> bool:
    """Return whether to write a report. GitHub Actions and Azure Pipelines always get the summary."""
    return any([args.html, args.summary, *_find_summary_targets()])


def write_reports(args: argparse.Namespace, view: "ReportView") -> None:
    from provisor.release.report.views import render_page, render_summary

    github, azure = _find_summary_targets()
    is_document = args.json or getattr(args, "sarif", False)
    if args.html:
        write_text(args.html, render_page(view))
        print(f"Wrote {printable(display(args.html))}", file=sys.stderr)
    if args.summary:
        write_text(args.summary, render_summary(view))
    try:
        if github:
            with Path(github).open("a", encoding="utf-8", newline="\n") as file:
                file.write(render_summary(view))
        elif azure:
            path = Path(azure, os.urandom(16).hex(), f"{view.kind}.md").absolute()
            write_text(path, render_summary(view))
            print(format_summary_upload(path), file=sys.stderr if is_document else sys.stdout)
    except OSError as error:
        print(f"warning: the job's summary cannot be written: {error.strerror}.", file=sys.stderr)
