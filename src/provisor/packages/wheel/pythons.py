"""Works out which Pythons install a wheel, from its tags and its Requires-Python.

The tags that installers accept are those that `packaging.tags` generates, which uv follows.
"""

import re
from contextlib import suppress

from packaging.specifiers import SpecifierSet

from provisor.audit.artifact import Artifact

PythonVersion = tuple[int, int]
_VERSIONS = [(2, minor) for minor in range(8)] + [(3, minor) for minor in range(40)]
_PYTHON_TAG = re.compile(r"(py|cp|pp|graalpy)([23])(\d{0,2})")
_LAST_WITH_PYMALLOC_FLAG, _FIRST_FREE_THREADED = (3, 7), (3, 13)
_ACCEPTED_PLATFORM = re.compile(
    r"win(32|_(amd64|arm64|arm32|ia64))"
    r"|(manylinux(1|2010|2014|_2_\d+)|musllinux_1_\d+|linux)_(?!(amd64|arm64|x64|x86)$)[a-z]\w+"
    # From macOS 11 on only minor version 0 is generated, and before it there is no arm64.
    r"|macosx_(10_\d+_(?!arm64$)|(?!10_)\d\d+_0_)(x86_64|arm64|i386|ppc(64)?|intel|fat(3|32|64)?|universal2?)"
)


def list_tagged_pythons(python: str, abi: str) -> list[PythonVersion]:
    """Return the versions that a pair of tags names. An unknown implementation's tag may be for any version."""
    if (match := _PYTHON_TAG.fullmatch(python)) is None:
        return _VERSIONS
    first = (int(match[2]), int(match[3] or 0))
    is_open_ended = match[1] == "py" or not match[3] or abi.startswith("abi3")
    return [item for item in _VERSIONS if item[0] == first[0] and item >= first] if is_open_ended else [first]


def list_supported_pythons(artifact: Artifact) -> list[PythonVersion]:
    """Return the versions that both a tag and Requires-Python allow, the oldest first."""
    name = artifact.wheel_name
    pairs = [(python, abi) for python in name.pythons for abi in name.abis] if name else []
    tagged = {version for pair in pairs for version in list_tagged_pythons(*pair)}
    text, allowed = artifact.metadata.get("requires_python", ""), SpecifierSet()
    with suppress(ValueError):
        allowed = SpecifierSet(text)
    # A range may lie within one minor version, so the patch levels at its ends are tried too.
    patches = [99, 0, *(int(end) + step for end in re.findall(r"\d\.\d+\.(\d{1,3})", text)[:8] for step in (0, 1))]
    return [item for item in sorted(tagged) if any(f"{item[0]}.{item[1]}.{patch}" in allowed for patch in patches)]


def is_accepted_tag(python: str, abi: str, platform: str) -> bool:
    """Return whether some Python accepts the tag. Unknown implementations and systems are assumed to."""
    is_known_system = platform.startswith(("win", "manylinux", "musllinux", "linux", "macos"))
    if (is_known_system and not _ACCEPTED_PLATFORM.fullmatch(platform)) or (platform == "any" and abi != "none"):
        return False
    if not re.match(r"(py|cp|python)(\d|$)", python):
        return True
    if (match := _PYTHON_TAG.fullmatch(python)) is None:
        return False
    if match[1] == "py" or not match[3]:
        return match[1] == "py" and abi == "none"
    version = (int(match[2]), int(match[3]))
    flags = "d?m?u?" if version <= _LAST_WITH_PYMALLOC_FLAG else "t?d?" if version >= _FIRST_FREE_THREADED else "d?"
    return bool(re.fullmatch(f"none|{python}{flags}" + "|abi3t?" * (version >= (3, 2)), abi))


def is_interpreter_name(script: str) -> bool:
    """Return whether uv refuses to install a script of this name, since it would replace the interpreter."""
    return bool(
        re.fullmatch(r"(?i)(python[w3]?|python3\.\d+t?|pythonw3\.\d+t|pypy[23]?|graalpy)(\.py)?(\.exe)?", script)
    )
