"""cibuildwheel's build identifiers, as Provisor's platforms and Pythons."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from provisor.adopt.reading import Table, texts
from provisor.platforms.table import PLATFORMS, Platform

_USUAL_RUNNERS = ("linux-x86_64", "windows-x86_64", "macos-arm64")
_AUTOMATIC = ("auto", "auto64", "native")
# What cibuildwheel 4.4 builds unless it is told otherwise.
PYTHONS = ("3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.14t", "3.15", "3.15t")
_MAX_PATTERNS = 1000


def words(value: object) -> list[str]:
    return " ".join(texts(value)).split()


def selects(selector: object, platform: str, python: str) -> bool:
    return _matches(selector, Platform(platform).cibuildwheel_identifier(python))


def builds_for_musl(settings: Table) -> bool:
    names = [Platform("linux-x86_64").cibuildwheel_identifier(python).replace("many", "musl") for python in PYTHONS]
    return any(
        _matches(settings.get("build", "*"), name) and not _matches(settings.get("skip"), name) for name in names
    )


def _matches(selector: object, name: str) -> bool:
    return any(fnmatchcase(name, pattern) for word in words(selector) for pattern in _unbraced(word))


def pythons_for(settings: Table, platform: str, requires_python: str) -> list[str]:
    try:
        allowed = SpecifierSet(requires_python)
    except InvalidSpecifier:
        allowed = SpecifierSet()
    build, known = settings.get("build", "*"), list(PYTHONS)
    # Earlier releases had these two.
    if any(pattern.startswith("cp38") for word in words(build) for pattern in _unbraced(word)):
        known.insert(0, "3.8")
    if settings.get("free-threaded-support") or "cpython-freethreading" in words(settings.get("enable")):
        known.insert(known.index("3.13") + 1, "3.13t")
    return [
        python
        for python in known
        if f"{python.removesuffix('t')}.99" in allowed
        and selects(build, platform, python)
        and not selects(settings.get("skip"), platform, python)
    ]


def is_released(settings: Table, platform: str) -> bool:
    """cibuildwheel builds for the machine that it runs on, so "auto" is taken as each system's usual runner."""
    archs = words(settings.get("archs", "auto"))
    if (
        Platform(platform).cibuildwheel_architecture in archs
        or "all" in archs
        or (platform.startswith("macos") and "universal2" in archs)
    ):
        return True
    is_named = any(
        Platform(platform).cibuildwheel_architecture.lower() in word for word in words(settings.get("build"))
    )
    return any(word in _AUTOMATIC for word in archs) and (platform in _USUAL_RUNNERS or is_named)


def foreign_architectures(archs: Sequence[str]) -> list[str]:
    known = {*_AUTOMATIC, *(Platform(name).cibuildwheel_architecture for name in PLATFORMS)}
    return [name for name in archs if name not in known]


def _unbraced(pattern: str) -> list[str]:
    """`cp3{9,10}-*` and `cp3{9..12}-*`, as a shell expands them."""
    done, pending = [], [pattern]
    for _ in range(_MAX_PATTERNS):
        if not pending:
            break
        text = pending.pop()
        if not (match := re.search(r"\{([^{}]*)\}", text)):
            done.append(text)
            continue
        span = re.fullmatch(r"(\d{1,3})\.\.(\d{1,3})", match[1])
        choices = map(str, range(int(span[1]), int(span[2]) + 1)) if span else match[1].split(",")
        pending += [text[: match.start()] + choice + text[match.end() :] for choice in choices]
    return done
