"""Packs a cell's NuGet packages. Native libraries need no .NET.

For a .NET project, `dotnet pack` compiles it and finds its dependencies. The package is then written again like the
native ones, so that it has their metadata and the same bytes on every run.
"""

import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast
from urllib.parse import unquote

from provisor.formats.writing import Source
from provisor.manifest.model import Contents
from provisor.manifest.values import origin
from provisor.packages.binaries import repair_binaries, sign_binaries
from provisor.packages.context import PackContext, PackJob
from provisor.packages.interface import Packer
from provisor.packages.nuget.dotnet import DOTNET_ENV
from provisor.packages.nuget.kind import nuget_settings
from provisor.packages.nuget.merge import merge_platforms
from provisor.packages.nuget.nupkg import Dependency, is_packaging_part, parse_nuspec
from provisor.packages.nuget.nuspec import HEADERS, check_nuspec, render_msbuild_files, semver, write_package
from provisor.packages.nuget.settings import Managed, NuGet
from provisor.planning.artifacts import PlannedArtifact
from provisor.planning.stage import Stage, select_components
from provisor.platforms.table import is_shared_library
from provisor.project.contents import collect_files, drop_matching
from provisor.project.screening import screen_files
from provisor.support.errors import UsageError, WorkError, suggest
from provisor.support.events import Reporter
from provisor.support.files import compile_matcher, display
from provisor.support.ownership import empty_folder
from provisor.support.process import Command, Runner
from provisor.support.templates import Templates, msbuild_escape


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
    files = _select(context, {f"{native}/{path.name}": path for path in chosen})
    files, _ = repair_binaries(context, stage, files, native, folder / "repair", in_site=False)

    headers = {HEADERS + name.partition("include/")[2]: path for name, path in staged.items() if "/include/" in name}
    members: dict[str, Source] = {**files, **_select(context, headers | _source_headers(context))}
    core = {f"{prefix}{library}.lib".lower() for library in settings.libraries for prefix in ("", "lib")}
    imports = {f"build/native/lib/{cell.platform.rid}/{p.name}": p for p in staged.values() if p.name.lower() in core}
    members |= screen_files(imports, "nuget", settings, context.reporter)
    members |= render_msbuild_files(context.templates, identifier, [cell.platform.rid], members)
    groups = {}
    if cell.managed_id and settings.managed and settings.managed.required:
        groups[""] = [Dependency(cell.managed_id, f"[{semver(context)}]")]
    return write_package(context, identifier, members, groups, folder, native=True)


def _select(context: PackContext, files: Mapping[str, Path]) -> dict[str, Path]:
    settings = nuget_settings(context.cell.settings)
    return screen_files(drop_matching(settings.exclude, files), "nuget", settings, context.reporter)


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


def find_managed_project(context: PackContext, managed: Managed) -> Path:
    path = context.folder / managed.project
    if not path.is_file():
        raise UsageError(f"there is no {display(path)}. Give the path of the .csproj file.", origin(managed.project))
    return path


def _pack_command(context: PackContext, managed: Managed, dotnet: Path, config: str, work: Path) -> Command:
    version = semver(context)
    properties = {
        "Version": version,
        "PackageVersion": version,
        "PackageOutputPath": work / "packed",
        "ContinuousIntegrationBuild": "true",
        "PathMap": f"{work}=/_/obj,{context.folder}=/_/src",
    }
    return Command(
        [
            *(dotnet, "pack", find_managed_project(context, managed), "--artifacts-path", work / "artifacts"),
            *("--configuration", "Debug" if config == "Debug" else "Release", "--disable-build-servers"),
            *(f"-p:{name}={msbuild_escape(value)}" for name, value in properties.items()),
        ],
        DOTNET_ENV,
    )


def _pack(context: PackContext, command: Command, work: Path, folder: Path, runner: Runner) -> Path:
    packed = empty_folder(work / "packed")
    outcome = runner.run(command)
    packages = sorted(packed.glob("*.nupkg"), key=lambda path: len(path.name))
    if not outcome.ok or not packages:
        errors = [line for line in outcome.tail.splitlines() if re.search(r"\berror\b", line)]
        cause = errors[0] if errors else outcome.tail if not outcome.ok else "It made no package. Set IsPackable."
        raise WorkError(f"dotnet pack failed:\n\n{cause}\n\nTo repeat it:\n  {command}")
    with zipfile.ZipFile(packages[0]) as archive:
        names = archive.namelist()
        nuspec = parse_nuspec(archive.read(next(name for name in names if name.endswith(".nuspec"))))
        unpacked = empty_folder(work / "unpacked")
        paths = {unquote(name): Path(archive.extract(name, unpacked)) for name in names if not is_packaging_part(name)}
    paths = screen_files(paths, "nuget", nuget_settings(context.cell.settings), context.reporter)
    files = sign_binaries(context, paths, folder)
    return write_package(context, context.cell.managed_id or nuspec.id, files, nuspec.groups, folder, native=False)


def build_managed(context: PackContext, job: PackJob) -> list[Path]:
    managed, dotnet = nuget_settings(context.cell.settings).managed, job.tools.get("nuget")
    if managed is None or dotnet is None:
        context.reporter.note(
            f"Skipping the optional {context.cell.managed_id}: there is no dotnet, and none can be fetched."
        )
        return []
    work = job.folder.with_name("managed")
    command = _pack_command(context, managed, dotnet, job.config, work)
    with context.reporter.step("Pack the managed package"):
        if job.runner.dry_run:
            job.runner.run(command)
            return []
        return [_pack(context, command, work, job.folder, job.runner)]
