"""Reads two packages' members for comparison, pairs the old with the new, and makes unified diffs of text."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import pairwise
from pathlib import Path
from threading import Lock
from typing import BinaryIO

from provisor.audit.artifact import Artifact, Member
from provisor.audit.link_graph import add_link_graphs
from provisor.audit.members import ReadOptions
from provisor.audit.reading import read_artifacts
from provisor.formats.archive import FormatError, is_tar
from provisor.formats.instruction_use import Scan
from provisor.formats.zip_reader import ZipReader
from provisor.release.packages import mask_version
from provisor.support.errors import WorkError
from provisor.support.events import Reporter
from provisor.support.files import display

MAX_TEXT = 8 * 1024 * 1024
_MIN_COUNTED_SIZE = 64 * 1024
_CONTEXT = 3
_MAX_SEARCH = 500 * 500  # difflib's time grows faster than the product of the two lengths.
_MAX_DEPTH = 16
_REPAIR_HASH = re.compile(r"-[0-9a-f]{8}(?:[0-9a-f]{24})?(?=[.-])")


def unified_diff(old: bytes, new: bytes, old_path: str, new_path: str) -> str | None:
    """Return a unified diff, or None unless both sides are text."""
    if b"\0" in old or b"\0" in new:
        return None
    try:
        # Only a line feed ends a line, whatever else str.splitlines would split at.
        before, after = (re.findall(r"[^\n]*\n|[^\n]+", data.decode()) for data in (old, new))
    except UnicodeDecodeError:
        return None
    same = [(-1, -1), *_match_lines(before, after, 0, 0, 0), (len(before), len(after))]
    edits = [(i + 1, k, j + 1, m) for (i, j), (k, m) in pairwise(same) if k - i > 1 or m - j > 1]
    hunks: list[list[tuple[int, int, int, int]]] = []
    for edit in edits:
        if not hunks or edit[0] - hunks[-1][-1][1] > 2 * _CONTEXT:
            hunks.append([])
        hunks[-1].append(edit)
    lines = [f"--- {_quote_path(f'a/{old_path}')}\n", f"+++ {_quote_path(f'b/{new_path}')}\n"]
    lines += (line for hunk in hunks for line in _format_hunk(before, after, hunk))
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def _quote_path(path: str) -> str:
    if not re.search(r'["\\\x00-\x1f\x7f]', path):
        return path + "\t" * (" " in path)
    return '"' + re.sub(r'["\\\x00-\x1f\x7f]', lambda match: f"\\{ord(match[0]):03o}", path) + '"'


def _format_hunk(before: list[str], after: list[str], edits: list[tuple[int, int, int, int]]) -> Iterator[str]:
    lead, trail = min(_CONTEXT, edits[0][0]), min(_CONTEXT, len(before) - edits[-1][1])
    at, end = edits[0][0] - lead, edits[-1][1] + trail

    def span(start: int, stop: int) -> str:
        return f"{start + (stop > start)},{stop - start}"

    yield f"@@ -{span(at, end)} +{span(edits[0][2] - lead, edits[-1][3] + trail)} @@\n"
    for old_start, old_end, new_start, new_end in edits:
        yield from (f" {line}" for line in before[at:old_start])
        yield from (f"-{line}" for line in before[old_start:old_end])
        yield from (f"+{line}" for line in after[new_start:new_end])
        at = old_end
    yield from (f" {line}" for line in before[at:end])


def _match_lines(old: list[str], new: list[str], old_at: int, new_at: int, depth: int) -> Iterator[tuple[int, int]]:
    """Yield the old and new numbers of the unchanged lines. Long texts are first split at lines unique in both."""
    head, tail, shortest = 0, 0, min(len(old), len(new))
    while head < shortest and old[head] == new[head]:
        head += 1
    while head + tail < shortest and old[-1 - tail] == new[-1 - tail]:
        tail += 1
    yield from ((old_at + step, new_at + step) for step in range(head))
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    old_at, new_at = old_at + head, new_at + head
    if old and new and depth < _MAX_DEPTH and (anchors := _find_anchors(old, new)):
        for (i, j), (k, m) in pairwise([(-1, -1), *anchors, (len(old), len(new))]):
            if k - i > 1 and m - j > 1:
                yield from _match_lines(old[i + 1 : k], new[j + 1 : m], old_at + i + 1, new_at + j + 1, depth + 1)
            if k < len(old):
                yield old_at + k, new_at + m
    elif 0 < len(old) * len(new) <= _MAX_SEARCH:
        for i, j, size in SequenceMatcher(None, old, new).get_matching_blocks():
            yield from ((old_at + i + step, new_at + j + step) for step in range(size))
    yield from ((old_at + len(old) + step, new_at + len(new) + step) for step in range(tail))


def _find_anchors(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """Find the longest run of unique lines that has the same order in both, by patience sorting."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: j for j, line in enumerate(new) if in_new[line] == 1 == in_old[line]}
    tops: list[tuple[int, int]] = []
    earlier: dict[tuple[int, int], tuple[int, int] | None] = {}
    for pair in ((i, places[line]) for i, line in enumerate(old) if line in places):
        pile = bisect_left(tops, pair[1], key=lambda top: top[1])
        earlier[pair] = tops[pile - 1] if pile else None
        tops[pile : pile + 1] = [pair]
    run, last = [], tops[-1] if tops else None
    while last:
        run.append(last)
        last = earlier[last]
    return run[::-1]


