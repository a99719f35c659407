"""The interface through which lower layers report progress to a front end, without printing."""

from collections.abc import Iterator
from contextlib import contextmanager


class Reporter:
    """Receives progress events and drops them. A front end overrides the ones that it shows."""

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        """Wrap one step of the work."""
        yield

    def progress(self, done: int, total: int, text: str) -> None:
        """Report that the current step has finished `done` of `total` items.

        A `text` that starts with "bytes" makes them sizes. A `total` of 0 is unknown.
        """

    def command(self, line: str) -> None:
        """Report a command that is about to run or, in a dry run, would run."""

    def output(self, line: str) -> None:
        """Report a line that a command printed."""

    def note(self, text: str) -> None:
        """Report something that the user will want to know."""

    def warn(self, text: str) -> None:
        """Report something that the user should probably change."""
