"""Packs the install prefix as an archive for C and C++ users: headers, libraries and CMake package files."""

import posixpath
from pathlib import Path

from provisor.formats.writing import write_tar, write_zip
from provisor.pack.contents import license_files, without
from provisor.pack.portable import warn_of_paths
from provisor.pack.product import Product
from provisor.planning.stage import Stage, components_of
from provisor.support.errors import WorkError

_PYTHON_FILES = ("*.cpython-*.so", "*.abi3.so", "*.pyd", "*.pyi", "__pycache__/")


def pack_sdk(product: Product, stage: Stage, folder: Path) -> Path:
    cell = product.cell
    settings = cell.settings.sdk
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
    top = f"{cell.sdk_name}-{product.context.version}-{cell.platform.name}"
    members = {f"{top}/{name}": path for name, path in (license_files(product.folder, product.project) | files).items()}
    if cell.platform.system == "windows":
        write_zip(folder / f"{top}.zip", members, product.timestamp)
        return folder / f"{top}.zip"

    real = {path.resolve(): name for name, path in members.items() if not path.is_symlink()}
    links = {
        name: posixpath.relpath(real[path.resolve()], posixpath.dirname(name))
        for name, path in members.items()
        if path.is_symlink() and path.resolve() in real
    }
    write_tar(
        folder / f"{top}.tar.gz",
        {n: p for n, p in members.items() if n not in links},
        links,
        product.timestamp,
    )
    return folder / f"{top}.tar.gz"
