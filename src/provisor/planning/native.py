"""What a cell builds against, and the templates of the steps that come before and after CMake."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from provisor.manifest.commands import words_of
from provisor.manifest.interpolation import Fill, Placeholder
from provisor.manifest.model import CellSettings
from provisor.manifest.native import Native, Natives, check_native
from provisor.manifest.section import merge
from provisor.manifest.values import Text, origin
from provisor.planning.interpolation import TemplateValues, UnresolvedTemplate
from provisor.planning.model import Cell
from provisor.support.errors import UsageError, suggest


def natives_of(layers: Sequence[Natives], facts: TemplateValues) -> dict[str, Native]:
    """Each is a section, whose commands are lists of words and whose templates are filled as far as the plan can."""
    merged: Natives = {}
    for layer in filter(None, layers):
        merged = merge(merged, layer)
    natives = {}
    for name, native in merged.items():
        if isinstance(native, str):
            natives[name] = Native(conda=(native,))
        elif native is not None:
            check_native(name, native, origin(name))
            commands = tuple(tuple(map(facts.filled, _words(command))) for command in native.build)
            defines, env = facts.layered(native.defines), facts.layered(native.env)
            natives[name] = replace(native, build=commands, defines=defines, env=env)
    return natives


def _words(command: str | Sequence[str]) -> list[str]:
    where = origin(command)
    return [Text.at(word, where) if where else word for word in words_of(command)]


def backend_filled(settings: CellSettings, facts: TemplateValues) -> CellSettings:
    if (backend := settings.wheel.backend) is None:
        return settings
    options = {
        name: facts.filled(value.fill) if isinstance(value, Fill) else value
        for name, value in backend.config_settings.items()
        if value is not None
    }
    backend = replace(backend, env=facts.layered(backend.env), config_settings=options)
    return replace(settings, wheel=replace(settings.wheel, backend=backend))


def check_roots(cell: Cell) -> None:
    """A mistyped `{root:NAME}` would otherwise show only on the machine that builds the cell."""
    known = [*cell.sdks, *cell.components, *filter(None, [cell.toolkit_name])]
    known += [name for name, native in cell.native.items() if native.conda]
    for name, native in cell.native.items():
        words = [word for command in native.build for word in command]
        _check([*native.defines.values(), *native.env.values(), *words], known, cell)
        known.append(name)
    backend = cell.settings.wheel.backend
    own = [*backend.env.values(), *backend.config_settings.values()] if backend else []
    _check([*cell.defines.values(), *cell.env.values(), *own], known, cell)


def _check(values: Sequence[object], known: Sequence[str], cell: Cell) -> None:
    for text, part in _placeholders(values):
        if part.name == "root" and part.argument not in known:
            raise UsageError(
                f'{cell.id} has no SDK, component or earlier native dependency "{part.argument}". '
                + suggest(part.argument, known),
                origin(text),
            )


def _placeholders(values: Sequence[object]) -> Iterator[tuple[str, Placeholder]]:
    for value in values:
        if isinstance(value, UnresolvedTemplate):
            yield from ((value, part) for part in value.parts if isinstance(part, Placeholder))
