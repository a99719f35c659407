"""One piece of work in progress, in words and as a live line."""

import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from provisor.cli.output import printable
from provisor.support.files import size_text

if TYPE_CHECKING:
    from rich.console import RenderableType

_BYTES = "bytes"
_BAR_WIDTH = 20


@dataclass(eq=False)
class Activity:
    title: str
    start: float = field(default_factory=time.monotonic)
    progress: tuple[int, int, str] | None = None
    """What `Reporter.progress` was last told. It is one value because another thread reads it."""

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.start

    @property
    def detail(self) -> str:
        if self.progress is None:
            return ""
        done, total, text = self.progress
        if text.partition(" ")[0] == _BYTES:
            amount = f"{size_text(done)} of {size_text(total)}" if total else size_text(done)
            return printable(f"{amount}  {text.removeprefix(_BYTES).removeprefix(' of').strip()}".rstrip())
        return printable(f"[{done}/{total or '?'}] {text}")

    def drawn(self) -> "RenderableType":
        from rich.progress_bar import ProgressBar
        from rich.table import Column, Table
        from rich.text import Text

        done, total, _ = self.progress or (0, 0, "")
        fixed = (Column(no_wrap=True), Column(width=_BAR_WIDTH), Column(no_wrap=True))
        line = Table.grid(*fixed, Column(no_wrap=True, overflow="crop", ratio=1), padding=(0, 1), expand=True)
        line.add_row(
            Text(f"  {printable(self.title)}"),
            ProgressBar(total or None, done, _BAR_WIDTH),
            Text(f"{self.seconds:.0f} s", "dim"),
            Text(self.detail),
        )
        return line
