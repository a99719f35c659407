"""The libraries that no dependency walk finds: those that are opened by name, and those that the manifest bundles."""

import mmap
import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from provisor.manifest.values import origin
from provisor.packages.context import PackContext
from provisor.planning import libraries
from provisor.repair.common import read_for, target_of, writable_copy
from provisor.support.errors import PrerequisiteError

_SEARCH_VARIABLES = {"linux": "LD_LIBRARY_PATH", "macos": "DYLD_LIBRARY_PATH", "windows": "PATH"}


def left_to_bundle(
    product: PackContext, files: Mapping[str, Path], search: Sequence[Path], into: str
) -> dict[str, Path]:
    """What `repair.bundled` lists and `files` lack. Each keeps the name that it is opened by."""
    platform = product.cell.platform
    found: dict[str, Path] = {}
    target = target_of(platform.system, platform.machine)
    for library in libraries.bundled(product.cell):
        if any(libraries.names(library, name, platform) for name in files):
            continue
        for folder in _folders(product, search):
            paths = [path for path in sorted(folder.iterdir()) if libraries.names(library, path.name, platform)]
            binaries = {path: binary for path in paths if (binary := read_for(path, target))}
            found |= {
                posixpath.join(into, posixpath.basename(binary.soname or path.name)): path.resolve()
                for path, binary in binaries.items()
            }
            if binaries:
                break
        else:
            raise PrerequisiteError(
                f'"{library}" is to be bundled on {platform.name}, and nothing links it and no folder has it. '
                "Add it to `native`, or list it for other platforms only.",
                origin(library),
            )
    return found


def _folders(product: PackContext, search: Sequence[Path]) -> Iterator[Path]:
    cell = product.cell
    folders = [*search, *(folder.with_name("bin") for folder in search if cell.platform.system == "windows")]
    folders += map(Path, filter(None, os.environ.get(_SEARCH_VARIABLES[cell.platform.system], "").split(os.pathsep)))
    if cell.platform.system == "linux" and not cell.glibc:
        folders += map(
            Path, ("/usr/local/lib", f"/usr/lib/{cell.platform.machine}-linux-gnu", "/usr/lib64", "/usr/lib")
        )
    return filter(Path.is_dir, dict.fromkeys(folders))


def with_paths_to_opened(
    product: PackContext, files: Mapping[str, Path], scratch: Path, *, in_site: bool
) -> dict[str, Path]:
    """On Linux, a binary that names a library in `opens` gets the folder where a wheel, or this package, has it."""
    cell, changed = product.cell, dict(files)
    opened = [cell.filled(text) for provider in cell.providers.values() for text in provider.opens]
    places = {
        item.file: item.folder for items in product.runtime.values() for item in items if item.folder and in_site
    } | {posixpath.basename(name): posixpath.dirname(name) or "." for name in files if opened}
    folders = {
        file.partition(".so")[0].encode() + b".so": folder
        for file, folder in places.items()
        if any(libraries.names(text, file, cell.platform) for text in opened)
    }
    if not folders or cell.platform.system != "linux":
        return changed
    from provisor.repair import auditwheel_adapter as auditwheel

    for name, path in files.items():
        if not (linkage := auditwheel.read_linkage(path, cell.platform.machine)):
            continue
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            own = posixpath.basename(name).encode()
            wanted = [
                folder for stem, folder in folders.items() if not own.startswith(stem) and content.find(stem) >= 0
            ]
        here = posixpath.dirname(name) or "."
        entries = [f"$ORIGIN/{posixpath.relpath(folder, here)}".removesuffix("/.") for folder in wanted]
        if not set(entries) <= set(linkage.search_path):
            changed[name] = writable_copy(path, scratch / name)
            auditwheel.patch(changed[name], None, {}, list(dict.fromkeys([*linkage.search_path, *entries])))
    return changed
