"""Packs a cell's native libraries as a NuGet package. No .NET is needed for that."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

from provisor.formats.writing import Source
from provisor.manifest.model import Contents
from provisor.manifest.values import origin
from provisor.packages.binaries import repair_binaries
from provisor.packages.context import PackContext, PackJob
from provisor.packages.interface import Packer
from provisor.packages.nuget.kind import nuget_settings
from provisor.packages.nuget.managed import build_managed, find_managed_project
from provisor.packages.nuget.merge import merge_platforms
from provisor.packages.nuget.nupkg import Dependency
from provisor.packages.nuget.nuspec import HEADERS, check_nuspec, render_msbuild_files, semver, write_package
from provisor.packages.nuget.settings import NuGet
from provisor.planning.artifacts import PlannedArtifact
from provisor.planning.stage import Stage, select_components
from provisor.platforms.table import is_shared_library
from provisor.project.contents import collect_files, drop_matching
from provisor.support.errors import WorkError, suggest
from provisor.support.events import Reporter
from provisor.support.files import compile_matcher
from provisor.support.templates import Templates


class NuGetPacker(Packer):
    def check(self, planned: PlannedArtifact, context: PackContext) -> None:
        check_nuspec(context)
        _source_headers(context)
        if managed := nuget_settings(context.cell.settings).managed:
            find_managed_project(context, managed)

    def pack(self, planned: PlannedArtifact, context: PackContext, job: PackJob) -> list[Path]:
        if not planned.has_binaries:
            return build_managed(context, job)
        with context.reporter.step("Pack the NuGet package"):
            return [_pack_native(context, job.stages[0], job.folder)]

    def merge(
        self, paths: Sequence[Path], folder: Path, settings: Contents, templates: Templates, reporter: Reporter
    ) -> list[Path]:
        return merge_platforms(paths, folder, templates, int(cast(NuGet, settings).split_above), reporter)


def _pack_native(context: PackContext, stage: Stage, folder: Path) -> Path:
    cell = context.cell
    settings, identifier = nuget_settings(cell.settings), cell.nuget_id
    native = f"runtimes/{cell.platform.rid}/native"
    components = select_components(settings.components, cell.providers)
    staged = stage.files(components, stage.root)
    installed = stage.files(components, stage.prefix)

    # .NET copies this folder's files into one place, so they are laid out that way here.
    is_extra = compile_matcher([pattern for provider in cell.providers.values() for pattern in provider.files])
    chosen = [*_find_libraries(context, staged), *(path for name, path in installed.items() if is_extra(name))]
    files = drop_matching(settings.exclude, {f"{native}/{path.name}": path for path in chosen})
    files, _ = repair_binaries(context, stage, files, native, folder / "repair", in_site=False)

    headers = {HEADERS + name.partition("include/")[2]: path for name, path in staged.items() if "/include/" in name}
    members: dict[str, Source] = {**files, **drop_matching(settings.exclude, headers | _source_headers(context))}
    core = {f"{prefix}{library}.lib".lower() for library in settings.libraries for prefix in ("", "lib")}
    members |= {f"build/native/lib/{cell.platform.rid}/{p.name}": p for p in staged.values() if p.name.lower() in core}
    members |= render_msbuild_files(context.templates, identifier, [cell.platform.rid], members)
    groups = {}
    if cell.managed_id and settings.managed and settings.managed.required:
        groups[""] = [Dependency(cell.managed_id, f"[{semver(context)}]")]
    return write_package(context, identifier, members, groups, folder, native=True)


def _find_libraries(context: PackContext, staged: Mapping[str, Path]) -> list[Path]:
    """Return the package's shared libraries, found by name wherever they were installed."""
    cell = context.cell
    shared = [path for path in staged.values() if is_shared_library(path.name)]
    if not shared:
        raise WorkError(
            "CMake installed no shared library for the NuGet package. Add an install(TARGETS) rule for one."
        )
    if not (core := nuget_settings(cell.settings).libraries):
        return shared
    chosen = []
    for library in (*core, *(name for provider in cell.providers.values() for name in provider.libraries)):
        found = [path for path in shared if cell.platform.is_library(path.name, library)]
        if not found:
            names = sorted({path.name.removeprefix("lib").partition(".")[0] for path in shared})
            raise WorkError(
                f"CMake installed no {cell.platform.library_file(library)} for the NuGet package. "
                f"{suggest(library, names)}",
                origin(library),
            )
        chosen += found
    return chosen


def _source_headers(context: PackContext) -> dict[str, Path]:
    return {
        HEADERS + name.removeprefix("include/"): file
        for path in nuget_settings(context.cell.settings).headers
        for name, file in collect_files(context.folder / path, path).items()
    }
