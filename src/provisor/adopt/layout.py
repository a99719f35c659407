"""Writes a draft as YAML that a person would keep: shared values once, the rest in overrides, with comments."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from provisor.adopt.draft import ByPlatform, Draft, KeyPath, by_reason, nested
from provisor.manifest.model import FORMAT, Manifest
from provisor.manifest.section import keys_of
from provisor.manifest.values import PIPELINES
from provisor.platforms.table import PLATFORMS
from provisor.support.yaml_text import inline

SCHEMA_FILE = "provisor.schema.json"
_WIDTH = 110
_FIRST = ("project", "cmake", "providers", "flavors", "platforms", "wheel")


def manifest_text(draft: Draft) -> str:
    shared, overrides = _factored(draft.values)
    for_ci, more = _factored(draft.in_pipelines)
    overrides += [
        {**override, "when": {**override["when"], "pipeline": list(PIPELINES)}}
        for override in ([{"when": {}, **for_ci}] if for_ci else []) + more
    ]
    order = list(dict.fromkeys([*_FIRST, *keys_of(Manifest)]))
    sections = sorted({**shared, "overrides": overrides}.items(), key=lambda pair: order.index(pair[0]))
    lines = [
        f"# yaml-language-server: $schema=./{SCHEMA_FILE}",
        "# `provisor plan` shows what this file gives, and `provisor build --wheel` builds it.",
        f"format: {FORMAT}",
        *_entries({name: value for name, value in sections if value}, (), draft.comments),
    ]
    if draft.leftovers:
        lines += ["", "# Not carried over:"]
        for text in map(_one_line, by_reason(draft.leftovers)):
            lines += textwrap.wrap(
                text, _WIDTH, initial_indent="# - ", subsequent_indent="#   ", break_on_hyphens=False
            )
    return "\n".join(lines) + "\n"


def platform_globs(platforms: Sequence[str]) -> list[str]:
    def glob(name: str) -> str:
        system = name.partition("-")[0]
        return f"{system}-*" if all(other in platforms for other in PLATFORMS if other.startswith(system)) else name

    return list(dict.fromkeys(map(glob, platforms)))


def _factored(values: Mapping[KeyPath, ByPlatform]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Where every platform has a value, the commonest is shared. The others go into overrides."""
    shared: list[tuple[KeyPath, object]] = []
    own: dict[tuple[str, ...], list[tuple[KeyPath, object]]] = {}
    for key, by_platform in values.items():
        groups: dict[str, list[str]] = {}
        for platform in filter(by_platform.__contains__, PLATFORMS):
            groups.setdefault(repr(by_platform[platform]), []).append(platform)
        for index, group in enumerate(sorted(groups.values(), key=len, reverse=True)):
            is_shared = index == 0 and len(by_platform) == len(PLATFORMS)
            (shared if is_shared else own.setdefault(tuple(group), [])).append((key, by_platform[group[0]]))
    return nested(shared), [
        {"when": {"platform": platform_globs(group)}, **nested(own[group])} for group in sorted(own)
    ]


def _entries(mapping: Mapping[str, Any], parent: KeyPath, comments: Mapping[KeyPath, str]) -> Iterator[str]:
    """Lines that are indented from the mapping's own level."""
    for name, value in mapping.items():
        key, head = (*parent, name), f"{_in_flow(name)}:"
        width = _WIDTH - 2 * len(parent)
        rest, below = _value(value, key, comments, width - len(head) - 1)
        line = f"{head} {rest}".rstrip()
        if key not in comments:
            yield line
        elif len(beside := f"{line}  # {_one_line(comments[key])}") <= width:
            yield beside
        else:
            yield from (f"# {_one_line(comments[key])}", line)
        yield from (f"  {line}" if line else "" for line in below)


def _value(value: object, key: KeyPath, comments: Mapping[KeyPath, str], room: int) -> tuple[str, list[str]]:
    """What follows the key, and the lines below it."""
    flat = inline(value)
    if _suits_block(value):
        return "|", str(value).splitlines()
    if isinstance(value, dict) and value:
        has_comments = any(other[:-1][: len(key)] == key for other in comments)
        if len(flat) > room or len(key) == 1 or has_comments or any(map(_suits_block, value.values())):
            return "", list(_entries(value, key, comments))
    elif isinstance(value, list) and key == ("overrides",):
        items = (_entries(item, (*key, "-"), {}) for item in value)
        return "", [f"{'  ' if index else '- '}{line}" for lines in items for index, line in enumerate(lines)]
    elif isinstance(value, list) and len(flat) > room:
        rows: list[str] = []
        for item in map(_in_flow, value):
            fits = rows and len(rows[-1]) + len(item) + 2 * len(key) + 3 <= _WIDTH
            rows.append(f"{rows.pop()} {item}," if fits else f"{item},")
        return "[", [*rows[:-1], f"{rows[-1][:-1]}]"] if rows else ["]"]
    return flat, []


def _suits_block(value: object) -> bool:
    return (
        isinstance(value, str)
        and value.count("\n") > 1
        and value == f"{value.strip()}\n"
        and all(line.isprintable() and line == line.rstrip() for line in value.split("\n"))
    )


def _in_flow(value: object) -> str:
    return inline([value])[1:-1]


def _one_line(text: str) -> str:
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())
