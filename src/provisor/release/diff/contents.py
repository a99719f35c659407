"""Reads a package for comparing: each member once, keeping its text and all of a binary's symbols."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Lock
from typing import BinaryIO

from provisor.audit.artifact import Artifact
from provisor.audit.members import ReadOptions
from provisor.audit.reading import read_artifacts
from provisor.audit.targets import add_link_graphs
from provisor.formats.archive import FormatError
from provisor.formats.spool import scratch_file
from provisor.formats.zip_reader import ZipReader
from provisor.release.diff.text import MAX_TEXT
from provisor.support.errors import WorkError
from provisor.support.events import Reporter
from provisor.support.files import display

__all__ = ["PackageContents", "read_all_contents", "read_contents", "scratch_file"]


@dataclass(frozen=True)
class PackageContents:
    artifact: Artifact
    texts: BinaryIO
    """The members that may be text, one after another."""
    offsets: dict[str, int]

    def text(self, path: str) -> bytes | None:
        if (link := self.artifact.files[path].link) is not None:
            return link.encode(errors="replace")
        if path not in self.offsets:
            return None
        self.texts.seek(self.offsets[path])
        return self.texts.read(self.artifact.files[path].size)


def read_contents(path: Path, kind: str, texts: BinaryIO) -> PackageContents:
    return read_all_contents([(path, kind)], texts, Reporter())[0]


def read_all_contents(
    packages: Sequence[tuple[Path, str]], texts: BinaryIO, reporter: Reporter
) -> list[PackageContents]:
    """A package is a path and its kind. A text that several members have is written to `texts` once."""
    by_digest: dict[bytes, int] = {}
    lock = Lock()

    def take_text(digest: bytes, text: bytes) -> None:
        with lock:
            if digest not in by_digest:
                by_digest[digest] = texts.tell()
                texts.write(text)

    paths = [path for path, _ in packages]
    wanted = ReadOptions(
        every_symbol=True,
        archive_hash=False,
        unhashed=_unlike_any_other(paths),
        take_text=take_text,
        longest_text=MAX_TEXT,
    )
    contents = []
    artifacts = read_artifacts(paths, wanted, reporter)
    for artifact, (_, kind) in zip(artifacts, packages, strict=True):
        if damage := artifact.first_damage:
            raise WorkError(f"cannot compare {display(artifact.path)}: {damage}. `provisor validate` says more.")
        digests = ((path, member.digests.get("sha256", b"")) for path, member in artifact.files.items())
        offsets = {path: by_digest[digest] for path, digest in digests if digest in by_digest}
        contents.append(PackageContents(add_link_graphs(replace(artifact, kind=kind)), texts, offsets))
    return contents


def _unlike_any_other(paths: Sequence[Path]) -> set[tuple[int, int]]:
    """The sizes and CRCs that only one large member has. Reading checks both, so no hash is needed to tell it apart."""
    if len(paths) < 2 or any(path.name.lower().endswith(".tar.gz") for path in paths):
        return set()
    counts: Counter[tuple[int, int]] = Counter()
    for path in paths:
        try:
            with path.open("rb") as file:
                large = (entry for entry in ZipReader(file).entries if entry.size > MAX_TEXT)
                counts.update((entry.size, entry.locate().crc) for entry in large if entry.locate)
        except (FormatError, OSError):
            return set()  # Reading it says what is wrong.
    return {key for key, count in counts.items() if count == 1}
