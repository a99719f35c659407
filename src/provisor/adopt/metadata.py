"""The fields of the `project` section that pyproject.toml does not state, except the version."""

import ast
import configparser
import re
import unicodedata
import warnings
from collections.abc import Mapping
from contextlib import suppress
from email import message_from_string
from itertools import pairwise
from pathlib import Path
from typing import Any

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression

from provisor.adopt.cmake_project import CMakeProject
from provisor.adopt.draft import Draft, DraftEntry
from provisor.adopt.reading import Table, lenient_text, table_at, texts
from provisor.support.errors import UsageError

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


_SCRIPT_GROUPS = {"console_scripts": "scripts", "gui_scripts": "gui-scripts"}
# Each field's argument of setup().
_ARGUMENTS = {
    "description": "description",
    "requires-python": "python_requires",
    "license": "license",
    "authors": "author",
    "urls": "url",
    "classifiers": "classifiers",
    "dependencies": "install_requires",
    "optional-dependencies": "extras_require",
    **dict.fromkeys(("scripts", "gui-scripts", "entry-points"), "entry_points"),
}
# The manifest must state these if pyproject.toml leaves them to a backend.
_EMPTY: dict[str, object] = {
    "dependencies": [],
    "optional-dependencies": {},
    "scripts": {},
    "gui-scripts": {},
    "entry-points": {},
}


def usable_name(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9._]+", "-", plain).strip("._-") or "project"


def put_name(
    draft: Draft, folder: Path, pyproject: Table, setup: Table, cmake: CMakeProject, chosen: str | None
) -> str:
    stated = table_at(pyproject, "project").get("name")
    if isinstance(stated, str):
        if chosen not in (None, stated):
            raise UsageError(f'pyproject.toml names the project "{stated}". Change it there, or leave out --name.')
        draft.comments["project",] = "The rest is read from pyproject.toml."
        return stated
    in_cmake = [cmake.expanded(call.arguments[0])[0] for call in cmake.calls("project")[:1]]
    names = texts(
        [chosen, setup.get("name"), table_at(pyproject, "tool", "poetry").get("name"), *in_cmake, folder.name]
    )
    name = usable_name(next((name for name in names if "${" not in name), ""))
    draft.about("the name").put("project.name", name)
    return name


def put_fields(draft: Draft, folder: Path, pyproject: Table, setup: Table, cmake: CMakeProject) -> None:
    project = table_at(pyproject, "project")
    dynamic = [field for field in texts(project.get("dynamic")) if field != "version"]
    in_files = table_at(pyproject, "tool", "setuptools", "dynamic")
    arguments = {**({} if project else _from_cmake(cmake)), **setup}
    for field in dynamic if project else _ARGUMENTS:
        to = draft.about(f"project.{field}" if project else f"setup({_ARGUMENTS[field]}=...)")
        value = _from_files(field, table_at(in_files, field), folder) or _from_setup(field, arguments)
        if value is not COMPUTED and value and to.put(f"project.{field}", value):
            continue
        if field in dynamic and field in _EMPTY:
            to.put(f"project.{field}", _EMPTY[field])
        if value is COMPUTED or (value is None and field in dynamic):
            _leave_field(to, field)


def _leave_field(to: DraftEntry, field: str) -> None:
    advice = (
        "README.md or README.rst is used as it stands" if field == "readme" else f"Give project.{field} in the manifest"
    )
    to.leave(f"The build backend computes it. {advice}.")


def _from_cmake(cmake: CMakeProject) -> dict[str, str]:
    words = next((call.arguments for call in cmake.calls("project")), ())
    keywords = {"DESCRIPTION": "description", "HOMEPAGE_URL": "url"}
    return {keywords[word]: text for word, text in pairwise(words) if word in keywords and "${" not in text}


def _from_files(field: str, source: Table, folder: Path) -> object:
    def read(entry: object) -> list[str]:
        return [line for name in texts(table_at(entry).get("file")) for line in lines_of(lenient_text(folder / name))]

    if field == "optional-dependencies":
        return {extra: read(entry) for extra, entry in source.items()}
    if field == "readme":
        return next(iter(texts(source.get("file"))), None)
    return " ".join(read(source)) if field == "description" else read(source)


def _from_setup(field: str, arguments: Table) -> object:
    value = arguments.get(_ARGUMENTS.get(field, ""))
    if value is None or value is COMPUTED:
        return value
    match field:
        case "dependencies" | "classifiers":
            return lines_of(value)
        case "optional-dependencies":
            return {str(extra): lines_of(items) for extra, items in table_at(value).items()}
        case "authors":
            email = arguments.get("author_email")
            return [{"name": str(value), **({"email": email} if isinstance(email, str) else {})}]
        case "urls":
            return {"Homepage": str(value), **table_at(arguments.get("project_urls"))}
        case "license":
            try:
                return canonicalize_license_expression(str(value))
            except InvalidLicenseExpression:
                return {"text": str(value)}
        case "scripts" | "gui-scripts" | "entry-points":
            return _entry_points(field, value) if isinstance(value, Mapping) else COMPUTED
    return str(value)


def _entry_points(field: str, groups: Table) -> dict[str, Any]:
    parsed = {
        group: {name.strip(): target.strip() for name, _, target in (line.partition("=") for line in lines_of(items))}
        for group, items in groups.items()
    }
    if field == "entry-points":
        return {group: entries for group, entries in parsed.items() if group not in _SCRIPT_GROUPS}
    return next((entries for group, entries in parsed.items() if _SCRIPT_GROUPS.get(group) == field), {})
