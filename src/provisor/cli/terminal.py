"""Show progress on standard error."""

import argparse
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

from provisor.cli.output import Part, create_console, is_terminal, print_line, printable, styled
from provisor.support.events import Reporter
from provisor.support.files import size_text

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

_HEARTBEAT_SECONDS = 10
_BAR_DELAY_SECONDS = 0.5
_BAR_WIDTH = 20


@dataclass(eq=False)
class Activity:
    title: str
    start: float = field(default_factory=time.monotonic)
    progress: tuple[int, int, str] | None = None
    """The latest arguments of `Reporter.progress`, in one value because another thread reads them."""

    @property
    def detail(self) -> str:
        if self.progress is None:
            return ""
        done, total, text = self.progress
        if text.partition(" ")[0] == "bytes":
            amount = f"{size_text(done)} of {size_text(total)}" if total else size_text(done)
            return printable(f"{amount}  {text.removeprefix('bytes').removeprefix(' of').strip()}".rstrip())
        return printable(f"[{done}/{total or '?'}] {text}")

    def render(self) -> "RenderableType":
        from rich.progress_bar import ProgressBar
        from rich.table import Column, Table
        from rich.text import Text

        done, total, _ = self.progress or (0, 0, "")
        fixed = (Column(no_wrap=True), Column(width=_BAR_WIDTH), Column(no_wrap=True))
        line = Table.grid(*fixed, Column(no_wrap=True, overflow="crop", ratio=1), padding=(0, 1), expand=True)
        line.add_row(
            Text(f"  {printable(self.title)}"),
            ProgressBar(total or None, done, _BAR_WIDTH),
            Text(f"{time.monotonic() - self.start:.0f} s", "dim"),
            Text(self.detail),
        )
        return line


class Terminal(Reporter):
    """Shows a live progress bar on a terminal. In a log, prints a line per step and a heartbeat during long ones."""

    def __init__(self, *, verbose: bool = False, dry_run: bool = False, quiet: bool = False) -> None:
        self._verbose = verbose
        self._dry_run = dry_run
        self._quiet = quiet
        self._shows_bar = is_terminal(stderr=True) and not (verbose or dry_run or quiet)
        self._lock = threading.RLock()
        self._activities = [Activity("")]
        self._live: Live | None = None
        self._last_line = time.monotonic()

    @contextmanager
    def working(self, title: str) -> Iterator[Self]:
        """Wrap a command's work. The bar appears only after a delay, and is removed before results are printed."""
        timer = threading.Timer(_BAR_DELAY_SECONDS, self._start_bar)
        with self._track(title):
            if self._shows_bar:
                timer.start()
            try:
                yield self
            finally:
                timer.cancel()

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        start = self._last_line = time.monotonic()
        outcome = ("failed", "red")
        try:
            with self._track(title):
                self._start_bar()
                yield
            outcome = ("ok", "green")
        finally:
            if not (self._dry_run or self._quiet):
                self._print(f"  {printable(title):<28}{time.monotonic() - start:7.1f} s  ", outcome)

    def progress(self, done: int, total: int, text: str) -> None:
        activity = self._activities[-1]
        activity.progress = (done, total, text)
        is_due = time.monotonic() - self._last_line > _HEARTBEAT_SECONDS
        if is_due and not (self._shows_bar or self._verbose or self._quiet):
            self._last_line = time.monotonic()
            self._print((f"    {activity.detail}", "dim"))

    def command(self, line: str) -> None:
        if self._dry_run:
            print(line, flush=True)
        elif self._verbose:
            self._print((f"$ {line}", "bold"))

    def output(self, line: str) -> None:
        if self._verbose:
            print(line, file=sys.stderr)

    def note(self, text: str) -> None:
        if not self._quiet:
            self._print(text)

    def warn(self, text: str) -> None:
        self._print(("warning: ", "yellow"), text)

    @contextmanager
    def _track(self, title: str) -> Iterator[None]:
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

    def _start_bar(self) -> None:
        with self._lock:
            if self._shows_bar and self._live is None and len(self._activities) > 1:
                from rich.live import Live

                self._live = Live(
                    get_renderable=lambda: self._activities[-1].render(),
                    console=create_console(stderr=True),
                    refresh_per_second=8,
                    transient=True,
                    redirect_stdout=False,
                )
                self._live.start(refresh=True)

    def _print(self, *parts: Part) -> None:
        with self._lock:
            if self._live:
                self._live.console.print(styled(*parts))
            else:
                print_line(*parts, stderr=True)


def terminal(args: argparse.Namespace, title: str, *, dry_run: bool = False) -> AbstractContextManager[Terminal]:
    """Return a context manager for the reporter that --quiet and --verbose select."""
    return Terminal(verbose=args.verbose, quiet=args.quiet, dry_run=dry_run).working(title)
