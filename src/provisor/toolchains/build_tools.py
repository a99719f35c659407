"""Find installed build tools such as CMake and Ninja, and work out which versions a project accepts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import SpecifierSet

from provisor.support.environment import which
from provisor.support.errors import Location, UsageError
from provisor.support.files import display
from provisor.support.process import capture_output

OLDEST_CMAKE = "3.24"
OLDEST_NINJA = "1.10"
_LARGEST_LAUNCHER = 1024 * 1024  # On Windows, the script is inside a small executable.


@dataclass(frozen=True)
class Executable:
    path: Path
    version: str


def find_program(name: str, versions: str = "") -> Executable | None:
    """Find an executable on PATH, if its `--version` is within `versions`."""
    path = (found := which(name)) and unwrap_launcher(Path(found))
    match = re.search(r"\d+\.\d+(\.\d+)?", capture_output(path, "--version") or "") if path else None
    if path and match and match[0] in SpecifierSet(versions):
        return Executable(path, match[0])
    return None


def unwrap_launcher(executable: Path) -> Path:
    """Return the real executable behind PyPI's `cmake` script, which takes longer to start than most runs take."""
    top = executable.resolve().parent.parent
    if executable.stem != "cmake" or not executable.is_file() or executable.stat().st_size > _LARGEST_LAUNCHER:
        return executable
    patterns = [f"{lib}/site-packages/cmake/data/bin/{executable.name}" for lib in ("lib*/python*", "Lib")]
    found = {path.resolve() for pattern in patterns for path in top.glob(pattern)}
    return found.pop() if len(found) == 1 and b"from cmake import" in executable.read_bytes() else executable


def read_cmake_versions(source: Path, named_at: Location | None, constraints: Sequence[str | None]) -> str:
    """Return the range of CMake versions that the project, Provisor and `constraints` all accept."""
    lists = source / "CMakeLists.txt"
    if not lists.is_file():
        raise UsageError(f"there is no {display(lists)}. Set cmake.source to the folder that has it.", named_at)
    text = re.sub(r"#.*", "", lists.read_text(encoding="utf-8", errors="replace"))
    conditions = [f">={OLDEST_CMAKE}", *filter(None, constraints)]
    number = r"\d+\.\d+(?:\.\d+)?"
    if match := re.search(rf"cmake_minimum_required\s*\(\s*VERSION\s+\"?({number})(?:\.\.\.({number}))?", text, re.I):
        conditions.append(f">={match[1]}")
        if (match[2] or match[1]) in SpecifierSet("<3.5"):
            conditions.append("<4")  # CMake 4 refuses such projects.
    floors = [condition for condition in conditions if re.fullmatch(rf">={number}", condition)]
    highest = max(floors, key=lambda floor: tuple(map(int, floor[2:].split("."))))
    return ",".join([highest, *(condition for condition in conditions if condition not in floors)])
