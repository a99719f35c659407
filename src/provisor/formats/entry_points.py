"""The entry_points.txt of a .dist-info folder."""

from configparser import ConfigParser, Error
from contextlib import suppress
from pathlib import Path


def read_entry_points(*paths: Path) -> dict[str, dict[str, str]]:
    """Return the entry points by group and name. A missing or corrupt file adds nothing."""
    # importlib.metadata reads the same format, and takes longer to import than a build with nothing to do should.
    points = ConfigParser(delimiters="=", interpolation=None, strict=False)
    points.optionxform = str  # type: ignore[assignment,method-assign]
    for path in paths:
        with suppress(Error, UnicodeDecodeError):
            points.read(path, encoding="utf-8")
    return {group: dict(points[group]) for group in points.sections()}
