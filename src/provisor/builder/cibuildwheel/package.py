"""What cibuildwheel is given to build: the values of its backend and, for a container, a copy of the sources."""

import os
import shutil
import sys
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path, PurePosixPath
from typing import TypedDict

from packaging.requirements import Requirement

from provisor.builder.cibuildwheel.settings import build_flags
from provisor.builder.options import BuildOptions
from provisor.formats.writing import Source
from provisor.manifest.loader import LOCK_FILE, load_manifest
from provisor.packages.context import PackContext
from provisor.packages.metadata import core_metadata
from provisor.packages.sdist.packer import check_paths_are_inside
from provisor.project.contents import DEFAULT_EXCLUDES, without
from provisor.project.context import ORIGIN_FILE, Origin
from provisor.project.sources import project_files, untracked_files
from provisor.support.files import data_dir, walk_files

PACKAGE = ".provisor"
_DATA = ("cmake", "packaging", "ci")
# cibuildwheel's own places in a container, and one of Provisor's.
_PROJECT, _OUTPUT, _HOST, _SCRATCH = map(PurePosixPath, ("/project", "/output", "/host", "/tmp/provisor"))


class BackendValues(TypedDict):
    """The values of the backend's template."""

    arguments: list[str]
    environment: dict[str, str]
    python: str | None
    base_pythons: list[str]
    requirements: list[str]
    tools: str | None
    output: str


def values_in_container(product: PackContext, manifest_file: Path, config: str, options: BuildOptions) -> BackendValues:
    def on_host(path: Path) -> str:
        return str(_HOST.joinpath(*path.parts[1:]))

    minors = dict.fromkeys([sys.version_info.minor, *range(11, sys.version_info.minor + 6)])
    parsed = map(Requirement, metadata.requires("provisor") or ())
    return BackendValues(
        arguments=[
            str(_PROJECT),
            f"--manifest={_PROJECT / _manifest_inside(product.folder, manifest_file)}",
            f"--build-dir={_SCRATCH / 'build'}",
            *build_flags(product.cell, config, options, on_host),
        ],
        environment=_dated(product),
        python=None,
        base_pythons=[f"/opt/python/cp3{minor}-cp3{minor}/bin/python" for minor in minors],
        requirements=[str(item) for item in parsed if "extra" not in str(item.marker)],
        tools=str(_SCRATCH / "tools"),
        output=str(_OUTPUT),
    )


def values_on_host(
    product: PackContext, manifest_file: Path, config: str, options: BuildOptions, own: Path, wheels: Path
) -> BackendValues:
    """On Windows and macOS, cibuildwheel's Pythons are on this machine, with the project and this Provisor."""
    places = [str(product.folder), f"--manifest={manifest_file}", f"--build-dir={own / 'build'}"]
    return BackendValues(
        arguments=[*places, *build_flags(product.cell, config, options, str)],
        environment=_dated(product) | {name: os.environ[name] for name in ("PYTHONPATH",) if name in os.environ},
        python=sys.executable,
        base_pythons=[],
        requirements=[],
        tools=None,
        output=str(wheels),
    )


def _dated(product: PackContext) -> dict[str, str]:
    return {} if product.context.timestamp is None else {"SOURCE_DATE_EPOCH": str(product.context.timestamp)}


def _manifest_inside(folder: Path, manifest_file: Path) -> str:
    if manifest_file.is_relative_to(folder):
        return manifest_file.relative_to(folder).as_posix()
    return f"{PACKAGE}/manifest/{manifest_file.name}"


def container_files(product: PackContext, manifest_file: Path, *, nightly: bool) -> dict[str, Source]:
    """The sources, with what git knew of them, and this very Provisor."""
    folder, context, manifest = product.folder, product.context, load_manifest(product.folder, manifest_file)
    check_paths_are_inside(folder, manifest)
    backend = product.cell.settings.wheel.backend
    files: dict[str, Source] = {
        **project_files(folder, (*manifest.sdist.include, *(backend.include if backend else ())), product.outputs),
        **untracked_files(folder, product.outputs),
        ORIGIN_FILE: Origin(context.commit, context.timestamp, nightly).to_bytes(),
    }
    if context.has_version:
        files["PKG-INFO"] = core_metadata(product.project, folder, product.project.name, context.version, {})
    inside = PurePosixPath(_manifest_inside(folder, manifest_file))
    files[str(inside)] = manifest_file
    if manifest_file.with_name(LOCK_FILE).is_file():
        files[str(inside.with_name(LOCK_FILE))] = manifest_file.with_name(LOCK_FILE)
    trees = {"provisor": Path(__file__).resolve().parents[2]} | {
        f"provisor/data/{name}": data_dir(name) for name in _DATA
    }
    for name, root in trees.items():
        tool = {f"{PACKAGE}/tool/{name}/{path.relative_to(root).as_posix()}": path for path in walk_files(root)}
        files |= without(DEFAULT_EXCLUDES, tool)
    return files


def copy_files(files: Mapping[str, Source], into: Path) -> None:
    for name, source in files.items():
        (into / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(source, bytes):
            (into / name).write_bytes(source)
        else:
            shutil.copy2(source, into / name)
