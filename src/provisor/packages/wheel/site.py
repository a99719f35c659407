"""The files that a cell's wheels put into site-packages, and which wheel each goes in."""

import posixpath
import re
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from provisor.formats.wheel import escaped
from provisor.manifest.values import origin
from provisor.packages.context import PackContext
from provisor.packages.runtime import extras, outside_libraries
from provisor.planning.model import Cell, PluginWheel
from provisor.planning.requirements import uses_toolkit
from provisor.planning.split import plugin_folder
from provisor.planning.stage import PLATLIB, Stage, components_of
from provisor.project.contents import python_packages, source_files, without
from provisor.registry import TOOLKITS
from provisor.support.errors import UsageError
from provisor.support.files import matcher
from provisor.toolchains.pythons import Python


def wheel_components(cell: Cell, stage: Stage) -> tuple[str, ...]:
    return components_of(() if stage.is_from_backend else cell.settings.wheel.components, cell.providers)


def staged(product: PackContext, stage: Stage, tree: str, into: str = "") -> dict[str, Path]:
    cell = product.cell
    settings = cell.settings.wheel
    files = stage.files(wheel_components(cell, stage), stage.root / tree)
    return without(["__pycache__/", *settings.exclude], {into + name: path for name, path in files.items()})


def site_files(product: PackContext, stage: Stage) -> dict[PluginWheel | None, dict[str, Path]]:
    """The core wheel's under None. In the split layout, each plugin's are moved to its own folder."""
    cell, settings = product.cell, product.cell.settings.wheel
    packages = settings.packages or () if stage.is_from_backend else settings.packages
    sources = python_packages(product.folder, packages, product.project.name)
    sources = without(settings.exclude, sources | added_files(product.folder, settings.files))
    inner = [output for output in product.outputs if not product.folder.is_relative_to(output)]
    # What CMake installs wins over a stale copy among the sources.
    core = {name: path for name, path in sources.items() if not any(map(path.is_relative_to, inner))}
    core |= staged(product, stage, PLATLIB)
    parts: dict[PluginWheel | None, dict[str, Path]] = {None: core}
    for plugin in cell.split.plugins if cell.split else ():
        provider, parts[plugin] = cell.providers[plugin.provider], {}
        is_listed, component = matcher(provider.files), stage.by_component.get(plugin.provider, frozenset())
        for name, path in list(core.items()):
            inside = name.removeprefix(f"{settings.install_dir}/")
            is_library = any(cell.platform.is_library(posixpath.basename(name), item) for item in provider.libraries)
            if is_library or is_listed(inside) or path in component:
                parts[plugin][f"{plugin_folder(plugin)}/{inside}"] = core.pop(name)
    return parts


def named_for_target(product: PackContext, files: dict[str, Path], python: Python) -> dict[str, Path]:
    """In a cross build, CMake asks this machine's Python what to call an extension module."""
    platform = product.cell.platform
    if platform.name == product.context.host:
        return files
    suffix = ".pyd" if platform.system == "windows" else ".so"
    own = re.compile(rf"\.({re.escape(python.soabi)}|abi3)\.(so|pyd|dll)$")

    def ending(match: re.Match[str]) -> str:
        if match[1] == "abi3":
            return suffix if platform.system == "windows" else f".abi3{suffix}"
        return f".{platform.soabi(python.name)}{suffix}"

    return {own.sub(ending, name): path for name, path in files.items()}


def added_files(folder: Path, files: Mapping[str, str]) -> dict[str, Path]:
    """A file takes the name that it is given, and a folder's contents go below that name."""
    return {
        _file_name(PurePosixPath(target, name.partition("/")[2]), target): path
        for target, source in files.items()
        for name, path in source_files(folder / source, source).items()
    }


def generated_files(texts: Mapping[str, str], version: Version) -> dict[str, bytes]:
    return {
        _file_name(PurePosixPath(name), name): text.replace("{version}", str(version)).encode()
        for name, text in texts.items()
    }


