"""Reads facts from Python source as text, so that a broken source, or one for a newer Python, gives them too."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

_CODING = re.compile(rb"(?:[ \t\f]*(?:#[^\r\n]*)?(?:\r\n?|\n))??[ \t\f]*#[^\r\n]*?coding[:=][ \t]*([-\w.]+)")
_LITERAL = (
    r'''#[^\n]*|"""(?:[^"\\]++|\\.|"(?!""))*+(?:""")?|"(?:[^"\\\n]++|\\.)*+"?'''
    r"""|'''(?:[^'\\]++|\\.|'(?!''))*+(?:''')?|'(?:[^'\\\n]++|\\.)*+'?"""
)
_STATEMENT = (
    r"\n([ \t]*+)(?:(?:from[ \t]++(\.*+)[ \t]*+([\w.]*?)[ \t]*+)?\bimport\b[ \t]*+(\([\w\s,]*+|[^\n;]*+)"
    r"|(if|elif|else|try|except|finally|def|async|class|with|for|while|match|case)\b(?=([^:]{0,300}+)))"
)
_VERSION_CHECK = r"(?i:version|py(thon)?_?\d|\bpy_)|TYPE_CHECKING"
_CATCHES_SYNTAX_ERROR = r"^\s*$|\b(SyntaxError|(Base)?Exception)\b"
_DYNAMIC_NAMES = r"\bimport[ \t]*\*|\b(__getattr__|__dict__|globals|locals|vars|exec|setattr|modules)\b"


class ImportTime(Enum):
    """When an import statement runs, once its module is imported."""

    ALWAYS = auto()
    SOMETIMES = auto()
    GUARDED = auto()
    """Behind a check of the version, as a fallback, or where a syntax error is caught."""


@dataclass
class _Block:
    indent: int
    keyword: str
    end: int
    """The offset after its keyword."""
    is_guard: bool
    imports: list[int] = field(default_factory=list)


def decode_source(source: bytes, minor: int) -> str:
    """Decode a source as Python 3.`minor` does. Raises SyntaxError, or LookupError for an unknown encoding."""
    body = source.removeprefix(codecs.BOM_UTF8)
    if b"\0" in body:
        raise SyntaxError("it contains a null byte", (None, body.count(b"\n", 0, body.index(b"\0")) + 1, 0, None))
    name = match[1].decode().lower().replace("_", "-") if (match := _CODING.match(body, 0, 2000)) else "utf-8"
    # The tokenizer ignores the suffixes that Emacs adds to these names.
    name = re.sub(r"^(utf-8|latin-1|iso-8859-1|iso-latin-1)-.*", r"\1", name).replace("iso-latin", "latin")
    if name != "utf-8" and len(body) < len(source):
        raise SyntaxError(f"it has a UTF-8 byte order mark, and declares {name}", (None, 1, 0, None))
    try:
        return body.decode(name)
    except UnicodeError as error:
        # Before Python 3.14, bytes that are not UTF-8 go unnoticed in a comment.
        text = body.decode(errors="surrogateescape")
        code = re.sub(_LITERAL, lambda match: "" if match[0][0] == "#" else match[0], text, flags=re.DOTALL)
        if name == "utf-8" and minor < 14 and not re.search("[\udc80-\udcff]", code):
            return body.decode(errors="replace")
        line = body.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise SyntaxError(f"it is not valid {name}", (None, line, 0, None)) from None


def _remove_literals(source: bytes) -> str:
    text = source.decode("utf-8-sig", "replace").replace("\r\n", "\n")
    return "\n" + re.sub(_LITERAL, "", text, flags=re.DOTALL).replace("\\\n", " ")


def may_define(source: bytes, name: str) -> bool:
    """Return whether the code mentions the name, or has a way to define names that it does not mention."""
    return not name.isascii() or bool(re.search(rf"\b{re.escape(name)}\b|{_DYNAMIC_NAMES}", _remove_literals(source)))


def list_imported_words(source: bytes) -> set[bytes]:
    """Return the words on the lines that may be imports. It is many times faster than `list_imports`."""
    lines = (
        source[max(0, match.start() - 200) : match.start()].rpartition(b"\n")[2] + match[0]
        for match in re.finditer(rb"import[ \t(](?:[^\n(]*+\([^)]*+|(?:[^\n\\]++|\\\s*+)*+)", source)
    )
    return set(re.findall(rb"[\w\x80-\xff]+", b" ".join(lines).replace(b"import", b" import")))


def list_imports(source: bytes, package: str) -> Iterator[tuple[str, ImportTime]]:
    """Yield the absolute names that a module of `package` imports. `from a import b` gives both a and a.b."""
    # An import that shares its line with another statement is given a line of its own, deeper than any block.
    text = re.sub(r"([:;])[ \t]*+(?=(from|import)\b)", "\\1\n" + " " * 40, _remove_literals(source))
    blocks: list[_Block] = []
    found: list[tuple[list[str], ImportTime]] = []
    for match in re.finditer(_STATEMENT, text):
        indent, dots, base, names, keyword, header = match.groups()
        previous = None
        while blocks and blocks[-1].indent >= len(indent):
            previous = blocks.pop()
        if keyword:
            is_guard = keyword == "except" or (keyword in ("if", "elif") and bool(re.search(_VERSION_CHECK, header)))
            block = _Block(len(indent), keyword, match.end(), is_guard)
            if previous and keyword in ("elif", "else", "except"):
                block.is_guard |= previous.is_guard
                block.imports = previous.imports
            while keyword == "except" and block.imports and re.search(_CATCHES_SYNTAX_ERROR, header):
                index = block.imports.pop()
                found[index] = (found[index][0], ImportTime.GUARDED)
            blocks.append(block)
            continue
        for block in (block for block in blocks if block.keyword == "try"):
            block.imports.append(len(found))
        when = _classify(blocks, text, match.start()) if blocks or not indent else ImportTime.SOMETIMES
        found.append((_resolve_names(package, dots, base, names), when))
    return ((name, when) for names, when in found for name in names)


def _classify(blocks: list[_Block], text: str, start: int) -> ImportTime:
    if any(block.is_guard for block in blocks):
        return ImportTime.GUARDED
    # In a `try`, an earlier statement may be there to fail where the import is not wanted.
    is_certain = all(
        block.keyword in ("with", "class")
        or (block.keyword == "try" and re.compile(r":\s*").fullmatch(text, block.end, min(start, block.end + 200)))
        for block in blocks
    )
    return ImportTime.ALWAYS if is_certain else ImportTime.SOMETIMES


def _resolve_names(package: str, dots: str | None, base: str | None, names: str) -> list[str]:
    listed = [words[0] for item in names.lstrip("(").split(",") if (words := item.split())]
    if dots is None:
        return listed
    parents = package.split(".")[: max(0, package.count(".") + 2 - len(dots))] if dots else []
    origin = ".".join(filter(None, [*parents, base]))
    return [origin, *(f"{origin}.{name}" for name in listed)]
