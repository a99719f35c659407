"""Packs the plain archives: the install prefix for C and C++ users, and the debug symbols."""

import posixpath
from collections.abc import Iterable, Mapping
from pathlib import Path

from provisor.formats.writing import write_tar, write_zip
from provisor.packages.binaries import sign_binaries, warn_of_paths
from provisor.packages.context import PackContext, PackJob
from provisor.packages.interface import Packer
from provisor.planning.artifacts import PlannedArtifact
from provisor.planning.stage import SYMBOLS, Stage, components_of
from provisor.project.contents import license_files, without
from provisor.registry import PACKAGE_KINDS
from provisor.support.errors import WorkError
from provisor.support.files import walk_files

_PYTHON_FILES = ("*.cpython-*.so", "*.abi3.so", "*.pyd", "*.pyi", "__pycache__/")


class SdkPacker(Packer):
    def pack(self, planned: PlannedArtifact, context: PackContext, job: PackJob) -> list[Path]:
        with context.reporter.step("Pack the SDK archive"):
            return [_pack_sdk(context, job.stages[0], job.folder)]


class SymbolsPacker(Packer):
    def pack(self, planned: PlannedArtifact, context: PackContext, job: PackJob) -> list[Path]:
        with context.reporter.step("Pack the debug symbols"):
            return [_pack_symbols(context, job.stages, job.folder)]


def _pack_sdk(product: PackContext, stage: Stage, folder: Path) -> Path:
    cell = product.cell
    settings = PACKAGE_KINDS["sdk"].settings(cell.settings)
    installed = stage.files(components_of(settings.components, cell.providers), stage.prefix)
    files = without([*_PYTHON_FILES, *settings.exclude], installed)
    if not files:
        raise WorkError("CMake installed nothing for the SDK archive. Add install() rules for libraries and headers.")
    if not any(name.lower().endswith("config.cmake") for name in files):
        product.reporter.warn(
            "the SDK archive has no <Name>Config.cmake, so find_package will not find it. "
            "Install one, for instance with provisor_install_package()."
        )
    if cell.glibc:
        warn_of_paths(product, files)
    top = cell.sdk_stem(product.context.version)
    files = license_files(product.folder, product.project) | files
    return _write(product, {f"{top}/{name}": path for name, path in files.items()}, folder, top)


def _pack_symbols(product: PackContext, stages: Iterable[Stage], folder: Path) -> Path:
    """Each Python's stage has the core's symbols, and those of its own extension."""
    top = f"{product.cell.sdk_stem(product.context.version)}-symbols"
    roots = [stage.root / SYMBOLS for stage in stages]
    members = {f"{top}/{path.relative_to(root).as_posix()}": path for root in roots for path in walk_files(root)}
    if not members:
        raise WorkError("CMake installed no shared library, module or program to keep symbols of. Turn `symbols` off.")
    return _write(product, members, folder, top, is_signed=False)


def _write(
    product: PackContext, members: Mapping[str, Path], folder: Path, top: str, *, is_signed: bool = True
) -> Path:
    def finished(files: Mapping[str, Path]) -> Mapping[str, Path]:
        return sign_binaries(product, files, folder) if is_signed else files

    if product.cell.platform.system == "windows":
        write_zip(folder / f"{top}.zip", finished(members), product.timestamp, reporter=product.reporter)
        return folder / f"{top}.zip"

    real = {path.resolve(): name for name, path in members.items() if not path.is_symlink()}
    links = {
        name: posixpath.relpath(real[path.resolve()], posixpath.dirname(name))
        for name, path in members.items()
        if path.is_symlink() and path.resolve() in real
    }
    write_tar(
        folder / f"{top}.tar.gz",
        finished({n: p for n, p in members.items() if n not in links}),
        links,
        product.timestamp,
        reporter=product.reporter,
    )
    return folder / f"{top}.tar.gz"
