"""Merges the NuGet packages of several platforms' cells, which have one id and so one file name."""

import calendar
import filecmp
import re
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote
from xml.dom import minidom

from provisor.formats.archive import FormatError
from provisor.formats.writing import Source
from provisor.formats.zip_reader import ZipReader
from provisor.packages.nuget.nupkg import is_packaging_part, parse_nuspec, part_id, write_nupkg
from provisor.packages.nuget.nuspec import HEADERS, render_msbuild_files
from provisor.project.context import ORIGIN_FILE
from provisor.support.errors import WorkError
from provisor.support.events import Reporter
from provisor.support.files import display, size_text
from provisor.support.ownership import empty_folder, remove_tree
from provisor.support.templates import Templates

_OWN_PLATFORM = re.compile(r"(?:runtimes|build/native/lib|build/native/platforms)/([^/]+)/.+")
_BUILD_FILE = re.compile(r"build(Transitive)?/[^/]+\.(props|targets)")


@dataclass(frozen=True)
class _Package:
    path: Path
    id: str
    version: str
    nuspec: bytes
    files: Mapping[str, Path]
    timestamp: int
    rids: list[str]


def _rids(files: Mapping[str, object]) -> list[str]:
    return sorted({name.split("/")[1] for name in files if name.startswith("runtimes/") and name.count("/") > 1})


def merge_platforms(
    paths: Sequence[Path], folder: Path, templates: Templates, limit: int, reporter: Reporter
) -> list[Path]:
    """Merge packages of one name into `folder`. A result larger than `limit` is divided by operating system."""
    with reporter.step(f"Merge {paths[0].name}"):
        scratch = empty_folder(folder / "unpacked")
        packages = [_unpack(path, scratch / str(index), reporter) for index, path in enumerate(paths)]
        merged = _merge(sorted(packages, key=lambda item: item.rids), folder, templates, limit, reporter)
        remove_tree(scratch)
    return merged


def _unpack(path: Path, scratch: Path, reporter: Reporter) -> _Package:
    scratch.mkdir()
    files = {}
    try:
        # Provisor's own reader inflates several times as fast, and keeps no dates or modes.
        with zipfile.ZipFile(path) as listing, path.open("rb") as file:
            infos = {info.orig_filename: info for info in listing.infolist()}
            members = [entry for entry in ZipReader(file).entries if not entry.is_folder]
            nuspec_entry = next(entry for entry in members if re.fullmatch(r"[^/]*\.nuspec", entry.name))
            members = [entry for entry in members if not is_packaging_part(entry.name)]
            done, total = 0, sum(entry.size for entry in members)
            for index, entry in enumerate(members):
                # Stored under a number, since a member's name is not safe to use as a path.
                copy = files[unquote(entry.name)] = scratch / str(index)
                with copy.open("wb") as target:
                    for chunk in entry.chunks():
                        done += target.write(chunk)
                        reporter.progress(done, total, f"bytes of {display(path)}")
                copy.chmod(0o755 if infos[entry.name].external_attr >> 16 & 0o100 else 0o644)
            text = b"".join(nuspec_entry.chunks())
            nuspec = parse_nuspec(text)
            if not re.fullmatch(r"\w[\w.+-]*", nuspec.id + nuspec.version):
                raise FormatError("has no id or no version")
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError, FormatError, StopIteration):
        raise WorkError(f"{display(path)} is corrupt. `provisor validate` has the details; build it again.") from None
    if ".signature.p7s" in files:
        raise WorkError(f"{display(path)} is signed, and merging would break that. Merge first, and sign the result.")
    year, month, *rest = infos[nuspec_entry.name].date_time
    timestamp = calendar.timegm((year, min(max(month, 1), 12), *rest))  # Some writers leave the date at zero.
    return _Package(path, nuspec.id, nuspec.version, text, files, timestamp, _rids(files))


