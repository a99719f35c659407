"""Reads the arguments that `@file` stands for."""

import os
import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from provisor.support.errors import Location, UsageError
from provisor.support.files import display, read_text, typed_path

_MAX_FILES_DEEP = 32
_MAX_WORDS = 10_000
_QUOTED = r"\"[^\"]*\"|'[^']*'"
_WORD = re.compile(rf"(?:{_QUOTED}|[^\s\"'])+|[\"']")


def expand_response_files(arguments: Sequence[str], within: tuple[Path, ...] = ()) -> list[str]:
    """Replaces each `@file` by the words in that file. Quotes group words, and # starts a comment."""
    expanded = []
    for argument in arguments:
        if not argument.startswith("@"):
            expanded.append(argument)
            continue
        path = typed_path(argument[1:])
        if Path(os.path.realpath(path)) in within:
            raise UsageError(f"{argument} includes itself. Remove that line.")
        if len(within) >= _MAX_FILES_DEEP:
            raise UsageError(f"{argument} is nested past the limit of {_MAX_FILES_DEEP} files. Flatten them.")
        for number, line in enumerate(read_text(path).splitlines(), 1):
            # Not shlex, which would eat the backslashes of a Windows path and cut a word at "#".
            words = list(takewhile(lambda word: not word.startswith("#"), _WORD.findall(line)))
            if '"' in words or "'" in words:
                raise UsageError("a quote is not closed. Close it on this line.", Location(display(path), number))
            unquoted = [re.sub(_QUOTED, lambda match: match[0][1:-1], word) for word in words if word != "\\"]
            expanded += expand_response_files(unquoted, (*within, Path(os.path.realpath(path))))
            if len(expanded) > _MAX_WORDS:
                where = Location(display(path), number)
                raise UsageError(f"the file is past the limit of {_MAX_WORDS:,} arguments. Shorten it.", where)
    return expanded
