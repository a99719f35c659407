"""The host's C++ compiler."""

import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from provisor.registry import TOOLKITS
from provisor.support.environment import environ, which
from provisor.support.process import capture_output

if TYPE_CHECKING:
    from provisor.toolkits.interface import ToolkitCompiler


ADVICE = {
    "linux": "Install one, for instance with `apt install g++` or `dnf install gcc-c++`, or set CXX.",
    "macos": "Run `xcode-select --install`.",
    "windows": "Install Visual Studio's C++ build tools, and run from a Developer Command Prompt.",
}
_LAUNCHERS = ("ccache", "sccache", "distcc")


@dataclass(frozen=True)
class Compiler:
    path: Path
    family: str
    """gcc, clang, msvc or unknown."""
    major: int | None


def find_compiler(named: str | None = None, *, identify: bool = True) -> Compiler | None:
    """The compiler that is named here or in CXX, or else the one that CMake would take."""
    named = named or environ().get("CXX")
    if named:
        names = [named]
        with suppress(ValueError):  # A path may have a quote in it.
            names += [word for word in shlex.split(named) if Path(word).name not in _LAUNCHERS][:1]
    else:
        names = ["cl"] * (os.name == "nt") + ["c++", "g++", "clang++", "cc", "gcc"]
    path = next(filter(None, map(which, names)), None)
    if path is None:
        return None
    if Path(path).stem.lower() == "cl":
        return Compiler(Path(path), "msvc", None)
    if not identify:
        return Compiler(Path(path), "unknown", None)
    # The name and the banner can mislead; the predefined macros are what nvcc's own check reads.
    macros = capture_output(path, "-dM", "-E", "-x", "c", os.devnull) or ""
    for family, macro in (("clang", "__clang_major__"), ("gcc", "__GNUC__")):
        if match := re.search(rf"#define {macro} (\d+)", macros):
            return Compiler(Path(path), family, int(match[1]))
    return Compiler(Path(path), "unknown", None)


@dataclass(frozen=True)
class ToolkitInstallation:
    """A GPU toolkit on this machine."""

    name: str
    compiler: Path
    version: str
    found_by: str

    @property
    def root(self) -> Path:
        return self.compiler.parent.parent

    @property
    def is_named(self) -> bool:
        """Whether the command line gave its folder."""
        return self.found_by == f"--{self.name}_home"

    @property
    def api(self) -> "ToolkitCompiler":
        return TOOLKITS[self.name].compiler
