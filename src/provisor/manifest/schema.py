"""The manifest's JSON Schema, generated from the model."""

from collections.abc import Mapping
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

from provisor.manifest.decode import alternatives, is_section
from provisor.manifest.model import Manifest
from provisor.manifest.section import keys_of


def json_schema() -> dict[str, Any]:
    definitions: dict[str, Any] = {}
    root = _describe_section(Manifest, definitions)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Provisor manifest",
        **root,
        "type": "object",
        "patternProperties": {"^x-": {}},
        "$defs": dict(sorted(definitions.items())),
    }


def _describe_section(section: type, definitions: dict[str, Any]) -> dict[str, Any]:
    keys = keys_of(section)
    properties = {}
    for name, key in keys.items():
        properties[name] = {"description": key.doc, **_describe_type(key.hint, definitions)}
        if key.default not in (None, "", ()):
            properties[name]["default"] = list(key.default) if isinstance(key.default, tuple) else key.default
    required = [name for name, key in keys.items() if key.required]
    return {
        **({"type": "object", "required": required} if required else {"type": ["object", "null"]}),
        "properties": properties,
        "additionalProperties": False,
    }


def _describe_type(hint: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    kind, arguments = get_origin(hint), get_args(hint)
    if len(options := alternatives(hint)) > 1:
        return {"anyOf": [_describe_type(option, definitions) for option in options]}
    if is_section(hint):
        if hint.__name__ not in definitions:
            definitions[hint.__name__] = _describe_section(hint, definitions)
        return {"$ref": f"#/$defs/{hint.__name__}"}
    if kind is tuple:
        item = _describe_type(arguments[0], definitions)
        return {"anyOf": [{"type": ["array", "null"], "items": item}, item]}
    if kind is Mapping:
        names, values = (_describe_type(argument, definitions) for argument in arguments)
        return {"type": ["object", "null"], "propertyNames": names, "additionalProperties": values}
    if kind is Literal:
        return {"enum": list(arguments)}
    if kind is Annotated:
        return dict(arguments[1].schema)
    return {"type": {bool: "boolean", NoneType: "null", str: "string"}[hint]}
