"""The plan as the JSON document that `provisor plan --json` prints."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from provisor.manifest.interpolation import Fill
from provisor.manifest.model import CellSettings
from provisor.manifest.project import Project
from provisor.manifest.section import Section, given, keys_of
from provisor.manifest.values import origin
from provisor.planning.cells import MACOS_TARGET
from provisor.planning.interpolation import winners
from provisor.planning.model import Cell, Plan
from provisor.planning.requirements import required
from provisor.registry import PACKAGE_KINDS
from provisor.support.errors import Location


def describe_plan(plan: Plan, *, why: bool = False) -> dict[str, Any]:
    """With `why`, each cell also says which line decided each of its values."""
    return {
        "format": 1,
        "name": plan.project.name,
        "version": str(plan.context.version),
        "commit": plan.context.commit,
        "cells": [
            {
                "id": cell.id,
                "flavor": cell.flavor,
                "platform": cell.platform.name,
                "providers": list(cell.providers),
                **cell.toolkit_versions,
                "architectures": [str(architecture) for architecture in cell.architectures],
                "cmake_args": list(cell.cmake_args),
                "env": dict(cell.env),
                "native": list(cell.native),
                "artifacts": [planned.api.describe(planned, plan.project) for planned in plan.artifacts_of(cell)],
                **({"why": _why(plan, cell)} if why else {}),
            }
            for cell in plan.cells
        ],
    }


def _why(plan: Plan, cell: Cell) -> list[dict[str, Any]]:
    return [
        {"key": item.key, "value": item.value, "where": list(map(str, item.where))}
        for item in decisions(plan.project, cell)
    ]


DEFAULT, COMMAND_LINE = "default", "command line"
# These have rows of their own, after the layers have been joined.
_LAYERED = ("defines", "env")


@dataclass(frozen=True)
class Decision:
    key: str
    value: object
    """Text, a truth value or a list of texts. None for what was unset."""
    where: tuple[Location | str, ...]
    """Several, for a list that is joined from several places."""


def decisions(project: Project, cell: Cell) -> Iterator[Decision]:
    """What the cell has settled first, and then every other key that was written for it."""
    own = cell.origins
    yield Decision("providers", list(cell.providers), (own.get("providers", DEFAULT),))
    if toolkit := cell.toolkit:
        yield Decision(toolkit.name, toolkit.version, (origin(toolkit.version) or "command line or machine",))
        variable = toolkit.api.architectures_variable
        by_define = [origin(name) or COMMAND_LINE for name in cell.defines if name.partition(":")[0] == variable]
        listed = [item.origins["architectures"] for item in cell.providers.values() if item.architectures]
        yield Decision("architectures", list(map(str, cell.architectures)), tuple(by_define or listed or [DEFAULT]))
    if cell.platform.system == "macos":
        places = [origin(name) or COMMAND_LINE for name in cell.defines if name.partition(":")[0] == MACOS_TARGET]
        where = origin(cell.macos_target) or DEFAULT
        yield Decision("deployment-target", cell.macos_target, tuple(places or [where]))
    named = project.origins.get("name", DEFAULT)
    yield Decision("wheel-name", cell.wheel_name, (own.get("wheel_name", named),))
    for name, package in PACKAGE_KINDS.items():
        if package.name_key and (written := package.settings(cell.settings).origins):
            line = own.get(f"{name}_{package.name_key}") or written.get(package.name_key) or named
            yield Decision(f"{name}-{package.name_key}", cell.names[name], (line,))
    if readme := cell.readme or project.readme:
        yield from _written_values("readme", readme, own.get("readme") or project.origins["readme"])
    if texts := required(cell, project.dependencies):
        lines = {(line.file, line.line): line for line in reversed(list(filter(None, map(origin, texts))))}
        yield Decision("dependencies", texts, tuple(reversed(lines.values())) or (own.get("dependencies", DEFAULT),))
    for kind, values, layers in (("defines", cell.defines, cell.define_layers), ("env", cell.env, cell.env_layers)):
        for name, value in winners(layers).items():
            where = (origin(value.fill) if isinstance(value, Fill) else origin(name)) or COMMAND_LINE
            yield Decision(f"{kind}.{name}", values.get(name), (where,))
    for name, key in keys_of(CellSettings).items():
        section = cell.providers if name == "providers" else key.value_in(cell.settings)
        if name not in _LAYERED:
            yield from _written_values(name, section, cell.settings.origins.get(name.replace("-", "_")))


def _written_values(key: str, value: object, where: Location | None) -> Iterator[Decision]:
    if isinstance(value, Section):
        is_layer = key == "cmake" or (key.startswith("providers.") and key.count(".") == 1)
        for name, item in given(value):
            if not (is_layer and name in (*_LAYERED, "architectures")):
                yield from _written_values(f"{key}.{name}", item, value.origins[name.replace("-", "_")])
    elif isinstance(value, Mapping):
        for name, item in value.items():
            yield from _written_values(f"{key}.{name}", item, origin(name))
    elif where and not where.file.startswith("<"):
        yield Decision(key, list(value) if isinstance(value, tuple) else value, (where,))
