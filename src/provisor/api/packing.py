"""Packs what one cell has staged."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from provisor.pack.alias import pack_alias
from provisor.pack.nuget import pack_nuget
from provisor.pack.plugins import pack_plugin_wheel
from provisor.pack.product import Product
from provisor.pack.sdk import pack_sdk, pack_symbols
from provisor.pack.site import site_files
from provisor.pack.wheel import pack_wheel
from provisor.planning.stage import Stage
from provisor.toolchains.pythons import Python


def pack_cell(
    product: Product,
    stages: Sequence[Stage],
    wheels: Mapping[Python, tuple[Product, Stage]],
    kinds: Sequence[str],
    into: Path,
) -> Iterator[Path]:
    cell, step = product.cell, product.reporter.step
    # The native libraries are the same in every Python's stage.
    native = stages[0]
    described = next((own for own, _ in wheels.values()), product)
    for python, (own, stage) in wheels.items() if "wheel" in kinds and not cell.core_cell else ():
        with step(f"Pack the wheel for {python.name}" if len(wheels) > 1 else "Pack the wheel"):
            yield pack_wheel(own, stage, python, into)
    plugins = cell.split.packed if "wheel" in kinds and cell.split else ()
    parts = site_files(product, native) if plugins else {}
    for plugin in plugins:
        with step(f"Pack {plugin.name}"):
            yield pack_plugin_wheel(replace(product, project=described.project), native, plugin, into, parts)
    for alias in cell.aliases if "wheel" in kinds else ():
        with step(f"Pack {alias.name}"):
            yield pack_alias(described, alias, into)
    if "nuget" in kinds:
        with step("Pack the NuGet package"):
            yield pack_nuget(product, native, into)
    if "sdk" in kinds:
        with step("Pack the SDK archive"):
            yield pack_sdk(product, native, into)
    if cell.has_symbols:
        with step("Pack the debug symbols"):
            yield pack_symbols(product, stages, into)
