"""Commands that a manifest names: one line, or a list of words. No shell runs them."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from provisor.manifest.values import Scalar

_OPERATORS = ("&&", "||", "|", ";", ">", ">>", "<", "2>&1", "&")
_QUOTED_OR_SEPARATOR = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*"|(\\)(?=[\w.{])|\\.""")


def _split(text: str) -> list[str]:
    """As a shell would, except that the backslashes of a Windows path stay."""
    return shlex.split(_QUOTED_OR_SEPARATOR.sub(lambda match: match[0] * (2 if match[1] else 1), text))


def command_line(text: str) -> str:
    if not text.strip():
        raise ValueError("this text is empty. Fill it in, or remove the key.")
    try:
        words = _split(text)
    except ValueError as error:
        raise ValueError(f"{str(error).rstrip('.')}. Give one command, or a list of its words.") from None
    if "\n" in text.strip() or any(word in _OPERATORS and word in text.split() for word in words):
        raise ValueError("no shell runs this command. Put the commands in a script, and name that.")
    return text


CommandLine = Annotated[str, Scalar(command_line)]


def words_of(command: str | Sequence[str]) -> list[str]:
    return _split(command) if isinstance(command, str) else list(command)


def for_file(command: str | Sequence[str], file: Path) -> list[str]:
    return [word.replace("{file}", str(file)) for word in words_of(command)]
