"""The flags that ask for a page or a summary, and the handing of a summary to the CI system."""

import argparse
import os
import sys
from pathlib import Path
from tempfile import gettempdir

from provisor.cli.findings import is_azure, summary_upload
from provisor.cli.output import printable
from provisor.cli.parsing import Parser
from provisor.planning.artifacts import kind_of
from provisor.release.report.views import ReportView
from provisor.support.errors import UsageError
from provisor.support.files import display, write_text


def add_reports(parser: Parser, *, html: bool = True) -> None:
    if html:
        parser.add_argument("--html", type=_output, metavar="FILE", help="also write a self-contained page")
    parser.add_argument("--summary", type=_output, metavar="FILE", help="also write a summary in Markdown")
    parser.set_defaults(html=None)


def _output(text: str) -> Path:
    """A forgotten file name would make the next argument the page, and a package would be written over."""
    path = Path(text)
    if path.is_dir() or kind_of(path) or path.suffix.lower() == ".gz":
        raise UsageError(f"a report cannot be written to {display(path)}. Give a name such as report.html.")
    return path


def _job_page() -> tuple[str | None, str | None]:
    """GitHub's file for the step's summary, and Azure's folder for the job's own files."""
    azure = (os.environ.get("AGENT_TEMPDIRECTORY") or gettempdir()) if is_azure() else None
    return os.environ.get("GITHUB_STEP_SUMMARY"), azure


def wants_reports(args: argparse.Namespace) -> bool:
    """On GitHub Actions and Azure Pipelines, the job's page gets the summary unasked."""
    return any([args.html, args.summary, *_job_page()])


def write_reports(args: argparse.Namespace, view: "ReportView") -> None:
    from provisor.release.report.output import page, summary

    github, azure = _job_page()
    is_document = args.json or getattr(args, "sarif", False)
    if args.html:
        write_text(args.html, page(view))
        print(f"Wrote {printable(display(args.html))}", file=sys.stderr)
    if args.summary:
        write_text(args.summary, summary(view))
    try:
        if github:
            with Path(github).open("a", encoding="utf-8", newline="\n") as file:
                file.write(summary(view))
        elif azure:
            path = Path(azure, os.urandom(16).hex(), f"{view.kind}.md").absolute()
            write_text(path, summary(view))
            print(summary_upload(path), file=sys.stderr if is_document else sys.stdout)
    except OSError as error:
        print(f"warning: the job's summary cannot be written: {error.strerror}.", file=sys.stderr)
