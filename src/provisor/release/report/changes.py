"""The report's part about a diff, cut to a size that a browser and a reader can bear."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from provisor.audit.registry import listed
from provisor.release.diff import wording
from provisor.release.diff.model import Diff, FileChange, PackageDiff
from provisor.release.diff.wording import Row

_MOST_FILES = 2000
_MOST_SYMBOLS = 40
_LINES_IN_A_FILE = 600
_LONGEST_LINE = 1000
_TEXT_IN_A_PAGE = 3_000_000
_LINE_KINDS = {"+": "in", "-": "out", "@": "at"}


@dataclass(frozen=True)
class FileView:
    path: str
    state: str
    note: str = ""
    lines: Sequence[tuple[str, str]] = ()
    """The kind and the text of each."""


@dataclass(frozen=True)
class PackageView:
    name: str
    old: str
    summary: str
    metadata: Sequence[Row]
    binaries: Sequence[tuple[str, str, Sequence[Row]]]
    files: Sequence[FileView]
    more: int


@dataclass(frozen=True)
class Changes:
    old: str
    new: str
    differs: bool
    risks: Sequence[tuple[str, str, str]]
    """The kind, the message and the packages."""
    files: Sequence[FileView]
    packages: Sequence[PackageView]


def changes_of(diff: Diff) -> Changes:
    texts = _Texts()
    return Changes(
        diff.old,
        diff.new,
        diff.differs,
        [(risk.kind, risk.message, "" if diff.is_one_package else listed(risk.packages, 3)) for risk in diff.risks],
        list(_files(diff, "", texts))[:_MOST_FILES],
        [_package(package, texts) for package in diff.packages],
    )


class _Texts:
    """Shows a text diff once, however many wheels have it, and only while the page has room."""

    def __init__(self) -> None:
        self._room = _TEXT_IN_A_PAGE
        self._shown: dict[str, str] = {}

    def view(self, change: FileChange, package: str) -> FileView:
        if change.diff is None or wording.is_record(change.path):
            return FileView(change.path, "changed", wording.size_change(change.old_size, change.new_size))
        lines = change.diff.split("\n")[2:-1]
        note = f"+{sum(line[0] == '+' for line in lines)} \N{MINUS SIGN}{sum(line[0] == '-' for line in lines)}"
        if (first := self._shown.setdefault(change.diff, package)) != package:
            return FileView(change.path, "changed", f"{note}, as in {first}")
        if self._room < 0:
            return FileView(change.path, "changed", f"{note}; provisor diff prints the lines")
        shown = [
            (
                _LINE_KINDS.get(line[0], "same"),
                line.removesuffix("\r")[:_LONGEST_LINE] + "…" * bool(line[_LONGEST_LINE:]),
            )
            for line in lines[:_LINES_IN_A_FILE]
        ]
        if rest := len(lines) - len(shown):
            shown.append(("at", f"and {wording.counted(rest, 'more line')}, which provisor diff prints"))
        self._room -= sum(len(line) + 30 for _, line in shown)
        return FileView(change.path, "changed", note, shown)


def _files(diff: Diff | PackageDiff, package: str, texts: _Texts) -> Iterator[FileView]:
    yield from (FileView(path, "removed") for path in diff.removed)
    yield from (FileView(path, "added") for path in diff.added)
    yield from (texts.view(change, package) for change in diff.changed)


def _package(package: PackageDiff, texts: _Texts) -> PackageView:
    files = list(_files(package, package.new, texts))
    binaries = [
        (change.path, wording.binary_state(change), rows)
        for change in package.binaries
        if (rows := list(wording.binary_rows(change, _MOST_SYMBOLS)))
    ]
    summary = f"{wording.size_change(package.old_size, package.new_size)}; {wording.tally(package)}"
    metadata, more = wording.metadata_rows(package), len(files[_MOST_FILES:])
    return PackageView(package.new, package.old, summary, metadata, binaries, files[:_MOST_FILES], more)
