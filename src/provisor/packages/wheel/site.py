"""The files that a cell's wheels put into site-packages, and which wheel each goes in."""

import posixpath
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from packaging.version import Version

from provisor.manifest.values import origin
from provisor.packages.context import PackContext
from provisor.planning.model import Cell, PluginWheel
from provisor.planning.split import plugin_folder
from provisor.planning.stage import PLATLIB, Stage, components_of
from provisor.project.contents import python_packages, source_files, without
from provisor.support.errors import UsageError
from provisor.support.globs import matcher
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
