"""The symbols that system libraries and CPython export. scripts/generate_symbol_tables.py writes the tables."""

import json
import zlib
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from provisor.platforms.targets import Interpreter

TABLES = Path(__file__).with_name("symbol_tables")
MUSL = "libc.so"


@cache
def _load_table(name: str) -> dict[str, Any]:
    path = TABLES / f"{name}.json.gz"
    return dict(json.loads(zlib.decompress(path.read_bytes(), wbits=31))) if path.is_file() else {}


def choose_table(system: str, machine: str) -> str:
    return f"linux-{machine}" if system == "linux" else system


def list_libraries(table: str) -> list[str]:
    """Return the libraries whose exports are known; none for a system or a machine that has no table."""
    return list(_load_table(table))


@cache
def get_exports(table: str, library: str) -> Mapping[str, str]:
    """Return a library's exports, each with the oldest symbol version that has it, or with an empty string."""
    symbols = _load_table(table).get(library, {}).get("symbols", {})
    return {name: label for label, names in symbols.items() for name in names.split()}


def add_needed(table: str, libraries: Iterable[str]) -> set[str]:
    """Return the system libraries together with all those that they load."""
    found, pending = set(), list(libraries)
    while pending:
        if (library := pending.pop()) in _load_table(table) and library not in found:
            found.add(library)
            pending += _load_table(table)[library]["needs"]
    return found


@cache
def get_python_exports(system: str, python: Interpreter) -> frozenset[str]:
    """Return the C API of one CPython, with its private names; nothing if the table does not have that Python."""
    groups = _load_table("python")["windows" if system == "windows" else "posix"]["symbols"]
    label = f"3.{python.minor}{'t' * python.free_threaded}"
    return frozenset(name for labels, names in groups.items() if label in labels.split() for name in names.split())


def is_python_export(name: str) -> bool:
    """Return whether any CPython in the table exports a name."""
    return any(name in get_exports("python", family) for family in list_libraries("python"))
