"""The paths and the texts with which a package's section says what goes where."""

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


def _parse_path(text: str, *own: str) -> str:
    return check_plan_template(get_args(InnerPath)[1].parse(text), *own)


def _parse_tree_path(text: str) -> str:
    try:
        path = get_args(InnerPath)[1].parse(text)
    except ValueError:
        path = "."
    if path == ".":
        raise ValueError(f'"{text}" is not inside the build tree. Give a relative path without "..", such as lib.')
    return check_plan_template(path)


def _parse_pattern(text: str) -> str:
    if text.startswith("!"):
        raise ValueError(f'"{text}" is a negation. To keep a file where it is, add a rule that moves it there.')
    return _parse_path(get_args(PathPattern)[1].parse(text).lstrip("/"))


def _parse_destination(text: str) -> str:
    return _parse_path(text, EXT_SUFFIX) + "/" * text.endswith(("/", "\\"))


PackagePath = Annotated[str, Scalar(_parse_path)]
TreePath = Annotated[str, Scalar(_parse_tree_path)]
MovePattern = Annotated[str, Scalar(_parse_pattern)]
MoveDestination = Annotated[str, Scalar(_parse_destination)]
"""It keeps a trailing slash, which marks a folder."""
