"""Packs a .NET project. `dotnet pack` compiles it and finds its dependencies; the package is then
written again like the native ones, so that it has their metadata and the same bytes on every run."""

import re
import zipfile
from pathlib import Path
from urllib.parse import unquote

from provisor.manifest.values import origin
from provisor.packages.binaries import sign_binaries
from provisor.packages.context import PackContext, PackJob
from provisor.packages.nuget.dotnet import DOTNET_ENV
from provisor.packages.nuget.kind import nuget_settings
from provisor.packages.nuget.nupkg import is_packaging_part, parse_nuspec
from provisor.packages.nuget.nuspec import semver, write_package
from provisor.packages.nuget.settings import Managed
from provisor.support.errors import UsageError, WorkError
from provisor.support.files import display, empty_folder
from provisor.support.process import Command, Runner
from provisor.support.templates import msbuild_escape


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
