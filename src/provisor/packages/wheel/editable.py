"""Turns a wheel into an editable one, whose Python code is read from the project's folder at each import."""

import posixpath
import zipfile
from pathlib import Path

from provisor.formats.wheel import escaped, parse_name, write_wheel
from provisor.formats.writing import Source
from provisor.packages.context import PackContext
from provisor.project.contents import python_packages
from provisor.repair.dll_folders import has_dll_folders


def make_editable(product: PackContext, wheel: Path, scratch: Path, into: Path) -> Path:
    """The native files, the data and the generated modules stay in the wheel, so uninstalling removes them all."""
    name = parse_name(wheel.name)
    unpacked = _unpacked(wheel, scratch)
    del unpacked[f"{name.stem}.dist-info/RECORD"]
    sources = python_packages(product.folder, product.cell.settings.wheel.packages, product.project.name)
    # A module that CMake installed in place of the project's own stays as it is.
    live = {
        member: source
        for member, source in sources.items()
        if member.endswith(".py")
        and member in unpacked
        and ((packed := unpacked[member].read_bytes()) == source.read_bytes() or has_dll_folders(packed))
    }
    if not live:
        product.reporter.warn("no edit will show, since no Python package is among the sources. Set wheel.packages.")
    roots = {
        member.partition("/")[0].removesuffix(".py"): source.parents[member.count("/")]
        for member, source in sorted(live.items())
    }
    finder = f"_editable_{escaped(name.name)}"
    dlls = sorted({posixpath.dirname(member) for member in unpacked if member.lower().endswith(".dll")})
    # The folders are for editors and type checkers. The project's own would make `tests` and the like importable.
    folders = [
        text for root in dict.fromkeys(roots.values()) if root != product.folder and _fits_pth(text := str(root))
    ]
    members: dict[str, Source] = {member: path for member, path in unpacked.items() if member not in live}
    members[f"{finder}.py"] = product.templates.render(
        "editable.py", roots={top: str(root) for top, root in roots.items()}, dll_folders=dlls
    )
    members[f"{finder}.pth"] = "".join(f"{line}\n" for line in (f"import {finder}", *folders)).encode()
    return write_wheel(into, name, members, product.timestamp)


def _fits_pth(path: str) -> bool:
    """A .pth file has a path on each line, and is read in the locale's encoding."""
    return path.isascii() and path.isprintable()


def _unpacked(wheel: Path, folder: Path) -> dict[str, Path]:
    files = {}
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            files[member.filename] = Path(archive.extract(member, folder))
            files[member.filename].chmod(member.external_attr >> 16 & 0o777)
    return files
