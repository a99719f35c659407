"""Compares rendered pipelines with the files on disk, and updates the files that Provisor generated."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from provisor.ci.interface import CiSystem
from provisor.support.errors import Location, UsageError
from provisor.support.files import display, write_text

_HEADER = """\
# `provisor ci generate` wrote {file} from {manifest}.
# Change the manifest and run that again: edits here are lost.
"""
_OWNER = re.compile(r"^# `provisor ci generate` wrote (\S+) from (.+)\.$", re.MULTILINE)


@dataclass(frozen=True)
class Change:
    name: str
    """The path from the repository root."""
    old: str | None
    new: str | None
    is_foreign: bool = False
    """Whether the existing file was not generated from this manifest."""

    @property
    def diff(self) -> str:
        old = "/dev/null" if self.old is None else f"a/{self.name}"
        new = "/dev/null" if self.new is None else f"b/{self.name}"
        lines = difflib.unified_diff(_split_lines(self.old), _split_lines(self.new), old, new)
        return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def find_changes(
    root: Path, manifest_file: str, rendered: Mapping[str, str], systems: Sequence[CiSystem]
) -> list[Change]:
    """List the files of these CI systems that are missing, out of date or no longer generated."""
    wanted = {name: _HEADER.format(file=name, manifest=manifest_file) + text for name, text in rendered.items()}
    present = [path for system in systems for pattern in system.output_files for path in sorted(root.glob(pattern))]
    found = []
    for name in dict.fromkeys([*wanted, *(path.relative_to(root).as_posix() for path in present)]):
        old = _read(root / name)
        is_own = old is None or _is_generated(root, name, old, manifest_file)
        if old != wanted.get(name) and (is_own or name in wanted):
            found.append(Change(name, old, wanted.get(name), not is_own))
    return found


def apply_changes(root: Path, found: Sequence[Change], systems: Sequence[CiSystem]) -> None:
    """Write and remove the files. Change none of them if one would overwrite a hand-written file."""
    for change in found:
        if change.is_foreign:
            advice = (item.conflict_advice for item in systems if any(map(Path(change.name).match, item.output_files)))
            raise UsageError(
                "Provisor did not write this file from this manifest, and will not overwrite it. "
                f"Move it (ci.gates can run a hand-written file's jobs){next(advice, '')}.",
                Location(display(root / change.name)),
            )
    # Removals come first, for a file system on which a name that differs only by case is the same file.
    for change in sorted(found, key=lambda change: change.new is not None):
        if change.new is None:
            (root / change.name).unlink()
        else:
            write_text(root / change.name, change.new)


def _read(path: Path) -> str | None:
    """Read a file with normalized line endings. A folder or a broken link reads as an empty, hand-written file."""
    if path.is_file():
        return path.read_text(encoding="utf-8-sig", errors="replace")
    return "" if path.exists() or path.is_symlink() else None


def _is_generated(root: Path, name: str, text: str, manifest_file: str) -> bool:
    """Return whether the file's header names this path, and either this manifest or one that no longer exists."""
    match = _OWNER.search(text)
    if match is None or match[1] != name or (root / name).is_symlink():
        return False
    return match[2] == manifest_file or not (root / match[2]).is_file()


def _split_lines(text: str | None) -> list[str]:
    return re.findall(r".*\n|.+", text or "")
