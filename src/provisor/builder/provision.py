"""Chooses every cell's toolchain and fetches what is missing, before the first cell is built."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from provisor.builder.options import ToolchainOptions
from provisor.manifest.loader import LOCK_FILE
from provisor.manifest.model import Manifest
from provisor.manifest.values import Text, origin, parse_python_version
from provisor.packages.interface import PackageTool
from provisor.planning.interpolation import resolved_values
from provisor.planning.model import Cell
from provisor.platforms.table import Platform, host_platform
from provisor.registry import PACKAGE_KINDS
from provisor.support.environment import with_environment
from provisor.support.errors import PrerequisiteError, UsageError
from provisor.support.files import display
from provisor.support.process import Runner
from provisor.toolchains.compilers import ToolkitInstallation
from provisor.toolchains.fetching import Fetcher
from provisor.toolchains.lockfile import read_lock
from provisor.toolchains.locking import check_current
from provisor.toolchains.packages import PackageRequest
from provisor.toolchains.pythons import Python, expected_python, find_python, stable_abi_floor
from provisor.toolchains.requirements import ToolRequirements
from provisor.toolchains.resolver import ToolchainResolver, ToolchainSelection


@dataclass(frozen=True)
class ResolvedToolchains:
    fetcher: Fetcher
    selections: Mapping[str, ToolchainSelection]
    """By the id of each cell that is compiled here."""
    package_tools: Mapping[str, Path]
    """By the name of the package kind that needs each."""


def open_fetcher(
    folder: Path, manifest: Manifest, manifest_file: Path, options: ToolchainOptions, runner: Runner
) -> Fetcher:
    """Return a fetcher that follows the project's lock, after checking that the lock is current."""
    lock = read_lock(manifest_file.with_name(LOCK_FILE))
    if lock:
        check_current(lock, manifest, folder)
    elif options.locked:
        raise UsageError(f"--locked needs {display(manifest_file.with_name(LOCK_FILE))}. Run `provisor lock`.")
    return Fetcher(host_platform(), runner, lock, offline=options.offline, locked=options.locked, project=folder)


def provision_toolchains(
    cells: Sequence[tuple[Cell, Collection[str]]],
    folder: Path,
    options: ToolchainOptions,
    toolkits: Sequence[ToolkitInstallation],
    homes: Mapping[str, Path],
    fetcher: Fetcher,
    runner: Runner,
) -> ResolvedToolchains:
    """Select the toolchain of each cell, given the kinds to pack from it, and fetch what is missing."""
    selections = {}
    tools: dict[PackageTool, tuple[str, Path | PackageRequest]] = {}
    with runner.reporter.step("Find the toolchain"):
        for cell, kinds in cells:
            resolver = ToolchainResolver(ToolRequirements(cell, Platform(host_platform())), fetcher, runner)
            has_wheel = "wheel" in kinds and not cell.core_cell
            with with_environment(resolved_values(cell.env)):  # It may name the compiler or an SDK.
                selections[cell.id] = resolver.choose(
                    folder / cell.settings.cmake.source,
                    _choose_pythons(cell, options, fetcher.pinned_pythons, has_wheel=has_wheel),
                    toolkits,
                    homes,
                    ninja=options.ninja,
                    compiler_cache=options.compiler_cache,
                )
            for name in kinds:
                tool = PACKAGE_KINDS[name].tool
                if (
                    tool
                    and tool not in tools
                    and (need := "required" if options.install else tool.need(cell)) != "optional"
                ):
                    found = resolver.package_tool(tool)
                    if need == "required" or isinstance(found, Path) or fetcher.can_get(found):
                        tools[tool] = (name, found)
    requests = [request for selection in selections.values() for request in selection.requests]
    fetcher.fetch([*requests, *(found for _, found in tools.values() if isinstance(found, PackageRequest))])
    paths = {
        name: found if isinstance(found, Path) else tool.executable_in(fetcher.folder(found))
        for tool, (name, found) in tools.items()
    }
    return ResolvedToolchains(fetcher, selections, paths)


def _choose_pythons(
    cell: Cell, options: ToolchainOptions, pinned: Sequence[str], *, has_wheel: bool
) -> list[Python | str]:
    """Return one Python for each wheel that the cell produces. One that must be fetched is only a name."""
    wheel = cell.settings.wheel
    needs_headers = has_wheel and wheel.abi != "none"

    def find(requested: str | None) -> Python | str:
        try:
            python = find_python(requested)
        except PrerequisiteError:
            with suppress(ValueError):
                name = parse_python_version(requested or "")
                return Text.at(name, where) if (where := origin(requested)) else name
            raise
        return python if python.has_headers or python.is_named or not needs_headers else python.name

    def facts(python: Python | str) -> Python:
        return expected_python(python) if isinstance(python, str) else python

    pythons = [
        find(name) for name in options.pythons or (wheel.pythons if options.all_pythons and needs_headers else ())
    ]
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
