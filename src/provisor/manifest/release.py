"""The section that says what a release must hold, and what it must not have lost."""

import re
from dataclasses import MISSING, dataclass
from typing import Annotated, Literal, get_args

from provisor.manifest.section import Section, key
from provisor.manifest.values import Bytes, PathPattern, Scalar

RiskKind = Literal["package", "platform", "python", "architecture", "floor", "library", "symbol", "dependency", "size"]
RISK_KINDS: tuple[RiskKind, ...] = get_args(RiskKind)
USUAL_GROWTH = "20%"


def growth(text: str) -> str:
    """A percentage with its sign, or a number of bytes."""
    if match := re.fullmatch(r"(\d{1,6}(?:\.\d+)?) *%", text.strip()):
        return f"{match[1]}%"
    try:
        # A bare 20 could mean either.
        if not re.fullmatch(r"[\d.]+", text.strip()):
            return str(get_args(Bytes)[1].parse(text))
    except ValueError:
        pass
    raise ValueError(f'"{text}" is not a share or a size. Write it as "20%" or "5 MB".')


Growth = Annotated[str, Scalar(growth)]


@dataclass(frozen=True, kw_only=True)
class Accepted(Section):
    risk: RiskKind = key(MISSING, "The kind of change.")
    match: tuple[str, ...] = key((), "Globs for what was lost or raised, or for packages' file names. By default, all.")
    reason: str = key(MISSING, "Why users can bear it. Reports show it.")


@dataclass(frozen=True, kw_only=True)
class Release(Section):
    extra_files: tuple[PathPattern, ...] = key(
        (), "Patterns for other files that the folder must hold. They may use `{version}`."
    )
    sdist: bool = key(True, "A release that has wheels must have an sdist.")
    rebuild: bool = key(True, "Build a wheel from the sdist, to prove that it is complete.")
    previous: str | None = key(
        None, "What to compare with: a folder, a version on the index, or `latest`. By default, nothing."
    )
    index: str | None = key(None, "The simple index that has earlier wheels. By default, pip's.")
    feed: str | None = key(None, "The NuGet feed, a URL or a folder, that has earlier packages. By default, none.")
    fail_on: tuple[RiskKind, ...] = key((), "The changes since the previous release that fail this one.")
    max_growth: Growth = key(USUAL_GROWTH, "How much a package may grow, as a share or a size such as `5 MB`.")
    accept: tuple[Accepted, ...] = key((), "Changes that were meant, and fail nothing.")
