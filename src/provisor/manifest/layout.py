"""The paths and the texts with which a package's section says what goes where."""

import posixpath
import re
from typing import Annotated, get_args

from provisor.manifest.interpolation import FROM_HOST, Placeholder, check_template, split_template
from provisor.manifest.values import InnerPath, PathPattern, Scalar

RID = "rid"
EXT_SUFFIX = "ext_suffix"


def check_plan_template(text: str, *own: str) -> str:
    """Raise on a placeholder that is invalid, or that would make a package's paths depend on the machine."""
    for part in split_template(check_template(text, RID, *own)):
        if isinstance(part, Placeholder) and part.name in FROM_HOST:
            raise ValueError(f'"{part}" depends on the machine, so it cannot be filled in here. Remove it.')
    return text


def parse_inner_path(text: str) -> str:
    """Parse a path in a package, and keep a trailing slash."""
    return str(get_args(InnerPath)[1].parse(text)) + "/" * text.endswith(("/", "\\"))


def parse_tree_path(text: str) -> str:
    try:
        path = posixpath.normpath(parse_inner_path(text))
    except ValueError:
        path = "."
    if path == ".":
        raise ValueError(f'"{text}" is not inside the build tree. Give a relative path without "..", such as lib.')
    return path


def check_file_stem(text: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]*", re.sub(r"\{[\w:,;. +-]*\}", "x", text), re.ASCII):
        raise ValueError(f'"{text}" is not a file name. Use letters, digits, ., +, - and _.')
    return text


def _parse_path(text: str) -> str:
    return check_plan_template(parse_inner_path(text).rstrip("/"))


def _parse_pattern(text: str) -> str:
    if text.startswith("!"):
        raise ValueError(f'"{text}" is a negation. To keep a file where it is, add a rule that moves it there.')
    return _parse_path(get_args(PathPattern)[1].parse(text).lstrip("/"))


def _parse_destination(text: str) -> str:
    return check_plan_template(parse_inner_path(text), EXT_SUFFIX)


PackagePath = Annotated[str, Scalar(_parse_path)]
TreePath = Annotated[str, Scalar(lambda text: check_plan_template(parse_tree_path(text)))]
MovePattern = Annotated[str, Scalar(_parse_pattern)]
MoveDestination = Annotated[str, Scalar(_parse_destination)]
"""It keeps a trailing slash, which marks a folder."""
