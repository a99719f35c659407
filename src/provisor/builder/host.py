"""Decides which cells a build plans on this machine."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from provisor.builder.options import CellOptions
from provisor.manifest.model import Manifest
from provisor.manifest.toolkits import ToolkitVersion
from provisor.planning.matrix import plan_all, plan_one, possible_toolkits, select_flavor
from provisor.planning.model import Cell, Plan, PlanOptions, supported_kinds
from provisor.planning.names import flag_name
from provisor.platforms.table import Platform
from provisor.project.context import gather_context
from provisor.registry import PACKAGE_KINDS, TOOLKITS
from provisor.support.errors import PrerequisiteError, UsageError, suggest
from provisor.support.events import Reporter
from provisor.toolchains.compilers import ToolkitInstallation
from provisor.toolchains.cross import is_cross_build, unsupported_reason


def choose_homes(manifest: Manifest, homes: Mapping[str, Path]) -> dict[str, Path]:
    providers = [item for settings in (manifest, *manifest.overrides) for item in settings.providers.values()]
    known = [flag_name(name) for name in (*manifest.providers, *(name for item in providers for name in item.sdks))]
    for name in map(flag_name, homes):
        if name not in known:
            flags = [f"--{other}_home" for other in known]
            raise UsageError(f"--{name}_home names no provider or SDK. {suggest(f'--{name}_home', flags)}")
    return {flag_name(name): Path(path) for name, path in homes.items()}


def choose_cells(
    folder: Path, manifest: Manifest, options: CellOptions, homes: Mapping[str, Path], reporter: Reporter
) -> tuple[Plan, list[ToolkitInstallation]]:
    selection = options.selection
    if not re.fullmatch(r"([A-Za-z0-9._-]*[A-Za-z0-9])?", selection.wheel_name_suffix or ""):
        raise UsageError("a wheel's name has only letters, digits, ., - and _. Correct --wheel_name_suffix.")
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
        return unsupported_reason(cell, host) if options.compiles(cell) else None

    def buildable(cells: Sequence[Cell]) -> Iterator[Cell]:
        for cell in cells:
            reason = None if options.dry_run and selection.platform == cell.platform.name else why_not(cell)
            if (own := cell.toolkit) and own not in installed and not own.api.compiler.can_fetch(own.version):
                reason = f"{own} is not installed, and cannot be fetched"
            if reason:
                reporter.warn(f"skipping {cell.id}, since {reason}.")
            else:
                yield cell

    # A cross-compiler can only use its own C library.
    plan_options = PlanOptions(
        kinds=options.kinds, is_portable=lambda target: options.portable or is_cross_build(host, target)
    )
    if options.all:
        here = replace(selection, platform=selection.platform or host.name)
        plan = plan_all(manifest, here, context, replace(plan_options, choose=buildable))
        if not plan.cells:
            raise PrerequisiteError("this machine can build none of the cells. `provisor doctor` says what it lacks.")
        return plan, toolkits
    plan = plan_one(manifest, selection, context, plan_options)
    (cell,) = plan.cells
    if (reason := why_not(cell)) and not options.dry_run:
        raise PrerequisiteError(
            f"this machine is {host.name}, and cannot build for {cell.platform.name}: {reason}. "
            "Build on another, or add --dry-run to see the commands."
        )
    if lacking := set(supported_kinds(options.kinds, host)) - set(supported_kinds(options.kinds, cell.platform)):
        titles = " or ".join(f"{kind.title}s" for name, kind in PACKAGE_KINDS.items() if name in lacking)
        raise UsageError(f"{cell.platform.name} has no {titles}. Ask for --sdk alone.")
    return plan, toolkits
