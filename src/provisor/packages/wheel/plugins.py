"""Packs one provider's plugins as a wheel of their own, for the split layout. It serves every Python."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from provisor.formats.wheel import WheelName, escaped, write_wheel
from provisor.formats.writing import Source
from provisor.manifest.loader import with_required
from provisor.packages.binaries import repair_binaries
from provisor.packages.context import PackContext
from provisor.packages.runtime import extras
from provisor.packages.wheel.dist_info import dist_info, sbom
from provisor.packages.wheel.modules import dll_folders, driver_facts, provider_facts
from provisor.packages.wheel.site import site_files
from provisor.planning.model import PluginWheel
from provisor.planning.split import plugin_folder
from provisor.planning.stage import Stage


def pack_plugin_wheel(
    product: PackContext,
    stage: Stage,
    plugin: PluginWheel,
    folder: Path,
) -> Path:
    cell, version, top = product.cell, product.context.version, plugin_folder(plugin)
    parts = site_files(product, stage)
    providers = with_required([plugin.provider], cell.providers)
    needed = [other for other in parts if other != plugin and (other is None or other.provider in providers)]
    core_wheel_files = {name: path for other in needed for name, path in parts[other].items()}
    files, platforms = repair_binaries(
        product,
        stage,
        parts[plugin],
        f"{escaped(plugin.name)}.libs",
        folder / "repair",
        in_site=True,
        core_wheel_files=core_wheel_files,
    )

    facts = provider_facts(product, plugin.provider, top, files) | {
        "extra": plugin.extra,
        "version": str(version),
        "driver": driver_facts(cell) if plugin.toolkit else None,
        "dll_folders": dll_folders(top, files),
        "after": [other.provider for other in needed if other],
    }
    own = [f"{other.name if other else cell.wheel_name}=={version}" for other in needed]
    project = replace(
        product.project,
        description=f"The {plugin.provider} provider of {cell.wheel_name}"
        + (f", for {plugin.toolkit}" if plugin.toolkit else ""),
        dependencies=(*own, *extras(product).get(plugin.provider, ())),
        optional_dependencies={},
        scripts={},
        gui_scripts={},
        entry_points={},
        import_names=None,
        import_namespaces=None,
    )
    name = WheelName(plugin.name, str(version), ("py3",), ("none",), platforms)
    members: dict[str, Source] = {**files, f"{top}/provider.json": json.dumps(facts, indent=2).encode()}

    def describe(hashes: Mapping[str, str]) -> dict[str, Source]:
        bundled = {member: files[member] for member in files.keys() - parts[plugin].keys()}
        return dist_info(product, project, name, {}, sbom(product, name, bundled, stage.tools, hashes))

    return write_wheel(folder, name, members, product.timestamp, reporter=product.reporter, describe=describe)
