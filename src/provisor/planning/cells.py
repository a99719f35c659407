"""One cell: its overrides applied, its CMake variables and its package names."""

from collections.abc import Mapping
from dataclasses import fields, replace
from fnmatch import fnmatchcase

from packaging.version import Version

from provisor.manifest.loader import with_required
from provisor.manifest.model import CellSettings, Defines, Flavor, Manifest, Provider, When
from provisor.manifest.section import merge
from provisor.manifest.values import Architecture, Text, origin, platform_matches
from provisor.planning import names
from provisor.planning.model import Cell, Selection
from provisor.planning.versions import cmake_version
from provisor.policy.cuda import component
from provisor.policy.platforms import Platform
from provisor.support.errors import UsageError

ARCHITECTURES = "CMAKE_CUDA_ARCHITECTURES"
MACOS_TARGET = "CMAKE_OSX_DEPLOYMENT_TARGET"


def cuda_matches(version: str | None, pattern: str) -> bool:
    return version is not None and pattern in (version, version.partition(".")[0])


def make_cell(
    manifest: Manifest,
    flavor_name: str,
    flavor: Flavor,
    platform: Platform,
    cuda: str | None,
    selection: Selection,
    version: Version,
) -> Cell:
    settings = _overridden(manifest, flavor_name, platform, cuda, selection.pipeline)
    if selection.wheel_name:
        settings = replace(settings, wheel=replace(settings.wheel, layout="bundled"))
    providers = {name: settings.providers[name] for name in with_required(flavor.providers, settings.providers)}
    custom = manifest.custom_platforms.get(platform.name)
    defines = _layered(
        settings.cmake.defines,
        custom.defines if custom else {},
        *(p.defines for p in providers.values()),
        flavor.defines,
        selection.defines,
    )
    architectures = _architectures(providers, defines)
    project = manifest.project.name
    variables = {
        "PROVISOR_VERSION": cmake_version(version),
        "PROVISOR_VERSION_FULL": str(version),
        "PROVISOR_FLAVOR": flavor_name,
        "PROVISOR_PROVIDERS": ";".join(providers),
        # What a project written for scikit-build-core expects.
        "SKBUILD": "2",
        "SKBUILD_STATE": "wheel",
        "SKBUILD_PROJECT_NAME": project.replace("-", "_").replace(".", "_"),
        "SKBUILD_PROJECT_VERSION": cmake_version(version),
        "SKBUILD_PROJECT_VERSION_FULL": str(version),
    }
    if cuda and architectures:
        variables[ARCHITECTURES] = ";".join(architecture.cmake for architecture in architectures)
    if platform.system == "macos":
        variables |= {MACOS_TARGET: "11.0", "CMAKE_OSX_ARCHITECTURES": platform.machine}

    label = names.cuda_label(cuda, flavor.cuda)
    base_id = settings.nuget.id or project
    managed = settings.nuget.managed
    cell = Cell(
        id=names.cell_id(flavor_name, platform.name, cuda),
        flavor=flavor_name,
        platform=platform,
        cuda=cuda,
        providers=providers,
        architectures=architectures if cuda else (),
        settings=settings,
        defines=defines,
        variables={name: value for name, value in variables.items() if name not in untyped(defines)},
        wheel_name=selection.wheel_name
        or names.wheel_name(project, flavor_name, flavor.wheel_name, label, selection.wheel_name_suffix),
        nuget_id=names.nuget_id(base_id, flavor_name, flavor.nuget_id, label),
        managed_id=(managed.id or f"{base_id}.Managed") if managed else None,
        sdk_name=names.wheel_name(project, flavor_name, flavor.wheel_name, label),
        flavor_names=(project, *(other.wheel_name for other in manifest.flavors.values() if other.wheel_name)),
        custom_platform=custom,
    )
    _check_toolkit_use(cell)
    return cell


def untyped(defines: Mapping[str, str]) -> dict[str, str]:
    """The defines without the types that `NAME:BOOL` gives."""
    return {name.partition(":")[0]: value for name, value in defines.items()}


def _overridden(
    manifest: Manifest, flavor: str, platform: Platform, cuda: str | None, pipeline: str | None
) -> CellSettings:
    def holds(when: When) -> bool:
        conditions = (
            [platform_matches(platform.name, pattern) for pattern in when.platform],
            [fnmatchcase(flavor, pattern) for pattern in when.flavor],
            [cuda_matches(cuda, pattern) for pattern in when.cuda],
            [pipeline == name for name in when.pipeline],
        )
        return all(any(results) for results in conditions if results)

    sections = {item.name: getattr(manifest, item.name) for item in fields(CellSettings) if item.metadata}
    for override in manifest.overrides:
        if holds(override.when):
            sections |= {
                name: merge(sections[name], getattr(override, name)) for name in sections.keys() & override.origins
            }
    return CellSettings(**sections)


def _layered(*layers: Defines) -> dict[str, str]:
    by_name: dict[str, tuple[str, str]] = {}
    for layer in layers:
        for name, value in layer.items():
            if value is None:
                by_name.pop(name.partition(":")[0], None)
            else:
                by_name[name.partition(":")[0]] = (name, value if isinstance(value, str) else ";".join(value))
    return dict(by_name.values())


def _architectures(providers: Mapping[str, Provider], defines: Mapping[str, str]) -> tuple[Architecture, ...]:
    """The providers' architectures in order, unless a define names them in CMake's own spelling."""
    if (own := untyped(defines).get(ARCHITECTURES)) is not None:
        try:
            return tuple(Architecture.parse(text if "-" in text else f"{text}+ptx") for text in own.split(";"))
        except ValueError:
            return ()  # native, all or all-major: only the toolkit knows.
    merged: dict[str, Architecture] = {}
    for provider in providers.values():
        for text in provider.architectures:
            new = Architecture.parse(text)
            old = merged.get(new.name, new)
            name = Text.at(new.name, where) if (where := origin(text)) else new.name
            merged[new.name] = replace(old, name=name, sass=old.sass or new.sass, ptx=old.ptx or new.ptx)
    return tuple(sorted(merged.values(), key=lambda item: (int(item.name.rstrip("af")), item.name)))


def _check_toolkit_use(cell: Cell) -> None:
    for name, provider in cell.providers.items():
        if cell.cuda:
            for component_name in provider.components:
                component(component_name, cell.cuda, cell.platform)
            continue
        sdks = provider.sdks.values()
        requirements = [*provider.dependencies, *(r for s in sdks for r in (*s.wheels, *s.runtime.values()))]
        for text in (*provider.components, *(r for r in requirements if "{cuda_major}" in r)):
            raise UsageError(
                f'"{text}" needs CUDA, which provider "{name}" does not use. Add "requires: [cuda]" to it.',
                origin(text),
            )
