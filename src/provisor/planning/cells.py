"""Create one cell: apply its overrides, and compute its CMake variables, native dependencies and package names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from packaging.version import Version

from provisor.manifest.interpolation import Defines, Fill, Placeholder, split_command
from provisor.manifest.loader import add_required
from provisor.manifest.model import CellSettings, Flavor, Manifest, Provider
from provisor.manifest.native import Native, Natives, check_native
from provisor.manifest.section import merge
from provisor.manifest.toolkits import toolkit_named_in
from provisor.manifest.values import Text, origin
from provisor.planning import names
from provisor.planning.identity import identity_of
from provisor.planning.interpolation import TemplateValues, UnresolvedTemplate, merge_layers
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
    manifest: Manifest, flavor: Flavor, target: OverrideContext, selection: Selection, version: Version, portable: bool
) -> Cell:
    """Create the cell of a flavor for one platform and toolkit. `flavor` has no overrides applied yet."""
    project, platform, toolkit = manifest.project.name, Platform(target.platform), target.toolkit
    settings = settings_at(manifest, target)
    if selection.wheel_name:
        settings = replace(settings, wheel=replace(settings.wheel, layout="bundled"))
    if portable:
        settings = replace(settings, toolchain=replace(settings.toolchain, portable=True))
    identity, flavor = identity_of(manifest, flavor, target, settings), flavor_at(manifest, flavor, target)
    providers = {name: settings.providers[name] for name in add_required(flavor.providers, settings.providers)}
    custom = manifest.custom_platforms.get(platform.name)
    define_layers = (
        settings.cmake.defines,
        custom.defines if custom else {},
        *(item.defines for item in providers.values()),
        flavor.defines,
        selection.defines,
    )
    env_layers = (settings.env, *(item.env for item in providers.values()), flavor.env)
    architectures = _architectures(toolkit.api, providers, merge_layers(define_layers)) if toolkit else ()
    values = TemplateValues(project, version, target.flavor, platform.name, toolkit, architectures)
    defines, env = values.merge_and_fill(*define_layers), values.merge_and_fill(*env_layers)
    macos_target = strip_types(defines).get(MACOS_TARGET) or env.get(MACOS_VARIABLE) or settings.toolchain.macos
    variables = {
        "PROVISOR_VERSION": cmake_version(version),
        "PROVISOR_VERSION_FULL": str(version),
        **({"PROVISOR_DESCRIPTION": " ".join(about.split())} if (about := manifest.project.description) else {}),
        "PROVISOR_FLAVOR": target.flavor,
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

    own_name, typed = identity.wheel_name or project, strip_types(defines)
    cell = Cell(
        id=names.cell_id(target.flavor, platform.name, toolkit),
        flavor=target.flavor,
        platform=platform,
        toolkit=toolkit,
        providers=providers,
        architectures=architectures,
        settings=_fill_backend(settings, values),
        defines=defines,
        variables={name: value for name, value in variables.items() if name not in typed},
        wheel_name=selection.wheel_name or "-".join(filter(None, [own_name, selection.wheel_name_suffix])),
        names={key: name for key, name in identity.names.items() if name},
        sdk_name=own_name,
        flavor_names=manifest.wheel_names,
        custom_platform=custom,
        env=env,
        native=_merge_natives([settings.native, *(item.native for item in providers.values())], values),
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
    _check_roots(cell)
    return cell


def strip_types(defines: Mapping[str, str]) -> dict[str, str]:
    """Return the defines with the type removed from each `NAME:TYPE`."""
    return {name.partition(":")[0]: value for name, value in defines.items()}


def _architectures(api: GpuToolkit, providers: Mapping[str, Provider], defines: Defines) -> tuple[Architecture, ...]:
    """Return the providers' architectures in order, unless a define names them in CMake's own spelling."""
    define = {name.partition(":")[0]: value for name, value in defines.items()}.get(api.architectures_variable)
    if isinstance(define, str | tuple):
        own = define if isinstance(define, str) else ";".join(define)
        try:
            return tuple(map(api.parse_cmake_architecture, own.split(";")))
        except ValueError:
            return ()  # native, all or all-major: only the toolkit knows.
    merged: dict[str, Architecture] = {}
    for text in (text for provider in providers.values() for text in provider.architectures):
        try:
            new = api.parse_architecture(text)
        except ValueError as error:
            raise UsageError(f"for {api.title}, {error}", origin(text)) from None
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
        components = [(text, _find_toolkit(text)) for text in provider.components if not cell.toolkit]
        for text, toolkit in [*components, *((text, toolkit_named_in(text)) for text in requirements)]:
            if toolkit and toolkit.name != cell.toolkit_name:
                message = f'"{text}" needs {toolkit.title}, which provider "{name}" does not use.'
                raise UsageError(f'{message} Add "requires: [{toolkit.name}]" to it.', origin(text))


def _find_toolkit(component: str) -> GpuToolkit:
    return max(TOOLKITS.values(), key=lambda toolkit: component in toolkit.component_names)


def _merge_natives(layers: Sequence[Natives], values: TemplateValues) -> dict[str, Native]:
    """Merge the layers of native dependencies, split their commands into words and fill their templates."""
    merged: Natives = {}
    for layer in filter(None, layers):
        merged = merge(merged, layer)
    natives = {}
    for name, native in merged.items():
        if isinstance(native, str):
            natives[name] = Native(conda=(native,))
        elif native is not None:
            check_native(name, native, origin(name))
            commands = tuple(tuple(map(values.fill, _split_command(command))) for command in native.build)
            defines, env = values.merge_and_fill(native.defines), values.merge_and_fill(native.env)
            natives[name] = replace(native, build=commands, defines=defines, env=env)
    return natives


def _split_command(command: str | Sequence[str]) -> list[str]:
    where = origin(command)
    return [Text.at(word, where) if where else word for word in split_command(command)]


def _fill_backend(settings: CellSettings, values: TemplateValues) -> CellSettings:
    if (backend := settings.wheel.backend) is None:
        return settings
    options = {
        name: values.fill(value.fill) if isinstance(value, Fill) else value
        for name, value in backend.config_settings.items()
        if value is not None
    }
    backend = replace(backend, env=values.merge_and_fill(backend.env), config_settings=options)
    return replace(settings, wheel=replace(settings.wheel, backend=backend))


def _check_roots(cell: Cell) -> None:
    """Raise if a `{root:NAME}` is unknown, which would otherwise fail only on the machine that builds the cell."""
    known = [*cell.sdks, *cell.components, *filter(None, [cell.toolkit_name])]
    known += [name for name, native in cell.native.items() if native.conda]

    def check(*values: object) -> None:
        for value in values:
            for part in value.parts if isinstance(value, UnresolvedTemplate) else ():
                if isinstance(part, Placeholder) and part.name == "root" and part.argument not in known:
                    message = f'{cell.id} has no SDK, component or earlier native dependency "{part.argument}".'
                    raise UsageError(f"{message} {suggest(part.argument, known)}", origin(value))

    for name, native in cell.native.items():
        check(*native.defines.values(), *native.env.values(), *(word for command in native.build for word in command))
        known.append(name)
    check(*cell.defines.values(), *cell.env.values())
    if backend := cell.settings.wheel.backend:
        check(*backend.env.values(), *backend.config_settings.values())
