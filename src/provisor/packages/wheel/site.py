"""Collects the files that a cell's wheels install into site-packages, and generates the modules that are added."""

import posixpath
import re
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from provisor.formats.wheel import escape_name
from provisor.manifest.values import origin
from provisor.packages.context import PackContext
from provisor.packages.runtime import external_libraries, provider_extras
from provisor.planning.model import Cell, PluginWheel
from provisor.planning.requirements import uses_toolkit
from provisor.planning.split import plugin_folder
from provisor.planning.stage import PLATLIB, Stage, select_components
from provisor.project.contents import collect_files, collect_packages, drop_matching
from provisor.project.screening import screen_files
from provisor.registry import TOOLKITS
from provisor.support.errors import UsageError
from provisor.support.files import compile_matcher
from provisor.toolchains.pythons import Python


def wheel_components(cell: Cell, stage: Stage) -> tuple[str, ...]:
    return select_components(() if stage.is_from_backend else cell.settings.wheel.components, cell.providers)


def staged_files(context: PackContext, stage: Stage, tree: str, into: str = "") -> dict[str, Path]:
    files = _select_staged(context, stage, tree, into)
    return screen_files(files, "wheel", context.cell.settings.wheel, context.reporter)


def _select_staged(context: PackContext, stage: Stage, tree: str, into: str = "") -> dict[str, Path]:
    files = stage.files(wheel_components(context.cell, stage), stage.root / tree)
    excluded = ["__pycache__/", *context.cell.settings.wheel.exclude]
    return drop_matching(excluded, {into + name: path for name, path in files.items()})


def collect_site_files(context: PackContext, stage: Stage) -> dict[PluginWheel | None, dict[str, Path]]:
    """Return each wheel's files, with the core's under None. In the split layout, each plugin gets its own folder."""
    cell, settings = context.cell, context.cell.settings.wheel
    packages = settings.packages or () if stage.is_from_backend else settings.packages
    sources = collect_packages(context.folder, packages, context.project.name)
    sources = drop_matching(settings.exclude, sources | collect_added_files(context.folder, settings.files))
    inner = [output for output in context.outputs if not context.folder.is_relative_to(output)]
    # What CMake installs wins over a stale copy among the sources.
    core = {name: path for name, path in sources.items() if not any(map(path.is_relative_to, inner))}
    core = screen_files(core | _select_staged(context, stage, PLATLIB), "wheel", settings, context.reporter)
    parts: dict[PluginWheel | None, dict[str, Path]] = {None: core}
    for plugin in cell.split.plugins if cell.split else ():
        provider, parts[plugin] = cell.providers[plugin.provider], {}
        is_listed, component = compile_matcher(provider.files), stage.by_component.get(plugin.provider, frozenset())
        for name, path in list(core.items()):
            inside = name.removeprefix(f"{settings.install_dir}/")
            is_library = any(cell.platform.is_library(posixpath.basename(name), item) for item in provider.libraries)
            if is_library or is_listed(inside) or path in component:
                parts[plugin][f"{plugin_folder(plugin)}/{inside}"] = core.pop(name)
    return parts


def rename_for_target(context: PackContext, files: dict[str, Path], python: Python) -> dict[str, Path]:
    """Rename cross-built extension modules for the target, since CMake takes their suffix from the host's Python."""
    platform = context.cell.platform
    if platform.name == context.context.host:
        return files
    suffix = ".pyd" if platform.system == "windows" else ".so"
    own = re.compile(rf"\.({re.escape(python.soabi)}|abi3)\.(so|pyd|dll)$")

    def target_suffix(match: re.Match[str]) -> str:
        if match[1] == "abi3":
            return suffix if platform.system == "windows" else f".abi3{suffix}"
        return f".{platform.soabi(python.name)}{suffix}"

    return {own.sub(target_suffix, name): path for name, path in files.items()}


def collect_added_files(folder: Path, files: Mapping[str, str]) -> dict[str, Path]:
    """Return the files of `wheel.files`. A file takes the target name, and a folder's contents go below it."""
    return {
        _file_name(PurePosixPath(target, name.partition("/")[2]), target): path
        for target, source in files.items()
        for name, path in collect_files(folder / source, source).items()
    }


