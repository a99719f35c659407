"""What setup.cfg, setup.py and an sdist's PKG-INFO say about a project. setup.py is parsed, and never run."""

import ast
import configparser
import re
import warnings
from contextlib import suppress
from email import message_from_string
from pathlib import Path
from typing import Any

from provisor.adopt.reading import lenient_text

COMPUTED = object()
"""Stands for an argument of setup() that only running it would tell."""


def setup_arguments(folder: Path) -> dict[str, Any]:
    """By the names of setup()'s arguments. PKG-INFO supplies what the other two compute."""
    arguments = _from_cfg(lenient_text(folder / "setup.cfg")) | _from_script(lenient_text(folder / "setup.py"))
    for name, value in recorded(folder).items():
        if arguments.get(name, COMPUTED) is COMPUTED and name != "version":
            arguments[name] = value
    return arguments


def recorded(folder: Path) -> dict[str, Any]:
    message = message_from_string(lenient_text(folder / "PKG-INFO"))
    fields = {"name": "Name", "version": "Version", "description": "Summary", "python_requires": "Requires-Python"}
    found: dict[str, Any] = {name: str(message[field]) for name, field in fields.items() if message[field]}
    if found:
        found |= {"install_requires": [], "extras_require": {}}
    for text in map(str, message.get_all("Requires-Dist", []) if found else []):
        if match := re.fullmatch(r"(.*?)\s*(?:;|\band)\s*extra\s*==\s*['\"](.+?)['\"]\s*", text):
            found["extras_require"].setdefault(match[2], []).append(match[1])
        else:
            found["install_requires"].append(text)
    return found


def lines_of(value: object) -> list[str]:
    """setuptools takes a list, or lines of text with comments."""
    items = value if isinstance(value, list | tuple) else str(value).splitlines()
    return [line for item in items if (line := re.sub(r"(^|\s)#.*", "", str(item)).strip())]


def _from_cfg(text: str) -> dict[str, Any]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    with suppress(configparser.Error):
        parser.read_string(text)
    sections = {name: dict(parser[name]) for name in parser.sections()}
    written = sections.get("metadata", {}) | sections.get("options", {})
    arguments: dict[str, Any] = {
        name.replace("-", "_"): COMPUTED if re.match(r"(attr|file|find|find_namespace):", str(value)) else value
        for name, value in written.items()
    }
    return arguments | {
        name: sections[key]
        for name in ("extras_require", "entry_points", "package_data")
        if (key := f"options.{name}") in sections
    }


def _from_script(text: str) -> dict[str, Any]:
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {}
    assigned: dict[str, list[ast.expr]] = {}
    for node in nodes:
        if isinstance(node, ast.Assign | ast.AugAssign):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                assigned.setdefault(getattr(target, "id", ""), []).append(node.value)

    def value_of(node: ast.expr) -> object:
        if isinstance(node, ast.Name) and len(assigned.get(node.id, [])) == 1:
            node = assigned[node.id][0]
        try:
            return ast.literal_eval(node)
        except (ValueError, TypeError, RecursionError):
            return COMPUTED

    return {
        keyword.arg: value_of(keyword.value)
        for node in nodes
        if isinstance(node, ast.Call) and "setup" in (getattr(node.func, "id", ""), getattr(node.func, "attr", ""))
        for keyword in node.keywords
        if keyword.arg
    }
