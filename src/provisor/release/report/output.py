"""Lays a view out as a page, or as a summary."""

import re
from pathlib import Path

from provisor.release.report.findings import STATES
from provisor.release.report.packages import SUPPORT
from provisor.release.report.views import ReportView
from provisor.support.about import __version__
from provisor.support.templates import Templates

# Control characters, halves of surrogate pairs, and the marks that reverse the direction of what follows them.
_UNSEEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def _visible(value: object) -> str:
    return _UNSEEN.sub(lambda match: ascii(match[0])[1:-1], str(value))


def _markdown(value: object) -> str:
    """On one line, as a table's cell must be. Entities, since Azure's Markdown takes few backslash escapes."""
    text = " ".join(_visible(value).split())
    marks = r"[\\`*\[\]<>&|~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|^[-+]|(?<=\d)[.)](?= )"
    return re.sub(marks, lambda match: f"&#{ord(match[0])};", text)


def render(name: str, replacements: Path | None, /, **values: object) -> str:
    """A project's own folder may replace any of the templates by name."""
    literal = _markdown if name.endswith(".md") else _visible
    return Templates("packaging", replacements, literal).render(name, **values).decode()


_SUMMARY_BYTES = 900_000  # GitHub drops a step's summary of more than 1 MiB.
_ICONS = {"ok": "✅", "warning": "⚠️", "error": "❌", "missing": "❓", "skipped": "⏭️", "note": "💬", "waived": "☑️"}


def page(view: ReportView, replacements: Path | None = None) -> str:
    return render("report.html", replacements, view=view, marks=STATES, support=SUPPORT, provisor=__version__)


def summary(view: ReportView) -> str:
    data = render("summary.md", None, view=view, icons=_ICONS, support=SUPPORT).encode()
    if len(data) > _SUMMARY_BYTES:
        data = data[:_SUMMARY_BYTES].rpartition(b"\n")[0] + b"\n\nThe rest is in the HTML report.\n"
    return data.decode()