def _file_name(path: PurePosixPath, written: str) -> str:
    if not path.name:
        raise UsageError(f'"{written}" is the top of the wheel. Give the file a name.', origin(written))
    return path.as_posix()


def generated_modules(product: PackContext, members: Collection[str]) -> dict[str, bytes]:
    """The files of `wheel.generate`, and Provisor's two modules."""
    written = generated_files(product.cell.settings.wheel.generate, product.context.version)
    return written | _own_modules(product, [*members, *written])


def _own_modules(product: PackContext, members: Collection[str]) -> dict[str, bytes]:
    """They go into the first of the wheel's packages. A wheel with no package gets neither."""
    packages = [name.removesuffix("/__init__.py") for name in members if name.endswith("/__init__.py")]
    if not packages:
        return {}
    package = min(packages, key=lambda name: name.count("/"))
    settings, modules = product.cell.settings.wheel, {}
    for key, module, render in (
        ("build-info", settings.build_info, _build_info),
        ("loader", settings.loader, _loader),
    ):
        if not module:
            continue
        path = f"{package}/{module.replace('.', '/')}.py"
        if path in members and origin(module) is None:
            product.reporter.note(f"Keeping the project's own {path}. To get Provisor's too, give wheel.{key} a name.")
            continue
        if path in members or path in modules:
            raise UsageError(
                f"{path} is in the wheel already, and Provisor would write over it. "
                f"Set wheel.{key} to another name, or to false.",
                origin(module),
            )
        modules[path] = render(product, posixpath.dirname(path), members)
    return modules


def _build_info(product: PackContext, folder: str, members: Collection[str]) -> bytes:
    cell = product.cell
    return product.templates.render(
        "build_info.py",
        version=str(product.context.version),
        distribution=str(cell.wheel_name),
        flavor=str(cell.flavor),
        platform=str(cell.platform.name),
        providers=tuple(map(str, cell.providers)),
        **cell.toolkit_versions,
        architectures=tuple(map(str, cell.architectures)),
        commit=product.context.commit,
    )


def provider_facts(product: PackContext, name: str, folder: str, members: Collection[str]) -> dict[str, object]:
    """What the loader knows of one provider. Paths start at `folder`."""
    cell = product.cell
    return {
        "plugins": [
            posixpath.relpath(member, folder)
            for library in cell.providers[name].libraries
            for member in members
            if cell.platform.is_library(posixpath.basename(member), library)
        ],
        "libraries": [
            (library.file, library.requirement and Requirement(library.requirement).name)
            for library in outside_libraries(product, name)
        ],
        "extra": canonicalize_name(name) if name in extras(product) else None,
        **{own: own == cell.toolkit_name and uses_toolkit(cell, name) for own in TOOLKITS},
    }


def dll_folders(folder: str, members: Collection[str]) -> list[str]:
    found = {posixpath.dirname(member) or "." for member in members if member.lower().endswith(".dll")}
    return sorted(posixpath.relpath(path, folder) for path in found)


def driver_facts(cell: Cell) -> dict[str, object] | None:
    return cell.toolkit.api.loader_facts(cell.toolkit.version, cell.platform) if cell.toolkit else None


def _loader(product: PackContext, folder: str, members: Collection[str]) -> bytes:
    cell = product.cell
    offered: dict[str, list[tuple[str, str]]] = {}
    for plugin in sorted(
        cell.split.offered if cell.split else (),
        key=lambda item: (int(item.toolkit.major) if item.toolkit else 0, item.extra),
        reverse=True,
    ):
        offered.setdefault(str(plugin.provider), []).append((plugin.extra, plugin_folder(plugin)))
    return product.templates.render(
        "loader.py",
        distribution=str(cell.wheel_name),
        version=str(product.context.version),
        providers={str(name): provider_facts(product, name, folder, members) for name in cell.providers},
        dll_folders=dll_folders(folder, members),
        driver=driver_facts(cell),
        offered=offered,
        site=posixpath.relpath(".", folder),
        flavor_names=tuple(dict.fromkeys(map(escaped, cell.flavor_names))),
    )
