"""The two Python modules that Provisor adds to a wheel: build info and the provider loader."""

import posixpath
from collections.abc import Collection

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from provisor.formats.wheel import escaped
from provisor.manifest.values import origin
from provisor.packages.context import PackContext
from provisor.packages.runtime import extras, outside_libraries
from provisor.packages.wheel.site import generated_files
from provisor.planning.model import Cell
from provisor.planning.requirements import uses_toolkit
from provisor.planning.split import plugin_folder
from provisor.registry import TOOLKITS
from provisor.support.errors import UsageError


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
