"""The manifest's `nuget` section."""

from dataclasses import MISSING

from provisor.manifest.model import Contents
from provisor.manifest.section import Section, key
from provisor.manifest.values import Bytes, LibraryName, SourcePath
from provisor.packages.nuget.nupkg import NuGetId


class Managed(Section):
    project: SourcePath = key(MISSING, "The `.csproj` file.")
    id: NuGetId | None = key(None, "By default, `<id>.Managed`.")
    required: bool = key(
        False, "If true, the native packages depend on it. If false, it is skipped where there is no `dotnet`."
    )


class NuGet(Contents):
    id: NuGetId | None = key(None, "By default, the project's name.")
    libraries: tuple[LibraryName, ...] = key(
        (), "The core's libraries; providers add theirs. By default, every installed shared library."
    )
    headers: tuple[SourcePath, ...] = key((), "Headers or folders of them, besides the installed `include/`.")
    split_above: Bytes = key("250000000", "The size above which merged platforms become one package for each system.")
    managed: Managed | None = key(None, "A .NET project to pack beside the native packages.")
