"""Renders the report's templates, in which every value is text and never markup."""

import html
import re
import traceback
from collections.abc import Callable
from pathlib import Path

import jinja2

from provisor.support.errors import Location, UsageError
from provisor.support.files import data_dir, display

# Control characters, halves of surrogate pairs, and the marks that reverse the direction of what follows them.
_UNSEEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def _visible(value: object) -> str:
    return _UNSEEN.sub(lambda match: ascii(match[0])[1:-1], str(value))


def _html(value: object) -> str:
    return html.escape(_visible(value))


def _markdown(value: object) -> str:
    """On one line, as a table's cell must be. Entities, since Azure's Markdown takes few backslash escapes."""
    text = " ".join(_visible(value).split())
    marks = r"[\\`*\[\]<>&|~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|^[-+]|(?<=\d)[.)](?= )"
    return re.sub(marks, lambda match: f"&#{ord(match[0])};", text)


_ESCAPES: dict[str, Callable[[object], str]] = {".html": _html, ".md": _markdown}


def render(name: str, replacements: Path | None, /, **values: object) -> str:
    """A project's own folder may replace any of the templates by name."""
    escape = _ESCAPES[Path(name).suffix]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([*filter(None, [replacements]), data_dir("packaging")]),
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, jinja2.Undefined) else escape(value),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    try:
        return environment.get_template(f"{name}.j2").render(values)
    except jinja2.TemplateError as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.endswith(".j2")]
        where = Location(display(Path(frames[-1].filename)), frames[-1].lineno or 1) if frames else None
        raise UsageError(
            f"{str(error.message).rstrip('.')}. This template can use: {', '.join(values)}.", where
        ) from None
