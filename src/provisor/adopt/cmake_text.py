"""The commands in a CMake file, by the grammar in cmake-language(7). What does not fit it is passed over."""

import re
from collections.abc import Iterator

_TOKEN = re.compile(
    r"""
      \#\[(?P<level>=*)\[.*?(?:\](?P=level)\]|\Z) | \#[^\n]*
    | \[(?P<depth>=*)\[\n?(?P<bracket>.*?)(?:\](?P=depth)\]|\Z)
    | "(?P<quoted>(?:[^"\\]|\\.?)*+)"?
    | (?P<parenthesis>[()])
    | (?P<word>(?:[^\s()\#"\\]|\\.?)++)
    """,
    re.S | re.X,
)


def commands_in(text: str) -> Iterator[tuple[str, tuple[str, ...], int]]:
    """Each command's name in lower case, its arguments and its line."""
    name, depth, line, counted = "", 0, 1, 0
    arguments: list[str] = []
    for token in _TOKEN.finditer(text):
        if token["parenthesis"] == "(":
            if depth:
                arguments.append("(")
            else:
                arguments = []
            depth += 1
        elif token["parenthesis"] and depth:
            depth -= 1
            if depth:
                arguments.append(")")
            else:
                yield name, tuple(arguments), line
                name = ""
        elif depth and token.lastgroup in ("bracket", "quoted", "word"):
            arguments.append(token[token.lastgroup])
        elif token["word"]:
            name, line, counted = token["word"].lower(), line + text.count("\n", counted, token.start()), token.start()
