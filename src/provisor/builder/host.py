"""Settles what a build is to do on this machine: its cells, its Pythons and its configurations."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from provisor.builder.options import BuildOptions
from provisor.cmake.options import CONFIGS
from provisor.manifest.model import Manifest
from provisor.manifest.toolkits import ToolkitVersion
from provisor.manifest.values import Text, origin, python_version
from provisor.planning.matrix import plan_all, plan_one, possible_toolkits, select_flavor
from provisor.planning.model import Cell, Plan
from provisor.planning.names import flag_name
from provisor.platforms.table import Platform
from provisor.project.context import gather_context
from provisor.registry import TOOLKITS
from provisor.support.errors import PrerequisiteError, UsageError, suggest
from provisor.support.events import Reporter
from provisor.toolchains.compilers import ToolkitInstallation
from provisor.toolchains.cross import unsupported_reason
from provisor.toolchains.pythons import Python, expected_python, find_python, stable_abi_floor
from provisor.toolchains.requirements import ToolRequirements


def choose_configs(names: Sequence[str]) -> list[str]:
    known = {config.lower(): config for config in CONFIGS}
    for name in names:
        if name.lower() not in known:
            raise UsageError(f'there is no configuration "{name}". {suggest(name, CONFIGS)}')
    return list(dict.fromkeys(known[name.lower()] for name in names)) or [CONFIGS[0]]


def choose_homes(manifest: Manifest, homes: Mapping[str, Path]) -> dict[str, Path]:
    providers = [item for settings in (manifest, *manifest.overrides) for item in settings.providers.values()]
    known = [flag_name(name) for name in (*manifest.providers, *(name for item in providers for name in item.sdks))]
    for name in map(flag_name, homes):
        if name not in known:
            flags = [f"--{other}_home" for other in known]
            raise UsageError(f"--{name}_home names no provider or SDK. {suggest(f'--{name}_home', flags)}")
    return {flag_name(name): Path(path) for name, path in homes.items()}


def choose_cells(
    folder: Path, manifest: Manifest, options: BuildOptions, homes: Mapping[str, Path], reporter: Reporter
) -> tuple[Plan, list[ToolkitInstallation]]:
    selection = options.selection
    if not re.fullmatch(r"([A-Za-z0-9._-]*[A-Za-z0-9])?", selection.wheel_name_suffix or ""):
        raise UsageError("a wheel's name has only letters, digits, ., - and _. Correct --wheel_name_suffix.")
    if options.offline and options.resolve:
        raise UsageError("--resolve downloads, and --offline forbids that. Leave one of them out.")
    flavor_name, flavor = select_flavor(manifest, selection)
    flavors = [(flavor_name, flavor), *(manifest.flavors.items() if options.all else ())]
    used = {name for item in flavors for name in possible_toolkits(manifest, *item)}
    for name in selection.requested_versions.keys() - used:
        fix = f"Add --use_{name} or --flavor."
        raise UsageError(f'--{name} is given, but flavor "{flavor_name}" does not use {TOOLKITS[name].title}. {fix}')
    toolkits = []
    for name in sorted(used):
        owners = [flag_name(owner) for owner, provider in manifest.providers.items() if provider.toolkit == name]
        home = next((homes[owner] for owner in owners if owner in homes), None)
        toolkits += (found := TOOLKITS[name].compiler.find(home))
        if home:
            selection = selection.with_versions({name: found[0].version} | selection.requested_versions)
    # A lock is made for the manifest's versions, whatever this machine has.
    installed = [ToolkitVersion(item.name, item.version) for item in toolkits if item.is_named or not options.locked]
    context = gather_context(folder, manifest.project, manifest.nightly if options.nightly else None, installed)
    host = Platform(context.host)

    def why_not(cell: Cell) -> str | None:
        if options.builder != "native" and not kinds_for(cell, options):
            return None  # That builder knows what it can do.
        return unsupported_reason(cell, host)

    if options.all:
        plan = plan_all(manifest, replace(selection, platform=selection.platform or host.name), context)
        cells = []
        for cell in plan.cells:
            reason = None if options.dry_run and selection.platform == cell.platform.name else why_not(cell)
            if (own := cell.toolkit) and own not in installed and not own.api.compiler.can_fetch(own.version):
                reason = f"{own} is not installed, and cannot be fetched"
            if reason:
                reporter.warn(f"skipping {cell.id}, since {reason}.")
            else:
                cells.append(cell)
        if not cells:
            raise PrerequisiteError("this machine can build none of the cells. `provisor doctor` says what it lacks.")
    else:
        plan = plan_one(manifest, selection, context)
        (cell,) = cells = list(plan.cells)
        if (reason := why_not(cell)) and not options.dry_run:
            raise PrerequisiteError(
                f"this machine is {host.name}, and cannot build for {cell.platform.name}: {reason}. "
                "Build on another, or add --dry-run to see the commands."
            )
        if cell.platform.is_custom and (options.wheel or options.nuget):
            raise UsageError(f"{cell.platform.name} has no wheels or NuGet packages. Ask for --sdk alone.")
    # A cross-compiler has no choice but its own C library.
    cells = [_portable(cell) if options.portable or ToolRequirements(cell, host).is_cross else cell for cell in cells]
    return replace(plan, cells=tuple(cells)), toolkits


def _portable(cell: Cell) -> Cell:
    return replace(cell, settings=replace(cell.settings, toolchain=replace(cell.settings.toolchain, portable=True)))


def kinds_for(cell: Cell, options: BuildOptions) -> list[str]:
    """The kinds of artifact that Provisor itself packs of this cell."""
    possible = ["sdk"] if cell.platform.is_custom else ["wheel"] * (options.builder == "native") + ["nuget", "sdk"]
    return [kind for kind in possible if getattr(options, kind)]


def choose_pythons(cell: Cell, options: BuildOptions, pinned: Sequence[str] = ()) -> list[Python | str]:
    """One Python for each wheel that the cell is to give. One that must be fetched is only a name."""
    wheel = cell.settings.wheel
    has_wheels = "wheel" in kinds_for(cell, options) and not cell.core_cell
    needs_headers = has_wheels and wheel.abi != "none"

    def find(wanted: str | None) -> Python | str:
        try:
            python = find_python(wanted)
        except PrerequisiteError:
            with suppress(ValueError):
                name = python_version(wanted or "")
                return Text.at(name, where) if (where := origin(wanted)) else name
            raise
        return python if python.has_headers or python.is_named or not needs_headers else python.name

    def facts(python: Python | str) -> Python:
        return expected_python(python) if isinstance(python, str) else python

    pythons = [find(name) for name in options.pythons or (wheel.pythons if options.all and needs_headers else ())]
    if not pythons:
        pythons, known = [find(None)], [*wheel.pythons, *pinned]
        if options.locked and known and facts(pythons[0]).name not in known:
            pythons = [known[0]]
    if not needs_headers:
        return pythons[:1]
    # The oldest Python's abi3 wheel serves the later ones.
    listed = wheel.floors or [facts(python).name for python in pythons]
    by_tag: dict[str, Python | str] = {}
    for python in sorted(pythons, key=lambda python: facts(python).minor):
        by_tag.setdefault(
            "abi3" if stable_abi_floor(facts(python), wheel.abi, listed) else facts(python).abi_tag, python
        )
    return list(by_tag.values())
