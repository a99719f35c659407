"""Packs the plain archives: the install prefix for C and C++ users, and the debug symbols."""

import posixpath
from collections.abc import Mapping
from pathlib import Path

from provisor.formats.writing import Source, write_tar, write_zip
from provisor.packages.binaries import sign_binaries, warn_about_local_paths
from provisor.packages.context import PackContext, PackJob
from provisor.packages.interface import Packer
from provisor.planning.artifacts import PlannedArtifact
from provisor.planning.stage import SYMBOLS, Stage, select_components
from provisor.project.contents import collect_licenses, drop_matching
from provisor.project.screening import screen_files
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
            # Each Python's stage has the core's symbols, and those of its own extension.
            roots = [stage.root / SYMBOLS for stage in job.stages]
            files = {path.relative_to(root).as_posix(): path for root in roots for path in walk_files(root)}
            if not files:
                raise WorkError(
                    "CMake installed no shared library, module or executable to keep symbols of. Turn `symbols` off."
                )
            top = f"{context.cell.sdk_stem(context.version)}-symbols"
            return [_write_archive(context, files, job.folder, top, sign=False)]


def _pack_sdk(context: PackContext, stage: Stage, folder: Path) -> Path:
    cell = context.cell
    settings = PACKAGE_KINDS["sdk"].settings(cell.settings)
    installed = stage.files(select_components(settings.components, cell.providers), stage.prefix)
    files = drop_matching([*_PYTHON_FILES, *settings.exclude], installed)
    files = screen_files(files, "sdk", settings, context.reporter)
    if not files:
        raise WorkError("CMake installed nothing for the SDK archive. Add install() rules for libraries and headers.")
    if not any(name.lower().endswith("config.cmake") for name in files):
        context.reporter.warn(
            "the SDK archive has no <Name>Config.cmake, so find_package will not find it. "
            "Install one, for instance with provisor_install_package()."
        )
    if cell.glibc:
        warn_about_local_paths(context, files)
    files = collect_licenses(context.folder, context.project) | files
    return _write_archive(context, files, folder, cell.sdk_stem(context.version), sign=True)


def _write_archive(context: PackContext, files: Mapping[str, Path], folder: Path, top: str, *, sign: bool) -> Path:
    """Write the files under `top`: as a zip on Windows, and elsewhere as a tar that keeps symbolic links."""
    is_zip = context.cell.platform.system == "windows"
    members = {f"{top}/{name}": path for name, path in files.items()}
    real = {path.resolve(): name for name, path in members.items() if not path.is_symlink()}
    links = {
        name: posixpath.relpath(real[path.resolve()], posixpath.dirname(name))
        for name, path in members.items()
        if not is_zip and path.is_symlink() and path.resolve() in real
    }
    members = {name: path for name, path in members.items() if name not in links}
    members = sign_binaries(context, members, folder) if sign else members
    contents: dict[str, Source] = {**members, **{f"{top}/{name}": text for name, text in context.origin_files.items()}}
    if is_zip:
        write_zip(archive := folder / f"{top}.zip", contents, context.timestamp, reporter=context.reporter)
    else:
        write_tar(archive := folder / f"{top}.tar.gz", contents, links, context.timestamp, reporter=context.reporter)
    return archive
