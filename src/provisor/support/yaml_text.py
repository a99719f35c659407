"""Format values so that YAML 1.1 and YAML 1.2 both read them back unchanged."""

import re
from collections.abc import Mapping

_WIDTH = 100
_KEYWORDS = ("y", "n", "yes", "no", "on", "off", "true", "false", "null")
_PLAIN_IN_BLOCK = re.compile(r"(?!.*(: | #))([A-Za-z_$]|\.[a-z]*[_/])(?<!\._)[ -~]*(?<![: ])")
_PLAIN_IN_FLOW = re.compile(r"([A-Za-z_]|\.[a-z]+[_/])[\w./-]*", re.ASCII)
_ESCAPES = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\t": "\\t"}


class Verbatim(str):
    """Text that is YAML already."""


def inline(value: object) -> str:
    """Format a value on one line, to follow `key: ` or `- `."""
    if isinstance(value, Verbatim) or (isinstance(value, str) and _is_plain(value, _PLAIN_IN_BLOCK)):
        return value
    return _in_flow(value)


def block(text: str, indent: int) -> Verbatim:
    """Format multi-line text as a literal block, if a block can represent it."""
    lines = text.split("\n")
    if len(lines) == 1 or text != text.strip() or not all(line.replace("\t", "").isprintable() for line in lines):
        return Verbatim(inline(text))
    return Verbatim("\n".join(["|-", *(" " * indent + line if line else "" for line in lines)]))


def folded(text: str, indent: int) -> Verbatim:
    """Fold a long command into lines that each start with an option. YAML joins them with spaces."""
    first, *options = re.split(r"(?<=\S) (?=\"?--)", text)
    if len(text) <= _WIDTH or not options or text != text.strip() or not text.isprintable():
        return block(text, indent)
    lines = [first]
    for option in options:
        lines += [f"{lines.pop()} {option}"] if len(lines[-1]) + len(option) < _WIDTH else [option]
    return Verbatim("\n".join([">-", *(" " * indent + line for line in lines)]))


def _is_plain(text: str, pattern: re.Pattern[str]) -> bool:
    return bool(pattern.fullmatch(text)) and text.lower() not in _KEYWORDS


def _in_flow(value: object) -> str:
    match value:
        case bool():
            return str(value).lower()
        case int():
            return str(value)
        case Mapping():
            return "{" + ", ".join(f"{_in_flow(name)}: {_in_flow(item)}" for name, item in value.items()) + "}"
        case list() | tuple():
            return "[" + ", ".join(map(_in_flow, value)) + "]"
    text = str(value)
    if _is_plain(text, _PLAIN_IN_FLOW):
        return text
    if text.isprintable() and "'" not in text:
        return f"'{text}'"
    return '"' + "".join(_ESCAPES.get(c) or (c if c.isprintable() else f"\\U{ord(c):08x}") for c in text) + '"'
