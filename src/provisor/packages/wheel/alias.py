"""Packs a wheel that holds only metadata, and installs another of the release."""

from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from provisor.formats.wheel import WheelName, write_wheel
from provisor.manifest.project import Document
from provisor.packages.context import PackContext
from provisor.packages.metadata import core_metadata, described
from provisor.packages.runtime import extras
from provisor.planning.model import Alias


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