def _merge(
    packages: Sequence[_Package], folder: Path, templates: Templates, limit: int, reporter: Reporter
) -> list[Path]:
    first = packages[0]
    if not any(package.rids for package in packages):
        return [first.path]  # A managed package, which every platform builds. Any copy is accepted.
    if not first.rids:
        raise WorkError(
            f"{display(first.path)} has no native libraries, and {display(packages[-1].path)} has. "
            "Merge the cells' own packages, and not what an earlier merge made of them."
        )

    def write(identifier: str, parts: Sequence[_Package]) -> Path:
        files = _combine_files(parts)
        rids = _rids(files)
        members: dict[str, Source] = {**files, **render_msbuild_files(templates, identifier, rids, files)}
        if "README.md" in parts[0].files:
            listed = ", ".join(f"`{rid}`" for rid in rids).encode()
            own = ", ".join(f"`{rid}`" for rid in parts[0].rids).encode()
            members["README.md"] = parts[0].files["README.md"].read_bytes().replace(own, listed, 1)
        members[f"{identifier}.nuspec"] = _edit_nuspec(parts[0], identifier, [])
        return write_nupkg(folder, identifier, first.version, members, first.timestamp, reporter=reporter)

    systems: dict[str, list[_Package]] = {}
    for package in packages:
        systems.setdefault(part_id(first.id, package.rids[0]), []).append(package)
    whole = write(first.id, packages)
    if whole.stat().st_size <= limit or len(systems) < 2:
        return [whole]
    reporter.note(f"{first.id} is larger than {size_text(limit)}, so it depends on {', '.join(systems)}")
    parts = [write(identifier, own) for identifier, own in systems.items()]
    with zipfile.ZipFile(whole) as archive:
        readme = {name: archive.read(name) for name in archive.namelist() if name == "README.md"}
    documents = {name: path for name, path in first.files.items() if not name.startswith(("runtimes/", "build"))}
    members: dict[str, Source] = {
        **documents,
        **readme,
        f"{first.id}.nuspec": _edit_nuspec(first, first.id, list(systems)),
    }
    return [write_nupkg(folder, first.id, first.version, members, first.timestamp), *parts]


def _combine_files(packages: Sequence[_Package]) -> dict[str, Path]:
    """Combine the packages' files. A header or origin that differs is kept per platform; else the first wins."""

    def is_same_text(one: Path, other: Path) -> bool:
        # git changes the line endings in a Windows checkout.
        return one.read_bytes().replace(b"\r\n", b"\n") == other.read_bytes().replace(b"\r\n", b"\n")

    files: dict[str, Path] = {}
    owners: dict[str, _Package] = {}
    differing = set()
    for package in packages:
        for name, path in package.files.items():
            if _BUILD_FILE.fullmatch(name) or files.setdefault(name, path) == path:
                owners[name] = package
            elif (match := _OWN_PLATFORM.fullmatch(name)) and not filecmp.cmp(files[name], path, shallow=False):
                raise WorkError(
                    f"{display(owners[name].path)} and {display(package.path)} both have {match[1]}, and their "
                    f"{name} differ. Remove the one that an earlier build left."
                )
            elif (name.startswith(HEADERS) or name == ORIGIN_FILE) and not is_same_text(files[name], path):
                differing.add(name)
    for name in differing:
        del files[name]
        top = "origins" if name == ORIGIN_FILE else "build/native/platforms"
        for package in (package for package in packages if name in package.files):
            for rid in package.rids:
                files[f"{top}/{rid}/{name.removeprefix(HEADERS)}"] = package.files[name]
    return files


def _edit_nuspec(package: _Package, identifier: str, parts: Sequence[str]) -> bytes:
    """Return the nuspec with another id, or with dependencies on exactly its own version of `parts`."""
    if identifier == package.id and not parts:
        return package.nuspec
    document = minidom.parseString(package.nuspec)
    metadata = document.getElementsByTagName("metadata")[0]
    metadata.getElementsByTagName("id")[0].childNodes[:] = [document.createTextNode(identifier)]
    if parts:
        if not metadata.getElementsByTagName("dependencies"):
            metadata.appendChild(document.createElement("dependencies")).appendChild(document.createElement("group"))
        for group in metadata.getElementsByTagName("group") or metadata.getElementsByTagName("dependencies"):
            for part in parts:
                dependency = group.appendChild(document.createElement("dependency"))
                dependency.setAttribute("id", part)
                dependency.setAttribute("version", f"[{package.version}]")
    return document.toxml("utf-8")
