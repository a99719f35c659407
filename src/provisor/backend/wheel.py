"""What pip, uv and build ask of a project: one wheel under the project's own name, and its metadata beforehand."""

import tempfile
from dataclasses import replace
from pathlib import Path

from provisor.builder.build import BuildResult, build
from provisor.builder.host import choose_cells, choose_homes
from provisor.builder.options import BuildOptions
from provisor.formats.wheel import escaped
from provisor.manifest.loader import load_manifest
from provisor.manifest.model import Manifest
from provisor.packages.context import PackContext
from provisor.packages.metadata import core_metadata, entry_points
from provisor.packages.runtime import extras, with_core_needs
from provisor.packages.wheel.editable import make_editable
from provisor.planning.model import Plan
from provisor.project.loading import project_templates
from provisor.support.events import Reporter
from provisor.toolchains.toolchain import runtime_libraries


def one_wheel(
    folder: Path, manifest: Path | None, options: BuildOptions, reporter: Reporter, *, editable: bool
) -> BuildResult:
    """Its only artifact is the wheel, in `options.out`."""
    loaded = load_manifest(folder, manifest)
    options = _for_one_wheel(loaded, options)
    if not editable:
        return build(folder, manifest=manifest, options=options, reporter=reporter)
    with tempfile.TemporaryDirectory(prefix="provisor-") as temporary:
        result = build(folder, manifest=manifest, options=replace(options, out=Path(temporary)), reporter=reporter)
        product = _product(folder, loaded, result.plan, reporter)
        wheel = make_editable(product, result.artifacts[0], Path(temporary, "unpacked"), options.out or folder / "dist")
    return replace(result, artifacts=(wheel,))


def planned_metadata(
    folder: Path, manifest: Path | None, options: BuildOptions, reporter: Reporter
) -> dict[str, bytes] | None:
    """The files of the wheel's .dist-info that an installer plans with, by their paths in the wheel.

    None where only a build can tell: what a provider requires at run time follows the SDK that is found,
    and a project's own backend has metadata of its own.
    """
    loaded = load_manifest(folder, manifest)
    options = _for_one_wheel(loaded, options)
    plan, _ = choose_cells(folder, loaded, options.cell_options, choose_homes(loaded, options.homes), reporter)
    product = _product(folder, loaded, plan, reporter)
    if product.cell.settings.wheel.backend or any(sdk.required for sdk in product.cell.sdks.values()):
        return None
    project, name, version = with_core_needs(product), product.cell.wheel_name, plan.context.version
    files = {
        "METADATA": core_metadata(project, folder, name, version, extras(product)),
        "entry_points.txt": entry_points(project),
    }
    return {f"{escaped(name)}-{version}.dist-info/{file}": content for file, content in files.items() if content}


def _for_one_wheel(manifest: Manifest, options: BuildOptions) -> BuildOptions:
    # An installer refuses a wheel that is not named as the project that it asked for.
    selection = replace(options.selection, wheel_name=manifest.project.name)
    return replace(options, selection=selection, wheel=True, sync_submodules=False)


def _product(folder: Path, manifest: Manifest, plan: Plan, reporter: Reporter) -> PackContext:
    (cell,) = plan.cells
    return PackContext(
        project=plan.project_of(cell),
        folder=folder,
        outputs=(),
        context=plan.context,
        cell=cell,
        runtime=runtime_libraries(cell, {}),
        templates=project_templates(folder, manifest),
        reporter=reporter,
    )