@dataclass(frozen=True)
class PackageContents:
    artifact: Artifact
    texts: BinaryIO
    """The members that may be text, one after another."""
    offsets: dict[str, int]

    def text(self, path: str) -> bytes | None:
        if (link := self.artifact.files[path].link) is not None:
            return link.encode(errors="replace")
        if path not in self.offsets:
            return None
        self.texts.seek(self.offsets[path])
        return self.texts.read(self.artifact.files[path].size)


def read_contents(packages: Sequence[tuple[Path, str]], texts: BinaryIO, reporter: Reporter) -> list[PackageContents]:
    """Read packages, each given as a path and a kind. Text that several members share is stored once."""
    by_digest: dict[bytes, int] = {}
    lock = Lock()

    def take_text(digest: bytes, text: bytes) -> None:
        with lock:
            if digest not in by_digest:
                by_digest[digest] = texts.tell()
                texts.write(text)

    paths = [path for path, _ in packages]
    counts = _count_members(paths)
    options = ReadOptions(
        every_symbol=True,
        archive_hash=False,
        # Reading checks a member's size and CRC, so one that shares them with no other needs no hash.
        unhashed={key for key, count in sum(counts, Counter()).items() if count == 1 and key[0] > MAX_TEXT},
        scan=Scan.COMPLETE,
        unscanned={key for key in counts[0] if all(key in other for other in counts)} if counts else (),
        on_text=take_text,
        max_text_size=MAX_TEXT,
    )
    contents = []
    artifacts = read_artifacts(paths, options, reporter)
    for artifact, (_, kind) in zip(artifacts, packages, strict=True):
        if corruption := artifact.first_error:
            raise WorkError(
                f"cannot compare {display(artifact.path)}: {corruption}. `provisor validate` has the details."
            )
        digests = ((path, member.digests.get("sha256", b"")) for path, member in artifact.files.items())
        offsets = {path: by_digest[digest] for path, digest in digests if digest in by_digest}
        contents.append(PackageContents(add_link_graphs(replace(artifact, kind=kind)), texts, offsets))
    return contents


