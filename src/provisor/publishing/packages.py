"""The packages of a checked release, in the order in which they are safe to publish."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from provisor.audit.reading import kind_of
from provisor.formats.archive import CHUNK, FormatError
from provisor.formats.tar_reader import tar_entries
from provisor.formats.zip_reader import ZipReader
from provisor.packages.nuget.nupkg import normal_version, parse_nuspec
from provisor.release.index import CHECK_AGAIN, INDEX_FILE, Index, IndexedFile
from provisor.support.errors import WorkError
from provisor.support.files import display, replacing, sha256_of

_METADATA = {"wheel": r"[^/]+\.dist-info/METADATA", "sdist": r"[^/]+/PKG-INFO", "nuget": r"[^/]+\.nuspec"}


@dataclass(frozen=True, kw_only=True)
class PublishFile:
    path: Path
    kind: str
    """wheel, sdist or nuget."""
    name: str
    """As its registry compares names."""
    version: str
    size: int
    sha256: str
    cuda: int | None
    metadata: bytes
    """Its METADATA, PKG-INFO or .nuspec."""
    needs: frozenset[str]
    offers: frozenset[str] = frozenset()
    """What only its extras need."""

    @property
    def file(self) -> str:
        return self.path.name

    def chunks(self) -> Iterator[bytes]:
        """The file's bytes. It raises in place of the last if they are no longer those that were checked."""
        digest, left = hashlib.sha256(), self.size
        with self.path.open("rb") as file:
            while left:
                chunk = file.read(min(CHUNK, left))
                digest.update(chunk)
                left -= len(chunk)
                if not chunk or (not left and digest.hexdigest() != self.sha256):
                    raise WorkError(f"{display(self.path)} changed while it was being published. {CHECK_AGAIN}")
                yield chunk

    def copy_to(self, target: Path) -> None:
        """The caller holds the folder's lock, so a partial copy there is one that a killed run left."""
        for stale in target.parent.glob(".*.partial"):
            stale.unlink(missing_ok=True)
        with replacing(target) as partial, partial.open("wb") as file:
            file.writelines(self.chunks())


def checked_packages(folder: Path, index: Index) -> list[PublishFile]:
    """Refuses a folder that is not, byte for byte, one that passed."""
    if not index.ok:
        raise WorkError(
            f"the release in {display(folder)} did not pass its checks, so nothing is published. "
            "Correct what `provisor release` reports, and run it again."
        )
    listed = {item.file for item in index.artifacts}
    faults = [
        f"{path.name} is not listed"
        for path in sorted(folder.iterdir())
        if kind_of(path) and path.is_file() and path.name not in listed and not path.name.startswith(".")
    ]
    for item in index.artifacts:
        path = folder / item.file
        if not path.is_file():
            faults.append(f"{item.file} is missing")
        elif path.stat().st_size != item.size or sha256_of(path) != item.sha256:
            faults.append(f"{item.file} has changed")
    if faults:
        lines = "".join(f"\n  {ascii(fault)[1:-1]}" for fault in faults)
        raise WorkError(
            f"{display(folder)} differs from its {INDEX_FILE}, so nothing is published:{lines}\n{CHECK_AGAIN}"
        )
    return in_order([_read(folder / item.file, item) for item in index.artifacts if item.kind in _METADATA])


def _read(path: Path, item: IndexedFile) -> PublishFile:
    try:
        with path.open("rb") as file:
            entries = tar_entries(file) if item.kind == "sdist" else ZipReader(file).entries
            found = (b"".join(entry.chunks()) for entry in entries if re.fullmatch(_METADATA[item.kind], entry.name))
            metadata = next(found, b"")
        name, version, needs, offers = _nuget_facts(metadata) if item.kind == "nuget" else _python_facts(metadata)
        # Both become parts of paths, URLs and headers.
        if not (re.fullmatch(r"\w[\w.-]*", name) and version and re.fullmatch(r"\w[\w.+!-]*", path.name, re.ASCII)):
            raise FormatError("has no name and version that a registry takes")
    except (FormatError, InvalidRequirement) as error:
        raise WorkError(f"cannot publish {display(path)}: {error}. {CHECK_AGAIN}") from None
    return PublishFile(
        path=path,
        kind=item.kind,
        name=name,
        version=version,
        size=item.size,
        sha256=item.sha256,
        cuda=item.cuda,
        metadata=metadata,
        needs=frozenset(needs),
        offers=frozenset(offers),
    )


def _nuget_facts(metadata: bytes) -> tuple[str, str, set[str], set[str]]:
    nuspec = parse_nuspec(metadata)
    needs = {item.id.lower() for group in nuspec.groups.values() for item in group}
    return nuspec.id.lower(), normal_version(nuspec.version) or "", needs, set()


def _python_facts(metadata: bytes) -> tuple[str, str, set[str], set[str]]:
    fields, _ = parse_email(metadata)
    needs: set[str] = set()
    offers: set[str] = set()
    for item in map(Requirement, fields.get("requires_dist", ())):
        (offers if re.search(r"\bextra\b", str(item.marker)) else needs).add(canonicalize_name(item.name))
    return canonicalize_name(fields.get("name", "")), fields.get("version", ""), needs, offers


def in_order(packages: Sequence[PublishFile]) -> list[PublishFile]:
    """Dependencies first. In a circle an extra gives way: a core offers its plugin, and the plugin needs the core.

    A project's sdist follows its wheels, or pip would compile it in the meantime.
    """
    waiting: dict[tuple[bool, str], list[PublishFile]] = {}
    for package in sorted(packages, key=lambda item: (item.kind == "nuget", item.name, item.kind, item.file)):
        waiting.setdefault((package.kind == "nuget", package.name), []).append(package)

    def blockers(key: tuple[bool, str]) -> tuple[bool, bool, bool]:
        others = {name for is_nuget, name in waiting if is_nuget == key[0] and name != key[1]}
        files = waiting[key]
        return key[0], any(item.needs & others for item in files), any(item.offers & others for item in files)

    ordered: list[PublishFile] = []
    while waiting:
        ordered += sorted(waiting.pop(min(waiting, key=blockers)), key=lambda item: item.kind == "sdist")
    return ordered
