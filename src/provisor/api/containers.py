"""`--builder cibuildwheel`."""

from pathlib import Path

from provisor.api.options import BuildOptions
from provisor.pack.product import Product
from provisor.support.errors import UsageError
from provisor.support.process import Runner


def build_with_cibuildwheel(
    product: Product, manifest_file: Path, config: str, options: BuildOptions, work: Path, runner: Runner
) -> list[Path]:
    """Builds the cell's wheels, and returns them. They are left in `work / "pack"`."""
    raise UsageError("this release has only the native builder. Leave out --builder.")