def _count_members(paths: Sequence[Path]) -> list[Counter[tuple[int, int]]]:
    """Count each package's larger members by their sizes and CRCs, if there are several and all are zip files."""
    if len(paths) < 2 or any(is_tar(path.name) for path in paths):
        return []
    counts = []
    for path in paths:
        try:
            with path.open("rb") as file:
                large = (entry for entry in ZipReader(file).entries if entry.size > _MIN_COUNTED_SIZE)
                counts.append(Counter((entry.size, entry.locate().crc) for entry in large if entry.locate))
        except (FormatError, OSError):
            return []  # The full read reports the error.
    return counts


def pair_members(old: Artifact, new: Artifact, versions: tuple[str, str]) -> dict[str, str]:
    """Map new members to their old paths, allowing for versioned folders and the hash that repair adds to a name."""
    paired = {path: path for path in new.files if path in old.files}
    for keys in (
        (_make_normalizer(old), _make_normalizer(new)),
        (_make_normalizer(old, versions[0]), _make_normalizer(new, versions[1])),
        (_strip_hash, _strip_hash),
    ):
        paired |= pair_by(old.files.keys() - paired.values(), new.files.keys() - paired.keys(), *keys)
    return paired


def pair_binaries(old: Artifact, new: Artifact, paired: dict[str, str]) -> dict[str, str]:
    """Map new binaries to their old paths, even if a version, a Python tag or a repair hash changed the name."""
    both = {path: was for path, was in paired.items() if new.files[path].binaries and old.files[was].binaries}
    taken = set(both.values())
    left = [path for path, member in old.files.items() if member.binaries and path not in taken]
    right = [path for path, member in new.files.items() if member.binaries and path not in both]
    old_key, new_key = _make_normalizer(old), _make_normalizer(new)
    return both | pair_by(
        left, right, lambda path: normalize_name(old_key(path)), lambda path: normalize_name(new_key(path))
    )


def pair_by(
    old: Collection[str], new: Collection[str], old_key: Callable[[str], str], new_key: Callable[[str], str]
) -> dict[str, str]:
    """Pair the paths whose keys are equal, and unique on each side."""
    before, after = {path: old_key(path) for path in old}, {path: new_key(path) for path in new}
    counts, new_counts = Counter(before.values()), Counter(after.values())
    by_key = {key: path for path, key in before.items()}
    return {path: by_key[key] for path, key in after.items() if counts[key] == 1 == new_counts[key]}


def normalize_name(path: str) -> str:
    folder, slash, name = path.rpartition("/")
    name = _REPAIR_HASH.sub("", name)
    name = re.sub(r"\.(cpython-[\w-]+|cp3[\w-]+|abi3t?)(?=\.(so|pyd)$)", "", name)
    name = re.sub(r"(?<=\.so)(\.\d+)+$|(\.\d+)+(?=\.dylib$)|([_-]\d+)+(?=\.dll$)", "", name)
    return re.sub(r"[^/]+\.libs$", ".libs", folder) + slash + name


def is_same(old: Member, new: Member) -> bool:
    """Return whether two members are identical. A member is left unhashed only if it differs from all others."""
    digest = old.digests.get("sha256")
    return digest is not None and (digest, old.link) == (new.digests.get("sha256"), new.link)


def _strip_hash(path: str) -> str:
    folder, slash, name = path.rpartition("/")
    return folder + slash + (_REPAIR_HASH.sub("", name) if folder.endswith(".libs") else name)


def _make_normalizer(artifact: Artifact, version: str = "") -> Callable[[str], str]:
    """Return a function that removes from a member's path the parts that differ from release to release."""
    # An sdist or an SDK archive unpacks to one folder.
    tops = {path.partition("/")[0] + path.partition("/")[1] for path in artifact.files}
    top = tops.pop() if len(tops) == 1 and not artifact.api.is_installable else ""

    def normalize(path: str) -> str:
        path = re.sub(r"^[^/]+\.(dist-info|data)/", r"\1//", path.removeprefix(top) if top.endswith("/") else path)
        folder, slash, name = path.rpartition("/")
        return artifact.reader.stable_name(path) or mask_version(folder, version) + slash + name

    return normalize
