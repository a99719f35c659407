"""Packs a wheel from a stage and the project's Python packages."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from provisor.formats.wheel import WheelName, escaped, write_wheel
from provisor.formats.writing import Source
from provisor.manifest.loader import with_required
from provisor.manifest.project import Document
from provisor.packages.binaries import repair_binaries, sign_binaries
from provisor.packages.context import PackContext, PackJob
from provisor.packages.interface import Packer
from provisor.packages.metadata import core_metadata, described
from provisor.packages.runtime import extras, with_core_needs
from provisor.packages.wheel.dist_info import dist_info, sbom
from provisor.packages.wheel.site import (
    added_files,
    dll_folders,
    driver_facts,
    generated_modules,
    named_for_target,
    provider_facts,
    site_files,
    staged,
    wheel_components,
)
from provisor.planning.artifacts import PlannedArtifact
from provisor.planning.model import Alias, PluginWheel
from provisor.planning.split import plugin_folder
from provisor.planning.stage import EVERYTHING, Stage
from provisor.project.contents import is_elf_file, python_packages
from provisor.support.errors import WorkError
from provisor.toolchains.pythons import Python, stable_abi_floor


def python_tags(abi: str, listed: tuple[str, ...], python: Python) -> tuple[str, str]:
    if abi == "none":
        return "py3", "none"
    floor = stable_abi_floor(python, abi, listed)
    return (f"cp3{floor}", "abi3") if floor else (f"cp3{python.minor}", python.abi_tag)


class WheelPacker(Packer):
    def check(self, planned: PlannedArtifact, context: PackContext) -> None:
        if isinstance(planned.details, Alias):
            alias_metadata(context, planned.details)
        else:
            python_packages(context.folder, context.cell.settings.wheel.packages, context.project.name)
            core_metadata(context.project, context.folder, planned.name, planned.version, {})

    def inputs(self, planned: PlannedArtifact, context: PackContext) -> Iterable[Path]:
        if isinstance(alias := planned.details, Alias):
            readme = alias.readme.file if isinstance(alias.readme, Document) else alias.readme
            return [context.folder / readme] if readme else []
        settings = context.cell.settings.wheel
        # Excluded files are left in, since matching them costs an import and they can only cause a needless packing.
        sources = python_packages(context.folder, settings.packages, context.project.name, litter=())
        return [*sources.values(), *added_files(context.folder, settings.files).values()]

    def pack(self, planned: PlannedArtifact, context: PackContext, job: PackJob) -> Iterator[Path]:
        step, details = context.reporter.step, planned.details
        described = replace(context, project=next((project for project, _ in job.wheels.values()), context.project))
        if isinstance(details, Alias):
            with step(f"Pack {planned.name}"):
                yield pack_alias(described, details, job.folder)
        elif isinstance(details, PluginWheel):
            with step(f"Pack {planned.name}"):
                yield pack_plugin_wheel(described, job.stages[0], details, job.folder)
        else:
            for python, (project, stage) in job.wheels.items():
                with step(f"Pack the wheel for {python.name}" if len(job.wheels) > 1 else "Pack the wheel"):
                    yield pack_wheel(replace(context, project=project), planned, stage, python, job.folder)


def pack_wheel(product: PackContext, planned: PlannedArtifact, stage: Stage, python: Python, folder: Path) -> Path:
    cell, version = product.cell, product.context.version
    settings = cell.settings.wheel
    components = wheel_components(cell, stage)
    stem = f"{escaped(cell.wheel_name)}-{version}"

    if not stage.files(components, stage.root):
        raise WorkError(
            "CMake installed nothing for the wheel. Add install() rules for the project's targets"
            + (", or correct wheel.components." if EVERYTHING not in components else ".")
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
    product = replace(product, cell=planned.scope)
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


def _with_portable_shebang(script: Path) -> Source:
    """An installer turns `#!python` into the path of the user's own Python."""
    with script.open("rb") as file:
        first = file.readline(4096)
        return b"#!python\n" + file.read() if first.startswith(b"#!") and b"python" in first else script


def alias_metadata(product: PackContext, alias: Alias) -> bytes:
    """Each of the target's extras is passed on to it."""
    version, project = product.context.version, product.project
    offered = [plugin.extra for plugin in (product.cell.split.offered if product.cell.split else ())]
    names = map(canonicalize_name, (*project.optional_dependencies, *(offered or extras(product))))
    text = f"This package holds nothing of its own. It installs `{alias.target}`.\n"
    project = replace(
        project,
        name=alias.name,
        readme=alias.readme or Document(text=text, content_type="text/markdown"),
        dependencies=(f"{alias.target}=={version}",),
        optional_dependencies={},
        import_names=None,
        import_namespaces=None,
    )
    passed_on = {str(name): [f"{alias.target}[{name}]=={version}"] for name in names}
    return core_metadata(project, product.folder, alias.name, version, passed_on)


def pack_alias(product: PackContext, alias: Alias, folder: Path) -> Path:
    name = WheelName(alias.name, str(product.context.version), ("py3",), ("none",), ("any",))
    members = described(product.folder, product.project, name, alias_metadata(product, alias))
    return write_wheel(folder, name, members, product.timestamp)


def pack_plugin_wheel(
    product: PackContext,
    stage: Stage,
    plugin: PluginWheel,
    folder: Path,
) -> Path:
    cell, version, top = product.cell, product.context.version, plugin_folder(plugin)
    parts = site_files(product, stage)
    providers = with_required([plugin.provider], cell.providers)
    needed = [other for other in parts if other != plugin and (other is None or other.provider in providers)]
    core_wheel_files = {name: path for other in needed for name, path in parts[other].items()}
    files, platforms = repair_binaries(
        product,
        stage,
        parts[plugin],
        f"{escaped(plugin.name)}.libs",
        folder / "repair",
        in_site=True,
        core_wheel_files=core_wheel_files,
    )

    facts = provider_facts(product, plugin.provider, top, files) | {
        "extra": plugin.extra,
        "version": str(version),
        "driver": driver_facts(cell) if plugin.toolkit else None,
        "dll_folders": dll_folders(top, files),
        "after": [other.provider for other in needed if other],
    }
    own = [f"{other.name if other else cell.wheel_name}=={version}" for other in needed]
    project = replace(
        product.project,
        description=f"The {plugin.provider} provider of {cell.wheel_name}"
        + (f", for {plugin.toolkit}" if plugin.toolkit else ""),
        dependencies=(*own, *extras(product).get(plugin.provider, ())),
        optional_dependencies={},
        scripts={},
        gui_scripts={},
        entry_points={},
        import_names=None,
        import_namespaces=None,
    )
    name = WheelName(plugin.name, str(version), ("py3",), ("none",), platforms)
    members: dict[str, Source] = {**files, f"{top}/provider.json": json.dumps(facts, indent=2).encode()}

    def describe(hashes: Mapping[str, str]) -> dict[str, Source]:
        bundled = {member: files[member] for member in files.keys() - parts[plugin].keys()}
        return dist_info(product, project, name, {}, sbom(product, name, bundled, stage.tools, hashes))

    return write_wheel(folder, name, members, product.timestamp, reporter=product.reporter, describe=describe)
