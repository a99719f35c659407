"""Which libraries a package may take from the system."""

import re
import tomllib
from dataclasses import dataclass
from fnmatch import translate
from functools import cache
from pathlib import Path
from typing import Any

from provisor.platforms import manylinux
from provisor.platforms.targets import Target
from provisor.registry import TOOLKITS


@cache
def _facts() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


@cache
def _names(system: str, *keys: str) -> re.Pattern[str]:
    return re.compile("|".join(translate(pattern) for key in keys for pattern in _facts()[system][key]))


def is_system_library(name: str, target: Target) -> bool:
    if target.system == "windows":
        return bool(_names("windows", "runtimes", "system").match(name.lower().removesuffix(".dll")))
    if target.system == "macos":
        return name.startswith(tuple(_facts()["macos"]["folders"])) or bool(
            _names("macos", "names").match(name.removeprefix("@rpath/"))
        )
    return manylinux.is_system_library(name, target)


def is_system_folder(path: str) -> bool:
    """Whether a path is one that every Linux or macOS has, and so no trace of the build machine."""
    standard = re.fullmatch(r"(/usr)?/lib(32|64|/\w+-linux-\w+)?/?", path)
    return bool(standard) or path.startswith(("/System/", "/usr/lib/swift"))


@dataclass(frozen=True)
class RuntimeLibrary:
    """A library that a package needs and does not carry."""

    file: str
    requirement: str | None = None
    """The wheel that supplies it."""
    folder: str | None = None
    """Where that wheel puts it, below site-packages."""


def is_vendor_library(file_name: str) -> bool:
    """Return whether a library belongs to a GPU toolkit, which users install separately."""
    return any(toolkit.library_name(file_name) for toolkit in TOOLKITS.values())


def is_driver_component(file_name: str) -> bool:
    """Return whether a library is installed with a GPU driver."""
    return any(toolkit.comes_with_driver(file_name) for toolkit in TOOLKITS.values())
