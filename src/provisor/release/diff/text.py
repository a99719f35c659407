"""Unified diffs that `patch` and `git apply` take."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise

MAX_TEXT = 8 * 1024 * 1024
_CONTEXT = 3
_MAX_SEARCH = 500 * 500  # difflib's time grows faster than the product of the two lengths.
_MAX_DEPTH = 16


def unified(old: bytes, new: bytes, old_path: str, new_path: str) -> str | None:
    """None unless both are text."""
    if b"\0" in old or b"\0" in new:
        return None
    try:
        # Only a line feed ends a line, whatever else str.splitlines would take for an end.
        before, after = (re.findall(r"[^\n]*\n|[^\n]+", data.decode()) for data in (old, new))
    except UnicodeDecodeError:
        return None
    same = [(-1, -1), *_matches(before, after, 0, 0, 0), (len(before), len(after))]
    edits = [(i + 1, k, j + 1, m) for (i, j), (k, m) in pairwise(same) if k - i > 1 or m - j > 1]
    hunks: list[list[tuple[int, int, int, int]]] = []
    for edit in edits:
        if not hunks or edit[0] - hunks[-1][-1][1] > 2 * _CONTEXT:
            hunks.append([])
        hunks[-1].append(edit)
    lines = [f"--- {_quoted(f'a/{old_path}')}\n", f"+++ {_quoted(f'b/{new_path}')}\n"]
    lines += (line for hunk in hunks for line in _hunk(before, after, hunk))
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def _quoted(path: str) -> str:
    if not re.search(r'["\\\x00-\x1f\x7f]', path):
        return path + "\t" * (" " in path)
    return '"' + re.sub(r'["\\\x00-\x1f\x7f]', lambda match: f"\\{ord(match[0]):03o}", path) + '"'


def _hunk(before: list[str], after: list[str], edits: list[tuple[int, int, int, int]]) -> Iterator[str]:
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


def _matches(old: list[str], new: list[str], old_at: int, new_at: int, depth: int) -> Iterator[tuple[int, int]]:
    """The numbers of the lines that stay. Long texts are first cut at lines that occur once in each."""
    head, tail, shortest = 0, 0, min(len(old), len(new))
    while head < shortest and old[head] == new[head]:
        head += 1
    while head + tail < shortest and old[-1 - tail] == new[-1 - tail]:
        tail += 1
    yield from ((old_at + step, new_at + step) for step in range(head))
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    old_at, new_at = old_at + head, new_at + head
    if old and new and depth < _MAX_DEPTH and (anchors := _anchors(old, new)):
        for (i, j), (k, m) in pairwise([(-1, -1), *anchors, (len(old), len(new))]):
            if k - i > 1 and m - j > 1:
                yield from _matches(old[i + 1 : k], new[j + 1 : m], old_at + i + 1, new_at + j + 1, depth + 1)
            if k < len(old):
                yield old_at + k, new_at + m
    elif 0 < len(old) * len(new) <= _MAX_SEARCH:
        for i, j, size in SequenceMatcher(None, old, new).get_matching_blocks():
            yield from ((old_at + i + step, new_at + j + step) for step in range(size))
    yield from ((old_at + len(old) + step, new_at + len(new) + step) for step in range(tail))


def _anchors(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """The longest run of unique lines that is in the same order in both, by patience sorting."""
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
