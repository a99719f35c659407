"""The project's own files that the packers read, so that a caller can tell when to pack again."""

from pathlib import Path

from provisor.manifest.project import Document
from provisor.pack.additions import added_files
from provisor.pack.contents import license_files, python_packages, source_files
from provisor.pack.product import Product


def project_inputs(product: Product, kinds: list[str]) -> list[Path]:
    """Some may not exist. A packer that comes to read another of the project's files must add it here."""
    folder, project, settings = product.folder, product.project, product.cell.settings
    documents = [project.readme, project.license, "README.md", "README.rst"]
    documents += [alias.readme for alias in product.cell.aliases]
    names = [item.file if isinstance(item, Document) else item for item in documents]
    # Litter is left in, since telling it apart costs an import and it can only cause a needless packing.
    files = [*(folder / name for name in names if name), *license_files(folder, project, litter=()).values()]
    if "wheel" in kinds:
        files += python_packages(folder, settings.wheel.packages, project.name, litter=()).values()
        files += added_files(folder, settings.wheel.files).values()
    for path in settings.nuget.headers if "nuget" in kinds else ():
        files += source_files(folder / path, path, litter=()).values()
    return files