def _file_name(path: PurePosixPath, written: str) -> str:
    if not path.name:
        raise UsageError(f'"{written}" is the top of the wheel. Give the file a name.', origin(written))
    return path.as_posix()


def generate_modules(context: PackContext, members: Collection[str]) -> dict[str, bytes]:
    """Return the files of `wheel.generate`, and the build-info and loader modules."""
    written = {
        _file_name(PurePosixPath(name), name): text.replace("{version}", str(context.version)).encode()
        for name, text in context.cell.settings.wheel.generate.items()
    }
    return written | _render_own_modules(context, [*members, *written])


def _render_own_modules(context: PackContext, members: Collection[str]) -> dict[str, bytes]:
    """Render the build-info and loader modules into the wheel's first package, if it has one."""
    packages = [name.removesuffix("/__init__.py") for name in members if name.endswith("/__init__.py")]
    if not packages:
        return {}
    package = min(packages, key=lambda name: name.count("/"))
    settings, modules = context.cell.settings.wheel, {}
    for key, module in (("build-info", settings.build_info), ("loader", settings.loader)):
        if not module:
            continue
        path = f"{package}/{module.replace('.', '/')}.py"
        if path in members and origin(module) is None:
            context.reporter.note(f"Keeping the project's own {path}. To get Provisor's too, give wheel.{key} a name.")
            continue
        if path in members or path in modules:
            raise UsageError(
                f"{path} is in the wheel already, and Provisor would overwrite it. "
                f"Set wheel.{key} to another name, or to false.",
                origin(module),
            )
        modules[path] = (
            _render_loader(context, posixpath.dirname(path), members)
            if key == "loader"
            else _render_build_info(context)
        )
    return modules


def _render_build_info(context: PackContext) -> bytes:
    cell = context.cell
    return context.templates.render(
        "build_info.py",
        version=str(context.version),
        distribution=str(cell.wheel_name),
        flavor=str(cell.flavor),
        platform=str(cell.platform.name),
        providers=tuple(map(str, cell.providers)),
        **cell.toolkit_versions,
        architectures=tuple(map(str, cell.architectures)),
        commit=context.commit,
        edits=context.context.edits,
    )


def describe_provider(context: PackContext, name: str, folder: str, members: Collection[str]) -> dict[str, object]:
    """Return what the loader needs to know about one provider, with paths relative to `folder`."""
    cell = context.cell
    return {
        "plugins": [
            posixpath.relpath(member, folder)
            for library in cell.providers[name].libraries
            for member in members
            if cell.platform.is_library(posixpath.basename(member), library)
        ],
        "libraries": [
            (library.file, library.requirement and Requirement(library.requirement).name)
            for library in external_libraries(context, name)
        ],
        "extra": canonicalize_name(name) if name in provider_extras(context) else None,
        **{own: own == cell.toolkit_name and uses_toolkit(cell, name) for own in TOOLKITS},
    }


def dll_folders(folder: str, members: Collection[str]) -> list[str]:
    found = {posixpath.dirname(member) or "." for member in members if member.lower().endswith(".dll")}
    return sorted(posixpath.relpath(path, folder) for path in found)


def describe_driver(cell: Cell) -> dict[str, object] | None:
    return cell.toolkit.api.loader_facts(cell.toolkit.version, cell.platform) if cell.toolkit else None


def _render_loader(context: PackContext, folder: str, members: Collection[str]) -> bytes:
    cell = context.cell
    offered: dict[str, list[tuple[str, str]]] = {}
    plugins = cell.split.offered if cell.split else ()
    for plugin in sorted(plugins, key=lambda p: (int(p.toolkit.major) if p.toolkit else 0, p.extra), reverse=True):
        offered.setdefault(str(plugin.provider), []).append((plugin.extra, plugin_folder(plugin)))
    return context.templates.render(
        "loader.py",
        distribution=str(cell.wheel_name),
        version=str(context.version),
        providers={str(name): describe_provider(context, name, folder, members) for name in cell.providers},
        dll_folders=dll_folders(folder, members),
        driver=describe_driver(cell),
        offered=offered,
        site=posixpath.relpath(".", folder),
        flavor_names=tuple(dict.fromkeys(map(escape_name, cell.flavor_names))),
    )
