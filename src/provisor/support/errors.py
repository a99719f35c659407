"""The errors that a user can cause, each with its exit code."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Location:
    """A place in a file that the user wrote. Lines and columns count from 1."""

    file: str
    line: int = 1
    column: int = 1

    @classmethod
    def at(cls, file: str, text: str, position: int) -> "Location":
        """Return the location of the line of `text` that contains `position`."""
        return cls(file, text.count("\n", 0, position) + 1)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


class ProvisorError(Exception):
    """Something went wrong, and the message says what to do about it."""

    exit_code = 1

    def __init__(self, message: str, where: Location | None = None) -> None:
        super().__init__(f"{where}: {message}" if where else message)
        self.message = message
        self.where = where

    @property
    def line(self) -> str:
        """The message as a front end prints it."""
        return str(self) if self.where else f"error: {self}"


class WorkError(ProvisorError):
    """A compile, a test or a check failed."""


class UsageError(ProvisorError):
    """The command line, the manifest or a file that it names is wrong."""

    exit_code = 2


class PrerequisiteError(ProvisorError):
    """The machine lacks something that the work needs."""

    exit_code = 3


def as_provisor_error(error: ProvisorError | OSError) -> ProvisorError:
    """Convert an OSError to a WorkError with advice. A ProvisorError is returned as it is."""
    if isinstance(error, ProvisorError):
        return error
    if error.args and isinstance(error.args[0], list) and error.args[0]:
        error = OSError(error.args[0][0][-1])  # shutil.copytree lists every file that it failed on.
    if error.errno == errno.ELOOP and error.filename:
        return UsageError(f"{error.filename} leads into a loop of links. Remove or correct one of them.")
    place = f"{error.filename2 or error.filename}: " if error.filename else ""
    return WorkError(f"{place}{error.strerror or error}. Check the path, its permissions and the free space.")


@contextmanager
def raising_loops_as_os_errors() -> Iterator[None]:
    """Raise a loop of links as the OSError that it is. Before Python 3.13, `Path.resolve` wraps it in another."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error.__context__, OSError) and str(error).startswith("Symlink loop"):
            raise OSError(errno.ELOOP, error.__context__.strerror, error.__context__.filename) from None
        raise


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the nearest choice, or all of them when none is near."""
    from difflib import get_close_matches

    by_folded = {choice.lower(): choice for choice in choices}
    if near := get_close_matches(word.lower(), by_folded, n=1):
        return f'Did you mean "{by_folded[near[0]]}"?'
    return f"Choose from: {', '.join(by_folded.values())}." if by_folded else "There are none."
