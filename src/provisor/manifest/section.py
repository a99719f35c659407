"""What every section of the model shares: documented keys, their origins, and merging."""

from collections.abc import Iterator, Mapping
from dataclasses import MISSING, Field, dataclass, field, fields, replace
from functools import cache
from typing import Any, TypeVar, cast, get_type_hints

from provisor.support.errors import Location

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Section:
    origins: Mapping[str, Location] = field(default_factory=dict, compare=False, repr=False)
    """Where each field that was given was written. The fields that are absent have their defaults."""


def key(default: Any, doc: str) -> Any:
    """A manifest key. A class as the default stands for an empty one; MISSING makes the key required."""
    if isinstance(default, type):
        return field(default_factory=default, metadata={"doc": doc})
    return field(default=default, metadata={"doc": doc})


@dataclass(frozen=True)
class Key:
    attribute: str
    hint: Any
    doc: str
    default: object
    required: bool


@cache
def keys_of(section: type) -> dict[str, Key]:
    """The section's keys, by their names in the manifest."""
    hints = get_type_hints(section, include_extras=True)

    def describe(item: "Field[Any]") -> Key:
        required = item.default is MISSING and item.default_factory is MISSING
        default = None if item.default is MISSING else item.default
        return Key(item.name, hints[item.name], item.metadata["doc"], default, required)

    return {item.name.replace("_", "-"): describe(item) for item in fields(section) if item.metadata}


def given(section: Section) -> Iterator[tuple[str, Any]]:
    """The keys that were written, with their values."""
    for name, item in keys_of(cast(type, type(section))).items():
        if item.attribute in section.origins:
            yield name, getattr(section, item.attribute)


def merge(base: T, patch: Any) -> T:
    """`patch` laid over `base`: sections and mappings merge, anything else replaces."""
    merged: Any = patch
    if isinstance(base, Section) and type(patch) is type(base):
        changes = {name: merge(getattr(base, name), getattr(patch, name)) for name in patch.origins}
        merged = replace(base, origins={**base.origins, **patch.origins}, **changes)
    elif isinstance(base, dict) and isinstance(patch, dict):
        # A key knows where it was written, so it is replaced along with its value.
        renewed = {
            name: name for name, value in patch.items() if name in base and not isinstance(value, Section | dict)
        }
        values = base | {name: merge(base.get(name), value) for name, value in patch.items()}
        merged = {renewed.get(name, name): value for name, value in values.items()} if renewed else values
    result: T = merged
    return result
