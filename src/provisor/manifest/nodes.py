"""Parses YAML and TOML into one tree of strings with source locations."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from provisor.support.errors import Location, UsageError

MAX_DEPTH = 32
MAX_VALUES = 100_000
MAX_CHARACTERS = 10_000_000
_TOO_DEEP = f"values are nested past the limit of {MAX_DEPTH} levels. Flatten them."
_BACKSLASH = "a backslash starts an escape inside double quotes. Use single quotes or forward slashes."
_NO_BREAK_SPACE = "there is a no-break space (U+00A0) here. Replace it with a plain space."
_NULLS = ("", "~", "null", "Null", "NULL")


@dataclass(frozen=True)
class Node:
    """A value and its location. Scalars stay as they were typed, so 3.10 is never 3.1 and `no` can be a name."""

    value: "str | list[Node] | dict[str, Node] | None"
    where: Location
    quoted: bool = False
    key_where: Location | None = None
    is_merged: bool = False
    """It came with `<<`, so the mapping's own key overrides it in any spelling."""

    def under(self, key_where: Location | None, *, is_merged: bool = False) -> "Node":
        return Node(self.value, self.where, self.quoted, key_where, is_merged)


def parse_yaml(text: str, file: str) -> Node:
    # PyYAML refuses a tab at the end of a line, which YAML allows and editors leave behind.
    text = "\n".join(line.rstrip(" \t") for line in text.split("\n"))
    # libyaml is ten times as fast. Its errors say less, so only an invalid file is parsed again, in Python.
    # It can also mistake a tab-indented line for a continuation.
    if yaml.__with_libyaml__ and not re.search(r"^ *\t", text, re.M):
        try:
            return _YamlReader(yaml.parse(text, yaml.CSafeLoader), file).document()
        except yaml.YAMLError as error:
            if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark and "nesting" in (error.problem or ""):
                raise UsageError(_TOO_DEEP, Location(file, error.problem_mark.line + 1)) from None
    try:
        return _YamlReader(yaml.parse(text, yaml.SafeLoader), file).document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        where = Location(file, mark.line + 1, mark.column + 1) if mark else Location(file)
        raise _find_paste_error(text, where) or UsageError(_explain_yaml_error(error), where) from None
    except yaml.reader.ReaderError as error:
        where = Location.at(file, text, error.position)
        raise UsageError("this line contains a control character. Save the file as UTF-8 text.", where) from None
    except (ValueError, OverflowError):  # PyYAML raises these for an escape beyond the last code point.
        raise UsageError(_BACKSLASH, Location.at(file, text, max(0, text.find("\\U")))) from None


def _find_paste_error(text: str, where: Location) -> UsageError | None:
    """Blame a conflict marker anywhere, or web-page debris on or just before the line where parsing stopped."""
    if conflict := re.search("^<{7} ", text, re.M):
        where = Location.at(where.file, text, conflict.start())
        return UsageError("a merge left a conflict here. Keep one side of it.", where)
    for number, line in list(enumerate(text.split("\n"), 1))[max(0, where.line - 2) : where.line]:
        if "\xa0" in line:
            return UsageError(_NO_BREAK_SPACE, Location(where.file, number, line.index("\xa0") + 1))
        if line.startswith("```"):
            return UsageError("this line is a Markdown fence. Remove it.", Location(where.file, number))
    return None


def _explain_yaml_error(error: yaml.MarkedYAMLError) -> str:
    problem = error.problem or ""
    if "'\\t'" in problem:
        return "YAML does not allow a tab here. Use spaces."
    if "alias" in (error.context or ""):
        return 'a value that starts with "*" is a YAML alias. Put a pattern in quotes.'
    if "escape" in problem:
        return _BACKSLASH
    start = f" that starts on line {error.context_mark.line + 1}" if error.context_mark else ""
    context = f" ({error.context}{start})" if error.context else ""
    return (
        f"this is not valid YAML: {problem}{context}. Check the indentation and the brackets, "
        'and quote text that contains ": ", "#", "?", "{" or "[".'
    )


class _YamlReader:
    """Builds nodes from the parser's events, so that depth and aliases are bounded as they are met."""

    def __init__(self, events: Iterator[Any], file: str) -> None:
        self._events = events
        self._file = file
        self._anchors: dict[str, tuple[Node, int, int, int]] = {}
        """Each anchor's node, with the values, the characters and the levels that it expands to."""
        self._values = self._characters = self._deepest = 0

    def document(self) -> Node:
        root: Node | None = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                node = self._node(event, 0)
                if root is not None and node.value is not None:
                    raise UsageError('a second YAML document starts here. Remove the "---".', node.where)
                root = root or node
        return root or Node(None, Location(self._file))

    def _node(self, event: Any, depth: int) -> Node:
        where = Location(self._file, event.start_mark.line + 1, event.start_mark.column + 1)
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = depth
        self._count(1, len(getattr(event, "value", "")), depth, where)
        if isinstance(event, yaml.AliasEvent):
            if (anchor := event.anchor or "") not in self._anchors:
                raise UsageError(f'"*{anchor}" names no earlier anchor. If it is a pattern, put it in quotes.', where)
            node, more_values, more_characters, levels = self._anchors[anchor]
            self._count(more_values, more_characters, depth + levels, where)
        else:
            node = self._read_value(event, depth, where)
            if event.anchor:
                sizes = (self._values - values, self._characters - characters, self._deepest - depth)
                self._anchors[event.anchor] = (node, *sizes)
        self._deepest = max(deepest, self._deepest)
        return node

    def _read_value(self, event: Any, depth: int, where: Location) -> Node:
        if event.tag and not event.tag.startswith("tag:yaml.org,2002:"):
            raise UsageError('a value that starts with "!" is a YAML tag. Put it in quotes.', where)
        if isinstance(event, yaml.ScalarEvent):
            quoted = bool(event.style) or event.tag == "tag:yaml.org,2002:str"
            return Node(None if not quoted and event.value in _NULLS else event.value, where, quoted)
        children = []
        while not isinstance(child := next(self._events), yaml.CollectionEndEvent):
            children.append(self._node(child, depth + 1))
        return Node(children if isinstance(event, yaml.SequenceStartEvent) else _build_mapping(children), where)

    def _count(self, values: int, characters: int, depth: int, where: Location) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise UsageError(_TOO_DEEP, where)
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            limit = f"{MAX_VALUES:,} values" if self._values > MAX_VALUES else f"{MAX_CHARACTERS:,} characters"
            raise UsageError(f"the file is past the limit of {limit}, aliases expanded. Shorten it.", where)


