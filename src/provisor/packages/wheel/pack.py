"""Packs a wheel from a stage and the project's Python packages."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from provisor.formats.wheel import WheelName, escaped, write_wheel
from provisor.formats.writing import Source
from provisor.manifest.project import Project
from provisor.packages.binaries import repair_binaries
from provisor.packages.context import PackContext
from provisor.packages.metadata import core_metadata, described, entry_points
from provisor.packages.runtime import extras, with_core_needs
from provisor.packages.signing import sign_binaries
from provisor.packages.wheel.modules import generated_modules
from provisor.packages.wheel.sbom import MEMBER, sbom
from provisor.packages.wheel.site import named_for_target, site_files, staged
from provisor.planning.split import narrowed
from provisor.planning.stage import Stage, components_of
from provisor.project.contents import is_elf_file, python_packages
from provisor.support.errors import WorkError
from provisor.toolchains.pythons import Python, stable_abi_floor


def python_tags(abi: str, listed: tuple[str, ...], python: Python) -> tuple[str, str]:
    if abi == "none":
        return "py3", "none"
    floor = stable_abi_floor(python, abi, listed)
    return (f"cp3{floor}", "abi3") if floor else (f"cp3{python.minor}", python.abi_tag)


def check_wheel(product: PackContext) -> None:
    """Raises now what `pack_wheel` would raise after a long compile."""
    settings = product.cell.settings.wheel
    python_packages(product.folder, settings.packages, product.project.name)
    core_metadata(product.project, product.folder, product.cell.wheel_name, product.context.version, {})


def pack_wheel(product: PackContext, stage: Stage, python: Python, folder: Path) -> Path:
    cell, version = product.cell, product.context.version
    settings = cell.settings.wheel
    components = components_of(settings.components, cell.providers)
    stem = f"{escaped(cell.wheel_name)}-{version}"

    if not stage.files(components, stage.root):
        raise WorkError(
            "CMake installed nothing for the wheel. Add install() rules for the project's targets"
            + (", or correct wheel.components." if settings.components else ".")
        )
    site = named_for_target(product, site_files(product, stage)[None], python)
    scripts = staged(product, stage, "scripts", f"{stem}.data/scripts/")
    data = staged(product, stage, "data", f"{stem}.data/data/")
    members: dict[str, Source] = {
        **sign_binaries(product, data, folder),
        **staged(product, stage, "headers", f"{stem}.data/headers/"),
    }
    members |= staged(product, stage, "metadata", f"{stem}.dist-info/")
    members.pop(f"{stem}.dist-info/RECORD", None)
    product = replace(product, cell=narrowed(cell, None))
    for script, path in scripts.items():
        if is_elf_file(path):
            # No relative path leads from the scripts folder to the libraries on every installation.
            program = f"{escaped(cell.wheel_name)}.scripts/{path.name}"
            site[program], members[script] = (
                path,
                b"#!python\n" + product.templates.render("launcher.py", program=program),
            )
        else:
            members[script] = _with_portable_shebang(path)

    own = set(site)
    site, platforms = repair_binaries(
        product,
        stage,
        site,
        f"{escaped(cell.wheel_name)}.libs",
        folder / "repair",
        in_site=True,
        untouched=list(data.values()),
    )
    members |= {**site, **generated_modules(product, site)}

    python_tag, abi_tag = python_tags(settings.abi, settings.floors, python)
    name = WheelName(cell.wheel_name, str(version), (python_tag,), (abi_tag,), platforms)
    offered = {plugin.extra: [f"{plugin.name}=={version}"] for plugin in (cell.split.offered if cell.split else ())}

    def describe(hashes: Mapping[str, str]) -> dict[str, Source]:
        materials = sbom(product, name, {member: site[member] for member in site.keys() - own}, stage.tools, hashes)
        return dist_info(product, with_core_needs(product), name, extras(product) | offered, materials)

    return write_wheel(folder, name, members, product.timestamp, reporter=product.reporter, describe=describe)


def dist_info(
    product: PackContext, project: Project, name: WheelName, own_extras: Mapping[str, Sequence[str]], materials: bytes
) -> dict[str, Source]:
    metadata = core_metadata(project, product.folder, name.name, product.context.version, own_extras)
    files = {MEMBER: materials}
    if points := entry_points(project):
        files["entry_points.txt"] = points
    own = {f"{name.stem}.dist-info/{path}": source for path, source in files.items()}
    return {**described(product.folder, project, name, metadata), **own}


def _with_portable_shebang(script: Path) -> Source:
    """An installer turns `#!python` into the path of the user's own Python."""
    with script.open("rb") as file:
        first = file.readline(4096)
        return b"#!python\n" + file.read() if first.startswith(b"#!") and b"python" in first else script
