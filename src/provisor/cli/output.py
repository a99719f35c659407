"""Print lines, tables and JSON. rich doubles a short command's time, so it is loaded only for colour or a terminal."""

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

Part = str | tuple[str, str]
"""Text, or text and its rich style."""

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]|#(?=#(vso)?\[)|^:(?=:)")


def is_terminal(*, stderr: bool = False) -> bool:
    """Return whether the stream is a terminal that can move its cursor."""
    return (sys.stderr if stderr else sys.stdout).isatty() and os.environ.get("TERM") not in ("dumb", "unknown")


def has_colour(*, stderr: bool = False) -> bool:
    """Return whether to use colour, per no-color.org and force-color.org. NO_COLOR wins, as in Python itself."""
    return not os.environ.get("NO_COLOR") and (bool(os.environ.get("FORCE_COLOR")) or is_terminal(stderr=stderr))


def create_console(*, stderr: bool = False) -> "Console":
    """Create a rich console that never reads text as markup, and never wraps lines in a log."""
    from rich.console import Console

    is_live, colour = is_terminal(stderr=stderr), has_colour(stderr=stderr)
    return Console(
        stderr=stderr,
        markup=False,
        emoji=False,
        highlight=False,
        soft_wrap=True,
        width=None if is_live else 100_000,
        force_terminal=is_live,
        no_color=not colour,
        color_system=("auto" if is_live else "standard") if colour else None,
    )


def printable(text: str) -> str:
    """Escape whatever a terminal or a CI system would interpret in untrusted text."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def styled(*parts: Part) -> "Text":
    from rich.text import Text

    return Text.assemble(*parts)


def print_line(*parts: Part, stderr: bool = False) -> None:
    if has_colour(stderr=stderr):
        create_console(stderr=stderr).print(styled(*parts))
    else:
        print("".join(map(_plain, parts)), file=sys.stderr if stderr else sys.stdout, flush=stderr)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Part]]) -> None:
    if is_terminal() or has_colour():
        lines = _render_rich_table(headings, rows)
    else:
        texts = [headings, *([_plain(cell) for cell in row] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)) for row in texts]
    print("\n".join(line.rstrip() for line in lines))


def _render_rich_table(headings: Sequence[str], rows: Iterable[Sequence[Part]]) -> list[str]:
    from rich.table import Column, Table

    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(styled, row))
    out = create_console()
    with out.capture() as capture:
        out.print(table, soft_wrap=False)
    return capture.get().splitlines()


def _plain(part: Part) -> str:
    return part[0] if isinstance(part, tuple) else part
