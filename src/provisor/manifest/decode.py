"""Converts parsed nodes into the typed model, guided by the model's type hints."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from provisor.manifest.nodes import Node, duplicate_key_error
from provisor.manifest.section import Section, keys_of
from provisor.manifest.values import PlatformScalar, Scalar, Text, dashed, parse_bool
from provisor.platforms.table import PLATFORMS
from provisor.support.errors import Location, UsageError, suggest

_SHAPES: dict[type, str] = {str: "a single value", list: "a list", dict: "a mapping", NoneType: "nothing"}


def alternatives(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def is_section(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, Section)


def _shape(hint: Any) -> type:
    if is_section(hint) or get_origin(hint) is Mapping:
        return dict
    return NoneType if hint is NoneType else list if get_origin(hint) is tuple else str


def decode(node: Node, hint: Any, path: str, platforms: Sequence[str] = PLATFORMS) -> Any:
    by_shape = {_shape(option): option for option in alternatives(hint)}
    shape = type(node.value)
    if shape not in by_shape:
        # One item is accepted as a list of one, and a bare key as an empty section or list.
        if list in by_shape and shape is not NoneType and len(by_shape.keys() - {NoneType}) == 1:
            return (decode(node, get_args(by_shape[list])[0], path, platforms),)
        if shape is NoneType and (dict in by_shape or list in by_shape):
            return decode(Node({} if dict in by_shape else [], node.where), hint, path, platforms)
        expected = " or ".join(_SHAPES[option] for option in by_shape if option is not NoneType)
        advice = ' If it is text that contains ": ", "{" or "[", put it in quotes.' * (str in by_shape)
        raise UsageError(
            f"{path or 'the manifest'} needs {expected}, but has {_SHAPES[shape]}.{advice if node.value else ''}",
            node.where,
        )
    hint = by_shape[shape]
    match node.value:
        case str(text):
            return _decode_scalar(text, node.quoted, node.where, hint, path, platforms)
        case list(items):
            return tuple(decode(item, get_args(hint)[0], path, platforms) for item in items)
        case dict(entries) if is_section(hint):
            return _decode_section(entries, node.key_where or node.where, hint, path, platforms)
        case dict(entries):
            return _decode_mapping(entries, hint, path, platforms)
    return None


def _decode_mapping(entries: dict[str, Node], hint: Any, path: str, platforms: Sequence[str]) -> dict[str, Any]:
    key_hint, value_hint = get_args(hint)
    identity = get_args(key_hint)[1].identity if get_origin(key_hint) is Annotated else str
    keys: dict[str, Any] = {
        name: _decode_scalar(name, True, child.key_where or child.where, key_hint, path, platforms)
        for name, child in entries.items()
    }
    return {
        keys[name]: decode(child, value_hint, f"{path}.{name}", platforms)
        for name, child in _deduplicate(entries, lambda name: identity(keys[name])).values()
    }


def _deduplicate(entries: dict[str, Node], identity: Callable[[str], str]) -> dict[str, tuple[str, Node]]:
    """Return each key once, with the spelling that wins and its node. Raise if a key is repeated."""
    found: dict[str, tuple[str, Node]] = {}
    for written, child in entries.items():
        name = identity(written)
        if name in found and child.is_merged and not found[name][1].is_merged:
            continue
        if name in found and not found[name][1].is_merged:
            raise duplicate_key_error(name, found[name][1], child.key_where or child.where)
        found[name] = (written, child)
    return found


def _decode_section(entries: dict[str, Node], where: Location, hint: Any, path: str, platforms: Sequence[str]) -> Any:
    keys, seen = keys_of(hint), _deduplicate(entries, dashed)
    values: dict[str, Any] = {}
    origins = {}
    for name, (written, child) in seen.items():
        key_where = child.key_where or child.where
        if not path and name.startswith("x-"):
            continue  # A place for YAML anchors, as in Compose files.
        if name not in keys:
            inside = f" in {path}" if path else ""
            raise UsageError(f'unknown key "{written}"{inside}. {suggest(name, keys)}', key_where)
        item = keys[name]
        value = decode(child, item.hint, f"{path}.{name}".lstrip("."), platforms)
        values[item.attribute] = {**values.get(item.attribute, {}), item.entry: value} if item.entry else value
        origins[name.replace("-", "_")] = key_where
    for name, item in keys.items():
        if item.required and name not in seen:
            raise UsageError(f'{path or "the manifest"} lacks the key "{name}". Add it.', where)
    return hint(origins=origins, **values)


def _join_surrogates(text: str, where: Location) -> str:
    """Join surrogate pairs, which JSON uses for emoji. Raise on a null or a lone one, which no file can contain."""
    with suppress(UnicodeError):
        if "\0" not in text:
            return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16")
    raise UsageError("an escape here produces a null or half a character. Use single quotes or forward slashes.", where)


def _decode_scalar(text: str, quoted: bool, where: Location, hint: Any, path: str, platforms: Sequence[str]) -> object:
    text = _join_surrogates(text, where)
    if hint is bool:
        if (value := parse_bool(text)) is None:
            raise UsageError(f'{path} is "{text}". Write true or false.', where)
        return value
    if get_origin(hint) is Literal:
        choices = {str(choice): choice for choice in get_args(hint)}
        if (spelling := dashed(text.lower())) not in choices:
            raise UsageError(f'{path} cannot be "{text}". {suggest(text, choices)}', where)
        return choices[spelling]
    if get_origin(hint) is Annotated:
        scalar: Scalar = get_args(hint)[1]
        try:
            if isinstance(scalar, PlatformScalar):
                text = scalar.parse(text, platforms)
            elif not (quoted and scalar.unquoted_only):
                text = scalar.parse(text)
        except ValueError as error:
            raise UsageError(f"{path}: {error}", where) from None
    return Text.at(text, where)
