"""Shared by the importers of other tools' settings: a rule for each key, and the merging of overrides."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from provisor.adopt.cmake_project import cmake_truth
from provisor.adopt.draft import DraftEntry, key_of
from provisor.adopt.reading import Table, texts

_KINDS = {str: "text", list: "a list", dict: "a table", bool: "true or false"}


@dataclass(frozen=True)
class Mapped:
    kinds: tuple[type, ...]
    handler: Callable[[DraftEntry, Any], object] = lambda *_: None
    """By default the value is only type-checked, for a setting that is read elsewhere."""


@dataclass(frozen=True)
class Unsupported:
    """A setting that changes the result, but has no equivalent in the manifest."""

    reason: str
    harmless: tuple[object, ...] = ()
    """Values that match what Provisor does anyway."""


@dataclass(frozen=True)
class Ignored:
    """A setting that affects only the other tool, not the package."""


Rule = Mapped | Unsupported | Ignored


def copied(key: str, *kinds: type) -> Mapped:
    return Mapped(kinds, lambda entry, value: entry.put(key, texts(value) if isinstance(value, list) else value))


def apply(rule: Rule | None, entry: DraftEntry, value: object) -> None:
    if rule is None:
        entry.skip("Provisor does not know this key.")
    elif isinstance(rule, Unsupported) and value not in (*rule.harmless, "", [], {}):
        entry.skip(rule.reason)
    elif isinstance(rule, Mapped) and isinstance(value, rule.kinds):
        rule.handler(entry, value)
    elif isinstance(rule, Mapped):
        entry.skip(f"It should be {' or '.join(_KINDS[kind] for kind in rule.kinds)}.")


def overlay(settings: Table, patch: Table, inherit: Table) -> dict[str, Any]:
    """Merge `patch` into `settings` as both tools do: a value replaces, unless `inherit` says append or prepend."""
    result = dict(settings)
    for key, value in patch.items():
        pair: list[Any] = [result.get(key), value][:: -1 if inherit.get(key) == "prepend" else 1]
        if key not in result or inherit.get(key) not in ("append", "prepend"):
            result[key] = value
        elif all(isinstance(item, Mapping) for item in pair):
            result[key] = {**pair[0], **pair[1]}
        else:
            result[key] = [part for item in pair for part in (item if isinstance(item, list) else [item])]
    return result


def put_define(entry: DraftEntry, name: str, value: object) -> None:
    is_switch = isinstance(value, str) and value.upper() in ("ON", "OFF")
    entry.put(key_of("cmake.defines", name.removesuffix(":BOOL")), cmake_truth(value) if is_switch else value)


def put_cmake_arguments(entry: DraftEntry, arguments: Iterable[str]) -> None:
    words = iter(arguments)
    for word in words:
        joined = word + next(words, "") if word in ("-D", "-G") else word
        name, equals, value = joined[2:].strip().partition("=")
        if joined.startswith("-D") and equals:
            put_define(entry, name, value)
        elif not (joined.startswith("-G") and name.strip("\"'") == "Ninja"):
            entry.skip(f'"{joined}" is not a define, and the manifest passes only those to CMake.')
