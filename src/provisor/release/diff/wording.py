"""A diff in words, which the terminal, the page and the job summary share."""

from collections.abc import Iterator, Sequence

from provisor.audit.registry import listed
from provisor.audit.sizes import code_name
from provisor.release.diff.model import BinaryChange, BinaryFacts, PackageDiff
from provisor.support.files import size_text

Row = tuple[str, str, str]
"""What changed, how it was and how it is."""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def size_change(old: int, new: int) -> str:
    if old == new:
        return size_text(new)
    share = f" ({(new - old) / old:+.0%})" if old and abs(new - old) * 200 > old else ""
    return f"{size_text(old)} to {size_text(new)}{share}" if size_text(old) != size_text(new) else size_text(new)


def tally(package: PackageDiff) -> str:
    counts = {"added": package.added, "removed": package.removed, "changed": package.changed}
    parts = [f"{len(paths):,} {word}" for word, paths in counts.items() if paths]
    return ", ".join([*parts, f"{package.unchanged:,} the same"])


def metadata_rows(package: PackageDiff) -> list[Row]:
    rows = [(item.field, ", ".join(item.removed), ", ".join(item.added)) for item in package.metadata]
    return rows + [("Dependency", item.old or "", item.new or "") for item in package.dependencies]


def binary_rows(change: BinaryChange, most: int) -> Iterator[Row]:
    """Of libraries and symbols, only those that went and those that came."""
    old, new = change.old, change.new
    if old and new and old.path.rpartition("/")[2] != new.path.rpartition("/")[2]:
        yield "File", old.path.rpartition("/")[2], new.path.rpartition("/")[2]
    before, after = _cells(old, new), _cells(new, old)
    for title in before or after:
        if before.get(title, "") != after.get(title, ""):
            yield title, before.get(title, ""), after.get(title, "")
    if change.lost_symbols or change.new_symbols:
        yield "Symbols", listed(change.lost_symbols, most), listed(change.new_symbols, most)


def _cells(facts: BinaryFacts | None, other: BinaryFacts | None) -> dict[str, str]:
    if facts is None:
        return {}
    shared: Sequence[str] = other.needs if other else ()
    code = [*(code_name("sass", name) for name in facts.sass), *(code_name("ptx", name) for name in facts.ptx)]
    return {
        "Size": size_text(facts.size),
        "Soname": facts.soname or "" if other else "",
        "Needs": " ".join(name for name in facts.needs if name not in shared),
        "glibc": facts.glibc or "",
        "macOS": facts.macos or "",
        "GPU code": " ".join(code),
        "Exports": "unreadable" if facts.symbols is None else f"{facts.symbols:,}" if facts.symbols or other else "",
    }


def binary_state(change: BinaryChange) -> str:
    return "added" if change.old is None else "removed" if change.new is None else "changed"


def is_record(path: str) -> bool:
    """Its diff repeats the list of changed files."""
    return path.endswith(".dist-info/RECORD")
