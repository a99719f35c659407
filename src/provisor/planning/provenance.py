"""Which line decided each of a cell's values."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from provisor.manifest.fills import Fill
from provisor.manifest.model import CellSettings
from provisor.manifest.project import Project
from provisor.manifest.section import Section, given, keys_of
from provisor.manifest.values import origin
from provisor.planning.cells import ARCHITECTURES, MACOS_TARGET
from provisor.planning.filling import winners
from provisor.planning.model import Cell
from provisor.planning.requirements import required
from provisor.support.errors import Location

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
    if cell.cuda:
        yield Decision("cuda", cell.cuda, (origin(cell.cuda) or "command line or machine",))
        by_define = [origin(name) or COMMAND_LINE for name in cell.defines if name.partition(":")[0] == ARCHITECTURES]
        listed = [item.origins["architectures"] for item in cell.providers.values() if item.architectures]
        yield Decision("architectures", list(map(str, cell.architectures)), tuple(by_define or listed or [DEFAULT]))
    if cell.platform.system == "macos":
        places = [origin(name) or COMMAND_LINE for name in cell.defines if name.partition(":")[0] == MACOS_TARGET]
        where = origin(cell.macos_target) or DEFAULT
        yield Decision("deployment-target", cell.macos_target, tuple(places or [where]))
    named = project.origins.get("name", DEFAULT)
    yield Decision("wheel-name", cell.wheel_name, (own.get("wheel_name", named),))
    if cell.settings.nuget.origins:
        yield Decision(
            "nuget-id", cell.nuget_id, (own.get("nuget_id") or cell.settings.nuget.origins.get("id", named),)
        )
    if readme := cell.readme or project.readme:
        yield from _written("readme", readme, own.get("readme") or project.origins["readme"])
    if texts := required(cell, project.dependencies):
        lines = {(line.file, line.line): line for line in reversed(list(filter(None, map(origin, texts))))}
        yield Decision("dependencies", texts, tuple(reversed(lines.values())) or (own.get("dependencies", DEFAULT),))
    for kind, values, layers in (("defines", cell.defines, cell.define_layers), ("env", cell.env, cell.env_layers)):
        for name, value in winners(layers).items():
            where = (origin(value.fill) if isinstance(value, Fill) else origin(name)) or COMMAND_LINE
            yield Decision(f"{kind}.{name}", values.get(name), (where,))
    for name, key in keys_of(CellSettings).items():
        section = cell.providers if name == "providers" else getattr(cell.settings, key.attribute)
        if name not in _LAYERED:
            yield from _written(name, section, cell.settings.origins.get(key.attribute))


def _written(key: str, value: object, where: Location | None) -> Iterator[Decision]:
    if isinstance(value, Section):
        is_layer = key == "cmake" or (key.startswith("providers.") and key.count(".") == 1)
        for name, item in given(value):
            if not (is_layer and name in (*_LAYERED, "architectures")):
                yield from _written(f"{key}.{name}", item, value.origins[name.replace("-", "_")])
    elif isinstance(value, Mapping):
        for name, item in value.items():
            yield from _written(f"{key}.{name}", item, origin(name))
    elif where and not where.file.startswith("<"):
        yield Decision(key, list(value) if isinstance(value, tuple) else value, (where,))
