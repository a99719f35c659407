"""Decides which paths git would ignore, where there is no git to ask.

It follows dir.c and wildmatch.c in git. pathspec does not serve here: its patterns also match everything below a
folder, so `!*/` takes files back, and it refuses lines that git accepts.
"""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

_CLASSES = {
    b"alnum": rb"[0-9A-Za-z]",
    b"alpha": rb"[A-Za-z]",
    b"blank": rb"[ \t]",
    b"cntrl": rb"[\x00-\x1f\x7f]",
    b"digit": rb"[0-9]",
    b"graph": rb"[!-~]",
    b"lower": rb"[a-z]",
    b"print": rb"[ -~]",
    b"punct": rb"[!-/:-@\[-`{-~]",
    b"space": rb"[ \t\n\r]",
    b"upper": rb"[A-Z]",
    b"xdigit": rb"[0-9A-Fa-f]",
}
_NOTHING = rb"(?!)"
# One member of a bracket expression: a class, or a character with an optional end of a range.
_MEMBER = rb"\[:([^\]]*):\]|(\\.|[^\\])(?:-(\\.|[^\\\]]))?"
_TOKEN = re.compile(
    rb"(?P<folders>(?<![^/])\*\*+/)|(?P<anything>(?<![^/])\*\*+(?=\Z|\\/))|(?P<star>\*+)|(?P<one>\?)"
    rb"|\[(?P<negated>[!^]?+)(?P<set>(?>" + _MEMBER + rb")(?>(?!\])(?:" + _MEMBER + rb"))*+)\]"
    rb"|(?P<malformed>\[|\\\Z)|\\?(?P<literal>.)",
    re.DOTALL,
)
_WILDCARDS = {"folders": rb"(?:.*/)?", "anything": rb".*", "star": rb"[^/]*", "one": rb"[^/]", "malformed": _NOTHING}


@dataclass(frozen=True)
class _Pattern:
    regex: re.Pattern[bytes]
    is_negated: bool
    is_for_folders: bool
    is_anchored: bool


class IgnoreRules:
    """The .gitignore files below `root`. They win over `defaults`, as they do over git's core.excludesFile."""

    def __init__(self, root: Path, defaults: Iterable[str]) -> None:
        self._root = root
        self._by_folder = {"": [*_parse(map(str.encode, defaults)), *_read(root)]}

    def is_ignored(self, name: str, *, is_folder: bool) -> bool:
        """Test a relative POSIX path whose folders are not ignored. A link to a folder is not a folder."""
        parts = name.split("/")
        last = os.fsencode(parts[-1])
        for depth in reversed(range(len(parts))):
            folder, below = "/".join(parts[:depth]), os.fsencode("/".join(parts[depth:]))
            if folder not in self._by_folder:
                self._by_folder[folder] = _read(self._root / folder)
            for pattern in reversed(self._by_folder[folder]):
                applies = is_folder or not pattern.is_for_folders
                if applies and pattern.regex.fullmatch(below if pattern.is_anchored else last):
                    return not pattern.is_negated
        return False


def _read(folder: Path) -> list[_Pattern]:
    path = folder / ".gitignore"
    text = path.read_bytes() if path.is_file() and not path.is_symlink() else b""
    return list(_parse(line.removesuffix(b"\r") for line in text.removeprefix(b"\xef\xbb\xbf").split(b"\n")))


def _parse(lines: Iterable[bytes]) -> Iterator[_Pattern]:
    for line in lines:
        text = re.sub(rb"(?s)(\\.)| +\Z", rb"\1", line.partition(b"\0")[0])  # Trailing spaces count only if escaped.
        if text and not text.startswith(b"#"):
            glob = text.removeprefix(b"!").removesuffix(b"/")
            regex = re.compile(_TOKEN.sub(_translate, glob.removeprefix(b"/")), re.DOTALL)
            yield _Pattern(regex, text.startswith(b"!"), text.endswith(b"/"), b"/" in glob)


def _translate(token: re.Match[bytes]) -> bytes:
    if token["literal"]:
        return re.escape(token["literal"])
    if not token["set"]:
        return _WILDCARDS[token.lastgroup or ""]
    choices = []
    for member in re.finditer(_MEMBER, token["set"], re.DOTALL):
        if member[1] is None:
            first, last = member[2][-1], (member[3] or member[2])[-1]
            choices.append(rb"[\x%02x-\x%02x]" % (first, max(first, last)))
        elif member[1] in _CLASSES:
            choices.append(_CLASSES[member[1]])
        else:
            return _NOTHING
    return rb"(?%s%s)[^/]" % (b"!" if token["negated"] else b"=", b"|".join(choices))
