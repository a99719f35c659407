"""cibuildwheel's build identifiers, as Provisor's platforms and Pythons."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from provisor.adopt.reading import Table, texts

# cibuildwheel's name for the architecture, and the end of the identifier.
_PLATFORMS = {
    "linux-x86_64": ("x86_64", "manylinux_x86_64"),
    "linux-aarch64": ("aarch64", "manylinux_aarch64"),
    "windows-x86_64": ("AMD64", "win_amd64"),
    "windows-arm64": ("ARM64", "win_arm64"),
    "macos-x86_64": ("x86_64", "macosx_x86_64"),
    "macos-arm64": ("arm64", "macosx_arm64"),
}
_USUAL_RUNNERS = ("linux-x86_64", "windows-x86_64", "macos-arm64")
_AUTOMATIC = ("auto", "auto64", "native")
# What cibuildwheel 4.4 builds unless it is told otherwise.
PYTHONS = ("3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.14t", "3.15", "3.15t")
_MAX_PATTERNS = 1000


def words(value: object) -> list[str]:
    return " ".join(texts(value)).split()


def architecture(platform: str) -> str:
    return _PLATFORMS[platform][0]


def selects(selector: object, platform: str, python: str) -> bool:
    return _matches(selector, python, _PLATFORMS[platform][1])


def builds_for_musl(settings: Table) -> bool:
    build, skip, ending = settings.get("build", "*"), settings.get("skip"), "musllinux_x86_64"
    return any(_matches(build, python, ending) and not _matches(skip, python, ending) for python in PYTHONS)


def _matches(selector: object, python: str, ending: str) -> bool:
    identifier = f"cp{python.replace('.', '')}-{ending}"
    return any(fnmatchcase(identifier, pattern) for word in words(selector) for pattern in _unbraced(word))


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
    if architecture(platform) in archs or "all" in archs or (platform.startswith("macos") and "universal2" in archs):
        return True
    is_named = any(architecture(platform).lower() in word for word in words(settings.get("build")))
    return any(word in _AUTOMATIC for word in archs) and (platform in _USUAL_RUNNERS or is_named)


def foreign_architectures(archs: Sequence[str]) -> list[str]:
    known = {*_AUTOMATIC, *(name for name, _ in _PLATFORMS.values())}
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
