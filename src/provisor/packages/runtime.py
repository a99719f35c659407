"""What a package needs at run time and does not carry: its extras, and what repair must leave outside."""

import glob
from dataclasses import replace
from fnmatch import fnmatchcase

from provisor.manifest.loader import with_required
from provisor.manifest.project import Project
from provisor.packages.context import PackContext
from provisor.planning import requirements
from provisor.planning.requirements import bundled, globs, is_bundled, not_to_bundle
from provisor.platforms.systems import RuntimeLibrary
from provisor.registry import TOOLKITS


def external_patterns(product: PackContext, *, in_site: bool = True) -> list[str]:
    """Return globs for the libraries that are never bundled: GPU vendors', the manifest's and other wheels'."""
    supplied = [library for items in product.runtime.values() for library in items if library.requirement and in_site]
    cell = product.cell
    usual = [
        *(pattern for toolkit in TOOLKITS.values() for pattern in toolkit.library_patterns()),
        *(glob.escape(library.file.partition(".so")[0]) + "*" for library in supplied),
    ]
    bundled_names = [name for library in bundled(cell) for name in globs(library, cell.platform)]
    return [
        *(pattern for pattern in usual if not any(fnmatchcase(name, pattern) for name in bundled_names)),
        *not_to_bundle(cell),
    ]


def _with_requirements(product: PackContext, provider: str) -> tuple[str, ...]:
    return with_required([provider], product.cell.providers)


def outside_libraries(product: PackContext, provider: str) -> list[RuntimeLibrary]:
    """What this provider, and those that it requires, need from outside the package, in the order to load."""
    patterns = external_patterns(product)
    return [
        library
        for name in _with_requirements(product, provider)
        for library in product.runtime.get(name, ())
        if any(fnmatchcase(library.file, pattern) for pattern in patterns) or product.cell.platform.system != "linux"
        if not is_bundled(product.cell, library.file)
    ]


def _needs(product: PackContext, provider: str) -> list[str]:
    cell = product.cell
    return [
        *(library.requirement for library in outside_libraries(product, provider) if library.requirement),
        *(
            cell.filled(text)
            for name in _with_requirements(product, provider)
            for text in cell.providers[name].dependencies
        ),
    ]


def extras(product: PackContext) -> dict[str, list[str]]:
    """An extra for each provider that needs anything, on any of the wheel's platforms, with all that it needs."""
    cell = product.cell
    own = {provider: _needs(product, provider) for provider in cell.providers}
    names = dict.fromkeys([*own, *(name for name in cell.marked if name != requirements.REQUIRED)])
    return {name: texts for name in names if (texts := requirements.marked(cell, name, own.get(name, ())))}


def required(product: PackContext) -> list[str]:
    """What the providers need that are neither plugins nor GPU providers: without it, the core would not load."""
    cell = product.cell
    return [text for name in cell.providers if requirements.is_core(cell, name) for text in _needs(product, name)]


def with_core_needs(product: PackContext) -> Project:
    project = product.project
    return replace(
        project, dependencies=tuple(requirements.required(product.cell, project.dependencies, required(product)))
    )
