"""What carrying over another tool's table of settings takes: a rule for each key, and its overrides."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from provisor.adopt.cmake_project import cmake_truth
from provisor.adopt.draft import DraftEntry, key_of
from provisor.adopt.reading import Table, texts

C = TypeVar("C")
_KINDS = {str: "text", list: "a list", dict: "a table", bool: "true or false"}


@dataclass(frozen=True)
class Mapped(Generic[C]):
    kinds: tuple[type, ...]
    carry: Callable[[DraftEntry, Any, C], object]


@dataclass(frozen=True)
class Unsupported:
    """It changes the result, and the manifest has no key for it."""

    reason: str
    harmless: tuple[object, ...] = ()
    """Values that ask for what Provisor does anyway."""


@dataclass(frozen=True)
class Ignored:
    """It tunes the other tool and not the package."""


def copied(key: str, *kinds: type) -> Mapped[Any]:
    return Mapped(kinds, lambda to, value, _: to.put(key, texts(value) if isinstance(value, list) else value))


def apply(rule: Mapped[C] | Unsupported | Ignored | None, to: DraftEntry, value: object, context: C) -> None:
    if rule is None:
        to.leave("Provisor does not know this key.")
    elif isinstance(rule, Unsupported) and value not in (*rule.harmless, "", [], {}):
        to.leave(rule.reason)
    elif isinstance(rule, Mapped) and isinstance(value, rule.kinds):
        rule.carry(to, value, context)
    elif isinstance(rule, Mapped):
        to.leave(f"It should be {' or '.join(_KINDS[kind] for kind in rule.kinds)}.")


def overlaid(settings: Table, patch: Table, inherit: Table) -> dict[str, Any]:
    """A value replaces the earlier one, unless `inherit` says to append or prepend. Both tools have this rule."""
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


def put_define(to: DraftEntry, name: str, value: object) -> None:
    is_switch = isinstance(value, str) and value.upper() in ("ON", "OFF")
    to.put(key_of("cmake.defines", name.removesuffix(":BOOL")), cmake_truth(value) if is_switch else value)


def put_cmake_arguments(to: DraftEntry, arguments: Iterable[str]) -> None:
    words = iter(arguments)
    for word in words:
        joined = word + next(words, "") if word in ("-D", "-G") else word
        name, equals, value = joined[2:].strip().partition("=")
        if joined.startswith("-D") and equals:
            put_define(to, name, value)
        elif not (joined.startswith("-G") and name.strip("\"'") == "Ninja"):
            to.leave(f'"{joined}" is not a define, and the manifest passes only those to CMake.')
