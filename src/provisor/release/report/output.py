"""Lays a view out as a page, or as a summary."""

from pathlib import Path

from provisor.release.report.findings import STATES
from provisor.release.report.packages import SUPPORT
from provisor.release.report.rendering import render
from provisor.release.report.views import ReportView
from provisor.support.about import __version__

_SUMMARY_BYTES = 900_000  # GitHub drops a step's summary of more than 1 MiB.
_ICONS = {"ok": "✅", "warning": "⚠️", "error": "❌", "missing": "❓", "skipped": "⏭️", "note": "💬", "waived": "☑️"}


def page(view: ReportView, replacements: Path | None = None) -> str:
    return render("report.html", replacements, view=view, marks=STATES, support=SUPPORT, provisor=__version__)


def summary(view: ReportView) -> str:
    data = render("summary.md", None, view=view, icons=_ICONS, support=SUPPORT).encode()
    if len(data) > _SUMMARY_BYTES:
        data = data[:_SUMMARY_BYTES].rpartition(b"\n")[0] + b"\n\nThe rest is in the HTML report.\n"
    return data.decode()
