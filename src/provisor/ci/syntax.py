"""Turns text into valid job ids and quote command lines."""

import hashlib
import re
import shlex
from collections.abc import Container, Iterable

from provisor.ci.model import Expanding

_PLAIN = re.compile(r"[A-Za-z0-9_./][\w./+=-]*|--?[A-Za-z][\w-]*", re.ASCII)
# The systems allow 100 characters, and a pipeline's name is added as a prefix.
_MAX_ID_LENGTH = 80


def make_id(text: str, taken: Container[str] = ()) -> str:
    """Make an id of lower-case letters, digits and _ that is not in `taken`. `text` must start with a letter."""
    stem = re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")
    if len(stem) > _MAX_ID_LENGTH:
        stem = f"{stem[: _MAX_ID_LENGTH - 9]}_{hashlib.sha256(text.encode()).hexdigest()[:8]}"
    chosen, number = stem, 1
    while chosen in taken:
        number += 1
        chosen = f"{stem}_{number}"
    return chosen


def quote_bash(words: Iterable[str]) -> str:
    def quote(word: str) -> str:
        if isinstance(word, Expanding):
            return f'"{word}"'
        if "$" in word or "`" in word:
            # Quotes would leave ${{ and $( whole, and GitHub and Azure replace those before the shell starts.
            return re.sub(r"[^\w./=-]", r"\\\g<0>", word)
        return shlex.quote(word)

    return " ".join(map(quote, words))


def quote_powershell(words: Iterable[str]) -> str:
    """Join words into a PowerShell command, for a runner that defines a job's variables as PowerShell variables."""

    def quote(word: str) -> str:
        if isinstance(word, Expanding):
            return f'"{word}"'
        # PowerShell treats typographic quotes as plain ones.
        return word if _PLAIN.fullmatch(word) else "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"

    return " ".join(map(quote, words))
