"""Renders a report view as an HTML page or a Markdown summary."""

import re
from pathlib import Path

from provisor.release.report.findings import STATES
from provisor.release.report.packages import SUPPORT
from provisor.release.report.views import ReportView
from provisor.support.about import __version__
from provisor.support.templates import Templates

# Control characters, halves of surrogate pairs, and the marks that reverse the direction of what follows them.
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def _escape_invisible(value: object) -> str:
    return _INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], str(value))


def _escape_markdown(value: object) -> str:
    """Escape text on one line for a table cell, with entities since Azure takes few backslash escapes."""
    text = " ".join(_escape_invisible(value).split())
    marks = r"[\\`*\[\]<>&|~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|^[-+]|(?<=\d)[.)](?= )"
    return re.sub(marks, lambda match: f"&#{ord(match[0])};", text)


_SUMMARY_BYTES = 900_000  # GitHub drops a step's summary of more than 1 MiB.
_ICONS = {"ok": "✅", "warning": "⚠️", "error": "❌", "missing": "❓", "skipped": "⏭️", "note": "💬", "waived": "☑️"}


def render_page(view: ReportView, replacements: Path | None = None) -> str:
    templates = Templates("packaging", replacements, _escape_invisible)
    return templates.render("report.html", view=view, marks=STATES, support=SUPPORT, provisor=__version__).decode()


def render_summary(view: ReportView) -> str:
    data = Templates("packaging", None, _escape_markdown).render("summary.md", view=view, icons=_ICONS, support=SUPPORT)
    if len(data) > _SUMMARY_BYTES:
        data = data[:_SUMMARY_BYTES].rpartition(b"\n")[0] + b"\n\nThe rest is in the HTML report.\n"
    return data.decode()
