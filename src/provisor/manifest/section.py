"""The base of every section of the model: documented keys, their source locations, and merging."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from functools import cache
from typing import Any, TypeVar, cast, dataclass_transform, get_type_hints

from provisor.support.errors import Location

T = TypeVar("T")


@dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclass(frozen=True, kw_only=True)
class Section:
    """A mapping in the manifest. Each subclass becomes a frozen, keyword-only dataclass, and needs no decorator."""

    origins: Mapping[str, Location] = field(default_factory=dict, compare=False, repr=False)
    """Where each key was written, by its name with underscores. The keys that are absent have their defaults."""

    def __init_subclass__(cls) -> None:
        # Generating these methods for each of some forty classes would add 15 ms to every command.
        dataclass(frozen=True, kw_only=True, repr=False, eq=False)(cls)

    def _items(self) -> tuple[tuple[str, object], ...]:
        return tuple((item.name, getattr(self, item.name)) for item in fields(self) if item.compare)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Section) and type(self) is type(other) and self._items() == other._items()

    def __hash__(self) -> int:
        return hash(self._items())

    def __repr__(self) -> str:
        return f"{type(self).__qualname__}({', '.join(f'{name}={value!r}' for name, value in self._items())})"


def key(default: Any, doc: str) -> Any:
    """Declare a manifest key. A class as the default means an empty instance; MISSING makes the key required."""
    if isinstance(default, type):
        return field(default_factory=default, metadata={"doc": doc})
    return field(default=default, metadata={"doc": doc})


@dataclass(frozen=True)
class Key:
    """One key of a section: its type, its description and its default."""

    hint: Any
    doc: str
    default: object = None
    required: bool = False
    entry: str | None = None
    """For a key that a registry entry adds, that entry's name. The field is then a mapping by such names."""
    attribute: str = ""

    def value_in(self, section: Section) -> Any:
        value = getattr(section, self.attribute)
        return value.get(self.entry, self.default) if self.entry else value


def registered_keys(collect: Callable[[], Mapping[str, Key]]) -> Any:
    """Declare a field that stores the keys which package kinds, toolkits or CI systems add to a section."""
    return field(default_factory=dict, metadata={"collect": collect})


@cache
def keys_of(section: type) -> dict[str, Key]:
    """Return the section's keys, by their names in the manifest."""
    hints = get_type_hints(section, include_extras=True)
    keys: dict[str, Key] = {}
    for item in fields(section):
        if collect := item.metadata.get("collect"):
            keys |= {name: replace(added, attribute=item.name) for name, added in collect().items()}
        elif item.metadata:
            required = item.default is MISSING and item.default_factory is MISSING
            default = None if item.default is MISSING else item.default
            own = Key(hints[item.name], item.metadata["doc"], default, required, attribute=item.name)
            keys[item.name.replace("_", "-")] = own
    return keys


def written_fields(section: Section) -> dict[str, None]:
    """Return the names of the fields that store the keys which were written."""
    keys = keys_of(cast(type, type(section)))
    return {keys[name.replace("_", "-")].attribute: None for name in section.origins}


def written_items(section: Section) -> Iterator[tuple[str, Any]]:
    """Yield the keys that were written, with their values."""
    for name, item in keys_of(cast(type, type(section))).items():
        if name.replace("-", "_") in section.origins:
            yield name, item.value_in(section)


def merge(base: T, patch: Any) -> T:
    """Merge `patch` into `base`: sections and mappings merge recursively, and anything else replaces."""
    merged: Any = patch
    if isinstance(base, Section) and type(patch) is type(base):
        changes = {name: merge(getattr(base, name), getattr(patch, name)) for name in written_fields(patch)}
        merged = replace(base, origins={**base.origins, **patch.origins}, **changes)
    elif isinstance(base, dict) and isinstance(patch, dict):
        # A key records where it was written, so it is replaced along with its value.
        renewed = {
            name: name for name, value in patch.items() if name in base and not isinstance(value, Section | dict)
        }
        values = base | {name: merge(base.get(name), value) for name, value in patch.items()}
        merged = {renewed.get(name, name): value for name, value in values.items()} if renewed else values
    return cast(T, merged)
