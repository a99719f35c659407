"""Reads a package for comparing: each member once, keeping its text and all of a binary's symbols."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO
from urllib.parse import unquote

from provisor.audit.artifact import Artifact, Member
from provisor.audit.views import images_of, views_of
from provisor.formats.archive import Entry, FormatError
from provisor.formats.binaries import is_binary, read_binary
from provisor.formats.tar_reader import tar_entries
from provisor.formats.zip_reader import ZipReader
from provisor.release.diff.text import MAX_TEXT
from provisor.support.errors import WorkError
from provisor.support.files import cache_dir, display

_SPOOLED_IN_MEMORY = 16 * 1024 * 1024
_EVERY_SYMBOL = ("",)


@dataclass(frozen=True)
class Contents:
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


@contextmanager
def scratch_file() -> Iterator[BinaryIO]:
    """In the cache where that can be written, since /tmp is often in memory."""
    with ExitStack() as stack:
        try:
            cache_dir().mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(TemporaryFile(dir=cache_dir()))
        except OSError:
            file = stack.enter_context(TemporaryFile())
        yield file


def read_contents(path: Path, kind: str, texts: BinaryIO) -> Contents:
    members: list[Member] = []
    offsets: dict[str, int] = {}
    with path.open("rb") as file:
        what = "it"
        try:
            for entry in tar_entries(file) if path.name.lower().endswith(".tar.gz") else ZipReader(file).entries:
                if not entry.is_folder:
                    what = unquote(entry.name) if kind == "nuget" else entry.name
                    members.append(_member(entry, what, texts, offsets))
                    what = "it"
        except FormatError as error:
            raise WorkError(f"cannot compare {display(path)}: {what} {error}. `provisor validate` says more.") from None
        size = file.seek(0, os.SEEK_END)
    artifact = Artifact(path, kind, size, "", tuple(members))
    artifact = replace(artifact, images=images_of(artifact))
    return Contents(replace(artifact, views=views_of(artifact)), texts, offsets)


def _member(entry: Entry, name: str, texts: BinaryIO, offsets: dict[str, int]) -> Member:
    digest, spool = hashlib.sha256(), None
    text: bytearray | None = bytearray() if entry.size <= MAX_TEXT else None
    with ExitStack() as cleanup:
        for number, chunk in enumerate(entry.chunks()):
            if number == 0 and is_binary(chunk[:4096]):
                spool = cleanup.enter_context(BytesIO() if entry.size <= _SPOOLED_IN_MEMORY else scratch_file())
            digest.update(chunk)
            if spool:
                spool.write(chunk)
            if text is not None and b"\0" in chunk:
                text = None
            elif text is not None:
                text += chunk
        offsets.pop(name, None)
        if text is not None:
            offsets[name] = texts.tell()
            texts.write(text)
        is_description = text is not None and name.lower().endswith((".dist-info/metadata", ".nuspec"))
        member = Member(
            name,
            entry.size,
            entry.stored_size,
            {"sha256": digest.digest()},
            link=entry.link,
            text=bytes(text or b"") if is_description else None,
        )
        if spool is None:
            return member
        try:
            return replace(member, binaries=read_binary(spool, _EVERY_SYMBOL))
        except FormatError as error:
            member = replace(member, binary_damage=str(error))
        # It may be only the symbols that are too many.
        with suppress(FormatError):
            return replace(member, binaries=read_binary(spool))
        return member
