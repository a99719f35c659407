"""Reads other tools' files, whose contents may be invalid."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from provisor.manifest.nodes import parse_toml
from provisor.support.errors import UsageError
from provisor.support.files import MAX_TEXT_BYTES, display, read_text

Table = Mapping[str, Any]


def read_lenient(path: Path) -> str:
    """Return a file's text, or nothing if it is missing. Like CMake, accept comments in a legacy encoding."""
    try:
        if not path.is_file():
            return ""
        try:
            return read_text(path)
        except UsageError:
            with path.open("rb") as file:
                return file.read(MAX_TEXT_BYTES).decode("utf-8-sig", errors="replace")
    except OSError:
        return ""


def read_pyproject(folder: Path) -> Table:
    path = folder / "pyproject.toml"
    if not path.is_file():
        return {}
    text = read_text(path)
    parse_toml(text, display(path), ())  # For its errors, which name the line.
    return tomllib.loads(text)


def table_at(table: object, *keys: str) -> Table:
    for key in keys:
        table = table.get(key) if isinstance(table, Mapping) else None
    return table if isinstance(table, Mapping) else {}


def texts(value: object) -> list[str]:
    """Return the strings in a list, treating a single string as a list of one."""
    return [item for item in (value if isinstance(value, list | tuple) else [value]) if isinstance(item, str)]


def tables(value: object) -> list[Table]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, Mapping)]


def module_name(distribution: str) -> str:
    return re.sub(r"[-.]", "_", distribution)
