"""The manifest while it is gathered: what each platform gets, and what could not be carried over."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from provisor.manifest.decode import decode
from provisor.manifest.model import FORMAT, CellSettings, Manifest
from provisor.manifest.nodes import parse_yaml
from provisor.manifest.section import keys_of
from provisor.manifest.values import PIPELINES
from provisor.platforms.table import PLATFORMS
from provisor.support.errors import UsageError
from provisor.support.yaml_text import inline

KeyPath = tuple[str, ...]
ByPlatform = dict[str, Any]


@dataclass(frozen=True)
class Leftover:
    """A setting of the project that the manifest lacks."""

    setting: str
    reason: str


@dataclass
class Draft:
    values: dict[KeyPath, ByPlatform] = field(default_factory=dict)
    in_pipelines: dict[KeyPath, ByPlatform] = field(default_factory=dict)
    """What only CI builds get, as with cibuildwheel's environment."""
    comments: dict[KeyPath, str] = field(default_factory=dict)
    leftovers: dict[Leftover, None] = field(default_factory=dict)

    def has(self, key: str, *names: str) -> bool:
        return key_of(key, *names) in self.values

    def get(self, key: str, default: Any = None) -> Any:
        """The value on the first platform that has one."""
        return next(iter(self.values.get(key_of(key), {}).values()), default)

    def about(self, setting: str) -> "DraftEntry":
        return DraftEntry(self, setting)


@dataclass(frozen=True)
class DraftEntry:
    """Writes into a draft for one of the project's settings."""

    draft: Draft
    setting: str
    platforms: tuple[str, ...] = PLATFORMS
    in_pipelines: bool = False

    def about(self, setting: str) -> "DraftEntry":
        return replace(self, setting=setting)

    def put(self, key: str | KeyPath, value: object, comment: str = "") -> bool:
        """A value that the manifest would refuse is left over, so the manifest always loads."""
        path = key_of(key) if isinstance(key, str) else key
        if problem := _refusal(inline(nested([(("format",), FORMAT), (path, value)]))):
            self.leave(problem)
            return False
        values = self.draft.in_pipelines if self.in_pipelines else self.draft.values
        # A section that is the same in every cell takes a platform's value for all.
        platforms = self.platforms if path[0] in keys_of(CellSettings) else PLATFORMS
        values.setdefault(path, {}).update(dict.fromkeys(platforms, value))
        if comment:
            self.draft.comments[path] = comment
        return True

    def extend(self, key: str, items: Iterable[str], comment: str = "") -> None:
        for platform in self.platforms:
            known = self.draft.values.get(key_of(key), {}).get(platform, [])
            if joined := list(dict.fromkeys([*known, *items])):
                replace(self, platforms=(platform,)).put(key, joined, comment)

    def leave(self, reason: str) -> None:
        self.draft.leftovers[Leftover(self.setting, reason)] = None


def by_reason(leftovers: Iterable[Leftover]) -> list[str]:
    """A line for each reason, with the settings that share it."""
    settings: dict[str, list[str]] = {}
    for item in leftovers:
        settings.setdefault(item.reason, []).append(item.setting)
    return [f"{', '.join(names)}: {reason}" for reason, names in settings.items()]


def key_of(dotted: str, *names: str) -> KeyPath:
    """`names` are the user's own, and may hold dots."""
    return (*dotted.split("."), *names)


def nested(pairs: Iterable[tuple[KeyPath, object]]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for (*parents, last), value in pairs:
        branch = tree
        for name in parents:
            branch = branch.setdefault(name, {})
        branch[last] = dict(value) if isinstance(value, Mapping) else value
    return tree


@lru_cache(maxsize=1024)
def _refusal(text: str) -> str | None:
    try:
        decode(parse_yaml(text, "provisor.yaml"), Manifest, "")
    except UsageError as error:
        return error.message
    return None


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
