"""Repairs a package's binaries in their platform's way, and says what platform they are then good for."""

import mmap
import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from provisor.packages.context import PackContext
from provisor.packages.dlopen import left_to_bundle, with_paths_to_opened
from provisor.packages.runtime import external_patterns
from provisor.packages.signing import sign_binaries
from provisor.planning.stage import Stage
from provisor.platforms.table import is_shared_library
from provisor.platforms.targets import BINARY_FORMATS
from provisor.repair.common import Repaired, RepairRequest
from provisor.support.errors import WorkError
from provisor.support.files import cache_dir, empty_folder
from provisor.support.process import Runner

_ALIASES = {"2.17": "manylinux2014"}
_MAGICS = (b"\x7fELF", b"MZ\x90\x00", b"!<ar")


def repair_binaries(
    product: PackContext,
    stage: Stage,
    files: Mapping[str, Path],
    bundle_into: str,
    scratch: Path,
    *,
    in_site: bool,
    untouched: Sequence[Path] = (),
    core_wheel_files: Mapping[str, Path] | None = None,
) -> tuple[dict[str, Path], tuple[str, ...]]:
    """The files, repaired and signed, and their wheel platform tags.

    `in_site` says that other wheels will be beside them, and `core_wheel_files` has the files of those from this release.
    """
    cell = product.cell
    plain_tag = cell.platform.wheel_tag(cell.macos_target)
    staged = {path.parent for paths in stage.by_component.values() for path in paths if is_shared_library(path.name)}
    search = [*sorted(staged), *stage.link_dirs]

    def repair(files: Mapping[str, Path]) -> Repaired:
        empty_folder(scratch)
        request = RepairRequest(
            files=files,
            machine=cell.platform.machine,
            bundle_into=bundle_into,
            # On Linux the copies are named by content, and serve every Python.
            scratch=scratch.with_name("patched") if cell.platform.system == "linux" else scratch,
            runner=Runner(product.reporter),
            external=external_patterns(product, in_site=in_site),
            search=search,
            in_site=in_site,
            core_wheel_files=core_wheel_files or {},
            dependency_libraries=[
                library for libraries in product.runtime.values() for library in libraries if in_site
            ],
            untouched=untouched,
            templates=product.templates,
        )
        result: Repaired = import_module(f"provisor.repair.{BINARY_FORMATS[cell.platform.system]}").repair(request)
        return result

    repaired = repair(files)
    if not core_wheel_files and (more := left_to_bundle(product, repaired.files, search, bundle_into)):
        repaired = repair({**files, **more})
        repaired = replace(repaired, bundled=(*repaired.bundled, *map(posixpath.basename, more)))
    repaired = replace(repaired, files=with_paths_to_opened(product, repaired.files, scratch, in_site=in_site))
    if repaired.bundled:
        product.reporter.note(f"Bundled {', '.join(repaired.bundled)}")
    tags = repaired.tags or (plain_tag,)
    if cell.glibc:
        warn_of_paths(product, repaired.files)
        tags = _promised(cell.glibc, cell.platform.machine, repaired.tags)
    elif cell.platform.system == "macos":
        tags = (max(plain_tag, *tags, key=lambda tag: [int(part) for part in tag.split("_")[1:3]]),)
    elif cell.platform.system == "linux" and in_site and repaired.tags == (plain_tag,):
        product.reporter.warn(
            f"no manylinux policy fits these binaries, so the wheel is tagged {plain_tag}, which PyPI refuses. "
            "Build with --portable, and with no -march flag."
        )
    return sign_binaries(product, repaired.files, scratch.parent), tags


def _promised(glibc: str, machine: str, fitting: Sequence[str]) -> tuple[str, ...]:
    """The tag is the manifest's even where an older would fit, so that a release's file names are known beforehand."""
    floors = [tuple(map(int, tag.split("_")[1:3])) for tag in fitting if tag.startswith("manylinux_")]
    if fitting and not (floors and floors[0] <= tuple(map(int, glibc.split(".")))):
        raise WorkError(
            f"the binaries fit {fitting[-1]} at best, and toolchain.glibc promises {glibc}. The project uses a "
            "-march flag, links libstdc++ by name, or links a library that was built for a newer system. Remove that."
        )
    tag = f"manylinux_{glibc.replace('.', '_')}_{machine}"
    return (f"{_ALIASES[glibc]}_{machine}", tag) if glibc in _ALIASES else (tag,)


def warn_of_paths(product: PackContext, files: Mapping[str, Path]) -> None:
    """The compiler leaves none. One that is here was put there by the project, as a define or a generated file."""
    # Each costs a pass over every library, so one that lies in another is left to that one.
    own = dict.fromkeys([product.folder, *product.outputs, cache_dir()])
    folders = [os.fsencode(folder) + b"/" for folder in own if own.keys().isdisjoint(folder.parents)]
    for name, path in files.items():
        with path.open("rb") as file:
            if file.read(4) not in _MAGICS:
                continue
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                for at in (at for folder in folders for at in _starts(content, folder)):
                    text = content[at : at + 200].partition(b"\0")[0].decode(errors="replace")
                    product.reporter.warn(
                        f"{name} holds this machine's path {text!r}, so another checkout gives other bytes. "
                        "Find the define or the generated source that has it."
                    )
                    break


def _starts(content: mmap.mmap, folder: bytes) -> Iterator[int]:
    """A project in /src is not named by third_party/src/file.c."""
    at = content.find(folder)
    while at >= 0:
        if not re.fullmatch(rb"[\w.]", content[at - 1 : at]) or content[at - 2 : at] in (b"-I", b"-L"):
            yield at
        at = content.find(folder, at + 1)