def _build_mapping(children: list[Node]) -> dict[str, Node]:
    own: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key, node in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key.value, str):
            raise UsageError("a key must be plain text. Put it in quotes.", key.where)
        if "\xa0" in key.value and not key.quoted:
            raise UsageError(_NO_BREAK_SPACE, key.where)
        if key.value == "<<" and not key.quoted:
            entries = _read_merge_key(node, key.where)
            if any(merged[name].value != entries[name].value for name in entries if name in merged):
                raise UsageError('"<<" is given twice, and the two disagree. Write "<<: [*a, *b]"; a wins.', key.where)
            merged |= entries
        elif key.value in own:
            raise duplicate_key_error(key.value, own[key.value], key.where)
        else:
            own[key.value] = node.under(key.where)
    return merged | own


def _read_merge_key(node: Node, where: Location) -> dict[str, Node]:
    """Return the entries that `<<` merges in. Of several mappings, the earlier wins."""
    entries: dict[str, Node] = {}
    for source in reversed(node.value) if isinstance(node.value, list) else [node]:
        if not isinstance(source.value, dict):
            raise UsageError('"<<" merges mappings only. Give it the alias of a mapping.', where)
        entries |= {name: child.under(child.key_where, is_merged=True) for name, child in source.value.items()}
    return entries


def duplicate_key_error(key: str, first: Node, where: Location) -> UsageError:
    line = (first.key_where or first.where).line
    return UsageError(f'"{key}" is given twice, first on line {line}. Keep one of them.', where)


def parse_toml(text: str, file: str, tables: tuple[str, ...]) -> dict[str, Node]:
    """Parse a TOML file, and return those of the named top-level tables that it has."""
    import tomllib

    # tomllib takes time and memory by the square of a dotted key's length.
    if dotted := re.search(rf"(?:\.[\w\"' \t-]++){{{MAX_DEPTH * 8}}}", text):
        raise UsageError(_TOO_DEEP, Location.at(file, text, dotted.start()))
    try:
        document = tomllib.loads(text)
    except RecursionError:
        nested = re.search(r"(?:[\[{][^\[\]{}]*+){8}", text)
        raise UsageError(_TOO_DEEP, Location.at(file, text, nested.start() if nested else 0)) from None
    except ValueError as error:
        place = re.search(r" \(at line (\d+), column (\d+)\)", str(error))
        where = Location(file, *map(int, place.groups())) if place else Location(file, text.count("\n") + 1)
        raise _find_paste_error(text, where) or UsageError(_explain_toml_error(error), where) from None
    reader, found = _TomlReader(text, file), {}
    for written, table in document.items():
        if (name := written.replace("_", "-")) in tables and (name == written or name not in document):
            header = re.search(rf"^[ \t]*+\[?[ \t]*+({re.escape(written)})\b", text, re.M)
            found[name] = reader.node(table, header.start(1) if header else 0, 0)
    return found


def _explain_toml_error(error: ValueError) -> str:
    problem = str(error).partition(" (at ")[0]
    if re.match("Cannot (overwrite|declare)|Duplicate", problem):
        return "this key or table is given twice. Keep one of them."
    if re.match("Unescaped|Invalid hex", problem):
        return _BACKSLASH
    return f"this is not valid TOML: {problem}. Correct this line."


class _TomlReader:
    """Builds nodes from TOML. tomllib keeps no positions, so each word is searched for after the previous one."""

    def __init__(self, text: str, file: str) -> None:
        self._file = file
        self._lines = [0, *(match.end() for match in re.finditer("\n", text))]
        self._places: dict[str, list[int]] = {}
        for match in re.finditer(r"""#.*|"((?:[^"\\\n]|\\.)*+)"|'([^'\n]*+)'|([\w-]+)""", text):
            if match.lastindex:
                self._places.setdefault(match[match.lastindex], []).append(match.start(match.lastindex))

    def node(self, value: object, start: int, depth: int) -> Node:
        if depth > MAX_DEPTH:
            raise UsageError(_TOO_DEEP, self._location(start))
        if isinstance(value, dict):
            entries, at = {}, start
            for key, item in value.items():
                at = self._find(key, at)
                entries[key] = self.node(item, at, depth + 1).under(self._location(at))
            return Node(entries, self._location(start))
        if isinstance(value, list):
            return Node([self.node(item, start, depth + 1) for item in value], self._location(start))
        return Node(str(value), self._location(self._find(str(value), start)), quoted=True)

    def _find(self, word: str, after: int) -> int:
        places = self._places.get(word, ())
        index = bisect_right(places, after)
        return places[index] if index < len(places) else after

    def _location(self, position: int) -> Location:
        line = bisect_right(self._lines, position)
        return Location(self._file, line, position - self._lines[line - 1] + 1)
