"""Shows progress on standard error."""

import argparse
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

from provisor.cli.output import Part, console, is_terminal, print_json, print_line, print_table, printable, styled
from provisor.support.events import Reporter
from provisor.support.files import size_text

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live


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


__all__ = ["Terminal", "console", "print_json", "print_table", "printable", "terminal"]

_HEARTBEAT_SECONDS = 10
_PATIENCE_SECONDS = 0.5


class Terminal(Reporter):
    """A live bar on a terminal; in a log, a line for each step and a sign of life in long ones."""

    def __init__(self, *, verbose: bool = False, dry_run: bool = False, quiet: bool = False) -> None:
        self._verbose = verbose
        self._dry_run = dry_run
        self._quiet = quiet
        self._draws = is_terminal(stderr=True) and not (verbose or dry_run or quiet)
        self._lock = threading.RLock()
        self._activities = [Activity("")]
        self._live: Live | None = None
        self._last_line = time.monotonic()

    @contextmanager
    def working(self, title: str) -> Iterator[Self]:
        """Brackets a command's work. Its bar comes only if that takes a while, and is gone before the results."""
        patience = threading.Timer(_PATIENCE_SECONDS, self._draw)
        with self._during(title):
            if self._draws:
                patience.start()
            try:
                yield self
            finally:
                patience.cancel()

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        start = self._last_line = time.monotonic()
        outcome = ("failed", "red")
        try:
            with self._during(title):
                self._draw()
                yield
            outcome = ("ok", "green")
        finally:
            if not (self._dry_run or self._quiet):
                self._say(f"  {printable(title):<28}{time.monotonic() - start:7.1f} s  ", outcome)

    def progress(self, done: int, total: int, text: str) -> None:
        activity = self._activities[-1]
        activity.progress = (done, total, text)
        if (
            not (self._draws or self._verbose or self._quiet)
            and time.monotonic() - self._last_line > _HEARTBEAT_SECONDS
        ):
            self._last_line = time.monotonic()
            self._say((f"    {activity.detail}", "dim"))

    def command(self, line: str) -> None:
        if self._dry_run:
            print(line, flush=True)
        elif self._verbose:
            self._say((f"$ {line}", "bold"))

    def output(self, line: str) -> None:
        if self._verbose:
            print(line, file=sys.stderr)

    def note(self, text: str) -> None:
        if not self._quiet:
            self._say(text)

    def warn(self, text: str) -> None:
        self._say(("warning: ", "yellow"), text)

    @contextmanager
    def _during(self, title: str) -> Iterator[None]:
        activity = Activity(title)
        with self._lock:
            self._activities.append(activity)
        try:
            yield
        finally:
            with self._lock:
                if self._live and len(self._activities) == 2:
                    self._live.stop()
                    self._live = None
                elif self._live:
                    self._live.refresh()
                self._activities.remove(activity)

    def _draw(self) -> None:
        with self._lock:
            if self._draws and self._live is None and len(self._activities) > 1:
                from rich.live import Live

                self._live = Live(
                    get_renderable=lambda: self._activities[-1].drawn(),
                    console=console(stderr=True),
                    refresh_per_second=8,
                    transient=True,
                    redirect_stdout=False,
                )
                self._live.start(refresh=True)

    def _say(self, *parts: Part) -> None:
        with self._lock:
            if self._live:
                self._live.console.print(styled(*parts))
            else:
                print_line(*parts, stderr=True)


def terminal(
    args: argparse.Namespace, title: str = "Working", *, dry_run: bool = False
) -> AbstractContextManager[Terminal]:
    """The reporter that `add_verbosity`'s flags ask for."""
    return Terminal(verbose=args.verbose, quiet=args.quiet, dry_run=dry_run).working(title)
