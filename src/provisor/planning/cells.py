"""One cell: its overrides applied, its CMake variables and its package names."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from packaging.version import Version

from provisor.manifest.interpolation import Fill, Placeholder, words_of
from provisor.manifest.loader import with_required
from provisor.manifest.model import CellSettings, Flavor, Manifest, Provider
from provisor.manifest.native import Native, Natives, check_native
from provisor.manifest.section import merge
from provisor.manifest.toolkits import ToolkitVersion, toolkit_named_in
from provisor.manifest.values import Text, origin
from provisor.planning import names
from provisor.planning.identity import identity_of
from provisor.planning.interpolation import TemplateValues, UnresolvedTemplate, winners
from provisor.planning.model import Cell, Selection
from provisor.planning.overrides import OverrideContext, flavor_at, settings_at
from provisor.planning.requirements import check_libraries
from provisor.planning.versions import cmake_version
from provisor.platforms.table import Platform
from provisor.registry import TOOLKITS
from provisor.support.errors import UsageError, suggest

if TYPE_CHECKING:
    from provisor.toolkits.interface import Architecture, GpuToolkit


MACOS_TARGET = "CMAKE_OSX_DEPLOYMENT_TARGET"
MACOS_VARIABLE = "MACOSX_DEPLOYMENT_TARGET"


def make_cell(
    manifest: Manifest,
    flavor_name: str,
    flavor: Flavor,
    platform: Platform,
    toolkit: ToolkitVersion | None,
    selection: Selection,
    version: Version,
    *,
    portable: bool,
) -> Cell:
    """`flavor` is as the manifest has it, before any override."""
    place, project = OverrideContext(flavor_name, platform.name, toolkit, selection.pipeline), manifest.project.name
    settings = settings_at(manifest, place)
    if selection.wheel_name:
        settings = replace(settings, wheel=replace(settings.wheel, layout="bundled"))
    if portable:
        settings = replace(settings, toolchain=replace(settings.toolchain, portable=True))
    identity, flavor = identity_of(manifest, flavor, place, settings), flavor_at(manifest, flavor, place)
    providers = {name: settings.providers[name] for name in with_required(flavor.providers, settings.providers)}
    custom = manifest.custom_platforms.get(platform.name)
    define_layers = (
        settings.cmake.defines,
        custom.defines if custom else {},
        *(item.defines for item in providers.values()),
        flavor.defines,
        selection.defines,
    )
    env_layers = (settings.env, *(item.env for item in providers.values()), flavor.env)
    written = {name.partition(":")[0]: value for name, value in winners(define_layers).items()}
    architectures = (
        _architectures(toolkit.api, providers, written.get(toolkit.api.architectures_variable)) if toolkit else ()
    )
    facts = TemplateValues(
        name=project,
        version=version,
        flavor=flavor_name,
        platform=platform.name,
        toolkit=toolkit,
        architectures=architectures,
    )
    defines, env = facts.layered(*define_layers), facts.layered(*env_layers)
    macos_target = untyped(defines).get(MACOS_TARGET) or env.get(MACOS_VARIABLE) or settings.toolchain.macos
    variables = {
        "PROVISOR_VERSION": cmake_version(version),
        "PROVISOR_VERSION_FULL": str(version),
        **({"PROVISOR_DESCRIPTION": " ".join(about.split())} if (about := manifest.project.description) else {}),
        "PROVISOR_FLAVOR": flavor_name,
        "PROVISOR_PROVIDERS": ";".join(providers),
        # What a project written for scikit-build-core expects.
        "SKBUILD": "2",
        "SKBUILD_STATE": "wheel",
        "SKBUILD_PROJECT_NAME": project.replace("-", "_").replace(".", "_"),
        "SKBUILD_PROJECT_VERSION": cmake_version(version),
        "SKBUILD_PROJECT_VERSION_FULL": str(version),
    }
    if toolkit and architectures:
        variables[toolkit.api.architectures_variable] = ";".join(architecture.cmake for architecture in architectures)
    if platform.system == "macos":
        variables |= {MACOS_TARGET: macos_target, "CMAKE_OSX_ARCHITECTURES": platform.machine}

    own_name, typed = identity.wheel_name or project, untyped(defines)
    cell = Cell(
        id=names.cell_id(flavor_name, platform.name, toolkit),
        flavor=flavor_name,
        platform=platform,
        toolkit=toolkit,
        providers=providers,
        architectures=architectures,
        settings=backend_filled(settings, facts),
        defines=defines,
        variables={name: value for name, value in variables.items() if name not in typed},
        wheel_name=selection.wheel_name or "-".join(filter(None, [own_name, selection.wheel_name_suffix])),
        names={key: name for key, name in identity.names.items() if name},
        sdk_name=own_name,
        flavor_names=manifest.chosen_names,
        custom_platform=custom,
        env=env,
        native=natives_of([settings.native, *(item.native for item in providers.values())], facts),
        macos_target=macos_target,
        readme=identity.readme,
        dependencies=identity.dependencies,
        shipped_providers=manifest.shipped_providers,
        origins={**flavor.origins, **identity.origins},
        define_layers=define_layers,
        env_layers=env_layers,
    )
    _check_toolkit_use(cell)
    check_libraries(cell)
    check_roots(cell)
    return cell


def untyped(defines: Mapping[str, str]) -> dict[str, str]:
    """The defines without the types that `NAME:BOOL` gives."""
    return {name.partition(":")[0]: value for name, value in defines.items()}


def _architectures(
    toolkit: "GpuToolkit", providers: Mapping[str, Provider], define: str | tuple[str, ...] | Fill | None
) -> "tuple[Architecture, ...]":
    """Return the providers' architectures in order, unless a define names them in CMake's own spelling."""
    if isinstance(define, str | tuple):
        own = define if isinstance(define, str) else ";".join(define)
        try:
            return tuple(map(toolkit.parse_cmake_architecture, own.split(";")))
        except ValueError:
            return ()  # native, all or all-major: only the toolkit knows.
    merged: dict[str, Architecture] = {}
    for text in (text for provider in providers.values() for text in provider.architectures):
        try:
            new = toolkit.parse_architecture(text)
        except ValueError as error:
            raise UsageError(f"for {toolkit.title}, {error}", origin(text)) from None
        new = replace(new, name=Text.at(new.name, where)) if (where := origin(text)) else new
        merged[new.name] = merged.get(new.name, new).merge(new)
    return tuple(sorted(merged.values(), key=lambda item: item.sort_key))


def _check_toolkit_use(cell: Cell) -> None:
    if {provider.toolkit for provider in cell.providers.values()} - {None} != {cell.toolkit_name} - {None}:
        raise UsageError(
            "an override for one toolkit version cannot remove the toolkit. Put it under another condition.",
            cell.origins.get("providers"),
        )
    for name, provider in cell.providers.items():
        cell.runtime_libraries(provider.components)
        sdks = provider.sdks.values()
        requirements = [*provider.dependencies, *(r for s in sdks for r in (*s.wheels, *s.runtime.values()))]
        needs = [(text, toolkit_named_in(text)) for text in requirements]
        for text, toolkit in [*((text, _owner_of(text)) for text in provider.components if not cell.toolkit), *needs]:
            if toolkit and toolkit.name != cell.toolkit_name:
                fix = f'Add "requires: [{toolkit.name}]" to it.'
                raise UsageError(
                    f'"{text}" needs {toolkit.title}, which provider "{name}" does not use. {fix}', origin(text)
                )


def _owner_of(component: str) -> "GpuToolkit":
    return max(TOOLKITS.values(), key=lambda toolkit: component in toolkit.component_names)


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
