"""What a package needs at run time and does not carry: its extras, and what repair must leave outside."""

import glob
from dataclasses import replace
from fnmatch import fnmatchcase

from provisor.manifest.loader import with_required
from provisor.manifest.project import Project
from provisor.pack.product import Product
from provisor.policy.cuda import RuntimeLibrary, soname_patterns


def external_patterns(product: Product, *, in_site: bool = True) -> list[str]:
    """Globs for the libraries that are never bundled: NVIDIA's, the manifest's and, in a wheel, other wheels'."""
    supplied = [
        library for libraries in product.runtime.values() for library in libraries if library.requirement and in_site
    ]
    return [
        *soname_patterns(),
        *(glob.escape(library.file.partition(".so")[0]) + "*" for library in supplied),
        *(pattern for provider in product.cell.providers.values() for pattern in provider.external),
    ]


def _with_requirements(product: Product, provider: str) -> tuple[str, ...]:
    return with_required([provider], product.cell.providers)


def outside_libraries(product: Product, provider: str) -> list[RuntimeLibrary]:
    """What this provider, and those that it requires, need from outside the package, in the order to load."""
    patterns = external_patterns(product)
    return [
        library
        for name in _with_requirements(product, provider)
        for library in product.runtime.get(name, ())
        if any(fnmatchcase(library.file, pattern) for pattern in patterns) or product.cell.platform.system != "linux"
    ]


def extras(product: Product) -> dict[str, list[str]]:
    """An extra for each provider that needs anything, with all that it needs."""
    cell = product.cell
    requirements = {
        provider: [
            *(library.requirement for library in outside_libraries(product, provider) if library.requirement),
            *(
                cell.filled(text)
                for name in _with_requirements(product, provider)
                for text in cell.providers[name].dependencies
            ),
        ]
        for provider in cell.providers
    }
    return {provider: list(dict.fromkeys(texts)) for provider, texts in requirements.items() if texts}


def required(product: Product) -> list[str]:
    """What the providers need that are neither plugins nor CUDA's: without it, the core would not load."""
    providers = product.cell.providers
    return [
        text
        for name, texts in extras(product).items()
        if not providers[name].libraries and not uses_toolkit(product, name)
        for text in texts
    ]


def with_core_needs(product: Product) -> Project:
    project = product.project
    return replace(project, dependencies=tuple(dict.fromkeys([*project.dependencies, *required(product)])))


def uses_toolkit(product: Product, provider: str) -> bool:
    return any(product.cell.providers[name].toolkit for name in _with_requirements(product, provider))
