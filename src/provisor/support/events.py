"""How the lower layers tell a front end what they are doing, without printing."""

from collections.abc import Iterator
from contextlib import contextmanager


class Reporter:
    """Receives progress events and drops them. A front end overrides the ones that it shows."""

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        """Brackets one step of the work."""
        yield

    def progress(self, done: int, total: int, text: str) -> None:
        """The current step has finished `done` of `total` items.

        A `text` that starts with "bytes" makes them sizes. A `total` of 0 is unknown.
        """

    def command(self, line: str) -> None:
        """A command is about to run or, in a dry run, would run."""

    def output(self, line: str) -> None:
        """A command printed a line."""

    def note(self, text: str) -> None:
        """Something that the user will want to know."""

    def warn(self, text: str) -> None:
        """Something that the user should probably change."""
