"""Commands that a manifest names: one line, or a list of words. No shell runs them."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from provisor.manifest.values import Scalar

_OPERATORS = ("&&", "||", "|", ";", ">", ">>", "<", "2>&1", "&")


def _command_line(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise ValueError("this text is empty or holds a null character. Fill it in, or remove the key.")
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise ValueError(f"{str(error).rstrip('.')}. Give one command, or a list of its words.") from None
    if "\n" in text.strip() or any(word in _OPERATORS and word in text.split() for word in words):
        raise ValueError("no shell runs this command. Put the commands in a script, and name that.")
    return text


CommandLine = Annotated[str, Scalar(_command_line)]


def words_of(command: str | Sequence[str]) -> list[str]:
    return shlex.split(command) if isinstance(command, str) else list(command)


def for_file(command: str | Sequence[str], file: Path) -> list[str]:
    return [word.replace("{file}", str(file)) for word in words_of(command)]
