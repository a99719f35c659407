"""Brings the pipeline files on disk into line with what was rendered, and touches no file but its own."""

import difflib
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from provisor.ci import azure, github, gitlab
from provisor.manifest.ci import System
from provisor.support.errors import Location, UsageError
from provisor.support.files import display, write_text

_HEADER = """\
# `provisor ci generate` wrote {file} from {manifest}.
# Change the manifest and run that again: edits here are lost.
"""
_OWNER = re.compile(r"^# `provisor ci generate` wrote (\S+) from (.+)\.$", re.MULTILINE)
_PLACES: dict[System, tuple[str, ...]] = {
    "github": (f"{github.FOLDER}/*.yml",),
    "azure": (azure.FILE,),
    "gitlab": (gitlab.FILE,),
}


@dataclass(frozen=True)
class Change:
    name: str
    """From the top of the repository."""
    old: str | None
    new: str | None
    is_foreign: bool = False
    """Someone else wrote what is there."""

    @property
    def diff(self) -> str:
        old, new = (
            "/dev/null" if text is None else f"{side}/{self.name}"
            for side, text in zip("ab", (self.old, self.new), strict=True)
        )
        lines = difflib.unified_diff(_lines(self.old), _lines(self.new), old, new)
        return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def changes(root: Path, manifest_file: str, rendered: Mapping[str, str], systems: Collection[System]) -> list[Change]:
    """What differs, among the files of these systems."""
    wanted = {name: _HEADER.format(file=name, manifest=manifest_file) + text for name, text in rendered.items()}
    present = [path for system in systems for pattern in _PLACES[system] for path in sorted(root.glob(pattern))]
    found = []
    for name in dict.fromkeys([*wanted, *(path.relative_to(root).as_posix() for path in present)]):
        old = _read(root / name)
        is_own = old is None or _is_own(root, name, old, manifest_file)
        if old != wanted.get(name) and (is_own or name in wanted):
            found.append(Change(name, old, wanted.get(name), not is_own))
    return found


def apply(root: Path, found: Iterable[Change]) -> None:
    """Changes nothing unless it may change everything."""
    found = list(found)
    for change in found:
        if change.is_foreign:
            other = ", or set ci.name to have other file names" if change.name.startswith(github.FOLDER) else ""
            raise UsageError(
                "Provisor did not write this file from this manifest, and will not overwrite it. "
                f"Move it (ci.gates can run a hand-written file's jobs){other}.",
                Location(display(root / change.name)),
            )
    # Removals come first, for a file system on which a name that differs only by case is the same file.
    for change in sorted(found, key=lambda change: change.new is not None):
        if change.new is None:
            (root / change.name).unlink()
        else:
            write_text(root / change.name, change.new)


def _read(path: Path) -> str | None:
    """git may have checked it out with other line ends. What is not a file reads as one that is not Provisor's."""
    if path.is_file():
        return path.read_text(encoding="utf-8-sig", errors="replace")
    return "" if path.exists() or path.is_symlink() else None


def _is_own(root: Path, name: str, text: str, manifest_file: str) -> bool:
    """A copy under another name is its maker's, and another project's file is that one's while it has a manifest."""
    match = _OWNER.search(text)
    if match is None or match[1] != name or (root / name).is_symlink():
        return False
    return match[2] == manifest_file or not (root / match[2]).is_file()


def _lines(text: str | None) -> list[str]:
    return re.findall(r".*\n|.+", text or "")
