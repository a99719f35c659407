"""Packs a cell's native libraries as a NuGet package. No .NET is needed for that."""

import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from provisor.formats.writing import Source
from provisor.manifest.values import origin
from provisor.packages.binaries import repair_binaries
from provisor.packages.context import PackContext
from provisor.packages.nuget.nupkg import Dependency
from provisor.packages.nuget.nuspec import check_nuspec, semver, write_package
from provisor.planning.stage import Stage, components_of
from provisor.platforms.table import is_shared_library
from provisor.project.contents import source_files, without
from provisor.support.errors import WorkError, suggest
from provisor.support.globs import matcher
from provisor.support.templates import Templates

HEADERS = "build/native/include/"


def check_nuget(product: PackContext) -> None:
    check_nuspec(product)
    _source_headers(product)


def pack_nuget(product: PackContext, stage: Stage, folder: Path) -> Path:
    cell = product.cell
    settings, identifier = cell.settings.nuget, cell.nuget_id
    native = f"runtimes/{cell.platform.rid}/native"
    components = components_of(settings.components, cell.providers)
    staged = stage.files(components, stage.root)
    installed = stage.files(components, stage.prefix)

    # .NET copies this folder's files into one place, so they are laid out that way here.
    is_extra = matcher([pattern for provider in cell.providers.values() for pattern in provider.files])
    chosen = [*_libraries(product, staged), *(path for name, path in installed.items() if is_extra(name))]
    files = without(settings.exclude, {f"{native}/{path.name}": path for path in chosen})
    files, _ = repair_binaries(product, stage, files, native, folder / "repair", in_site=False)

    headers = {HEADERS + name.partition("include/")[2]: path for name, path in staged.items() if "/include/" in name}
    members: dict[str, Source] = {**files, **without(settings.exclude, headers | _source_headers(product))}
    core = {f"{prefix}{library}.lib".lower() for library in settings.libraries for prefix in ("", "lib")}
    imports = {f"build/native/lib/{cell.platform.rid}/{p.name}": p for p in staged.values() if p.name.lower() in core}
    members |= imports

    members |= build_files(product.templates, identifier, [cell.platform.rid], members)
    groups = {}
    if cell.managed_id and settings.managed and settings.managed.required:
        groups[""] = [Dependency(cell.managed_id, f"[{semver(product)}]")]
    return write_package(product, identifier, members, groups, folder, native=True)


def build_files(
    templates: Templates, identifier: str, rids: Sequence[str], members: Collection[str]
) -> dict[str, bytes]:
    """The props and the targets. C++ and .NET Framework projects, which need them, are mostly for 64-bit Windows."""
    usual = next((rid for rid in rids if rid == "win-x64"), rids[0])
    imports = {
        rid: sorted(posixpath.basename(name) for name in members if name.startswith(f"build/native/lib/{rid}/"))
        for rid in rids
    }
    values = {
        "id": identifier,
        "prefix": re.sub(r"\W|^(?=\d)", "_", identifier),
        "rid": usual,
        "other_rids": [rid for rid in rids if rid != usual],
        "import_libraries": imports[usual],
        "imports_by_rid": imports,
        "has_own_headers": any(name.startswith("build/native/platforms/") for name in members),
    }
    texts = {kind: templates.render(f"package.{kind}", **values) for kind in ("props", "targets")}
    return {f"{top}/{identifier}.{kind}": text for kind, text in texts.items() for top in ("build", "buildTransitive")}


def _libraries(product: PackContext, staged: Mapping[str, Path]) -> list[Path]:
    """Finds the libraries by name, wherever they were installed."""
    cell = product.cell
    shared = [path for path in staged.values() if is_shared_library(path.name)]
    if not shared:
        raise WorkError(
            "CMake installed no shared library for the NuGet package. Add an install(TARGETS) rule for one."
        )
    if not cell.settings.nuget.libraries:
        return shared
    chosen = []
    for library in (
        *cell.settings.nuget.libraries,
        *(n for p in cell.providers.values() for n in p.libraries),
    ):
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


def _source_headers(product: PackContext) -> dict[str, Path]:
    return {
        HEADERS + name.removeprefix("include/"): file
        for path in product.cell.settings.nuget.headers
        for name, file in source_files(product.folder / path, path).items()
    }
