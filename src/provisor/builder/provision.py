"""Chooses every cell's toolchain and fetches what is missing, before the first cell is built."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from provisor.builder.host import choose_pythons, kinds_for
from provisor.builder.options import BuildOptions
from provisor.manifest.model import Manifest
from provisor.packages.nuget.dotnet import dotnet_in
from provisor.planning.interpolation import resolved_values
from provisor.planning.model import Cell, Plan
from provisor.platforms.table import Platform
from provisor.support.environment import with_environment
from provisor.support.errors import UsageError
from provisor.support.events import Reporter
from provisor.support.files import display
from provisor.support.process import Runner
from provisor.toolchains.compilers import ToolkitInstallation
from provisor.toolchains.fetching import Fetcher
from provisor.toolchains.lockfile import FILE_NAME, read_lock
from provisor.toolchains.locking import check_current
from provisor.toolchains.packages import PackageRequest
from provisor.toolchains.requirements import ToolRequirements
from provisor.toolchains.resolver import ToolchainResolver, ToolchainSelection


@dataclass(frozen=True)
class ResolvedToolchains:
    fetcher: Fetcher
    choices: Mapping[str, ToolchainSelection]
    """By the id of each cell that is compiled here."""
    dotnet: Path | None


def provision_toolchains(
    plan: Plan,
    manifest: Manifest,
    manifest_file: Path,
    folder: Path,
    options: BuildOptions,
    toolkits: Sequence[ToolkitInstallation],
    homes: Mapping[str, Path],
    reporter: Reporter,
) -> ResolvedToolchains:
    lock = read_lock(manifest_file.with_name(FILE_NAME))
    if lock:
        check_current(lock, manifest, folder)
    elif options.locked:
        raise UsageError(f"--locked needs {display(manifest_file.with_name(FILE_NAME))}. Run `provisor lock`.")
    host, runner = Platform(plan.context.host), Runner(reporter, dry_run=options.dry_run)
    fetcher = Fetcher(host.name, runner, lock, offline=options.offline, locked=options.locked, project=folder)
    choices, dotnet = {}, None
    with reporter.step("Find the toolchain"):
        for cell in plan.cells:
            chooser = ToolchainResolver(ToolRequirements(cell, host), fetcher, runner)
            kinds = kinds_for(cell, options)
            if options.builder == "native" or kinds:
                with with_environment(resolved_values(cell.env)):  # It may name the compiler or an SDK.
                    choices[cell.id] = chooser.choose(
                        folder / cell.settings.cmake.source,
                        choose_pythons(cell, options, lock.pythons if lock else ()),
                        toolkits,
                        homes,
                        ninja=options.generator.startswith("Ninja"),
                        compiler_cache=options.compiler_cache,
                    )
            if "nuget" in kinds and dotnet is None:
                dotnet = _dotnet(cell, chooser, options)
    wants = [want for choice in choices.values() for want in choice.wants]
    fetcher.fetch([*wants, *([dotnet] if isinstance(dotnet, PackageRequest) else [])])
    return ResolvedToolchains(
        fetcher, choices, dotnet_in(fetcher.folder(dotnet)) if isinstance(dotnet, PackageRequest) else dotnet
    )


def _dotnet(cell: Cell, chooser: ToolchainResolver, options: BuildOptions) -> Path | PackageRequest | None:
    managed = cell.settings.nuget.managed
    if managed is None and not options.install:
        return None
    found = chooser.dotnet()
    is_needed = options.install or (managed and managed.required)
    return found if is_needed or isinstance(found, Path) or chooser.fetcher.can_get(found) else None
