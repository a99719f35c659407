"""Reads an artifact's facts in one pass, inflating each member once."""

import hashlib
import re
from collections.abc import Collection, Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO
from urllib.parse import unquote

from provisor.audit.artifact import Artifact, Member
from provisor.audit.symbols import wanted_prefixes
from provisor.formats.archive import Entry, FormatError, LimitError
from provisor.formats.binaries import is_binary, read_binary
from provisor.formats.tar_reader import tar_entries
from provisor.formats.wheel import parse_record
from provisor.formats.zip_reader import ZipReader
from provisor.support.errors import UsageError
from provisor.support.files import cache_dir, display

KINDS = {
    "-symbols.tar.gz": "symbols",
    "-symbols.zip": "symbols",
    ".whl": "wheel",
    ".nupkg": "nuget",
    ".tar.gz": "sdk",
    ".zip": "sdk",
}
RECORD_ALGORITHMS = hashlib.algorithms_guaranteed - {
    "md5",
    "sha1",
    "sha224",
    "sha3_224",
    "shake_128",
    "shake_256",
}
MAX_DESCRIPTION_BYTES = 64 * 1024 * 1024
_SPOOLED_IN_MEMORY = 16 * 1024 * 1024
_RECORD = re.compile(r"[^/]+\.dist-info/RECORD")
_DESCRIPTIONS = re.compile(
    r"[^/]+\.dist-info/(METADATA|WHEEL|RECORD|entry_points\.txt)|(?i:[^/]+\.nuspec|build\w*/.+\.(props|targets))"
)


def kind_of(path: Path) -> str | None:
    return next((kind for suffix, kind in KINDS.items() if path.name.lower().endswith(suffix)), None)


def read_artifact(path: Path, keep: Collection[str] = ()) -> Artifact:
    """`keep` has the names of other files whose text the rules will want."""
    kind = kind_of(path)
    if kind is None:
        suffixes = ", ".join(suffix for suffix in KINDS if suffix.startswith("."))
        raise UsageError(f"{display(path)} is not a package. Give files that end in {suffixes}, or a folder.")
    try:
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            artifact = Artifact(path, kind, file.tell(), sha256, ())
            file.seek(0)
            try:
                artifact = _with_members(artifact, file, keep)
            except FormatError as error:
                return replace(artifact, damage=str(error), is_past_limit=isinstance(error, LimitError))
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise UsageError(f"cannot read {display(path)}: {error.strerror}. Check the path.") from None
    is_sdist = kind == "sdk" and any(re.fullmatch("[^/]+/PKG-INFO", name) for name in artifact.files)
    return replace(artifact, kind="sdist") if is_sdist else artifact


def _with_members(artifact: Artifact, file: BinaryIO, keep: Collection[str]) -> Artifact:
    reader = None if artifact.path.name.lower().endswith(".tar.gz") else ZipReader(file)
    # RECORD comes first, to learn which hash each member needs.
    entries: Iterable[Entry] = (
        sorted(reader.entries, key=lambda entry: not _RECORD.fullmatch(entry.name)) if reader else tar_entries(file)
    )
    members, folders = [], []
    algorithms: dict[str, str] = {}
    for entry in entries:
        name = unquote(entry.name) if artifact.kind == "nuget" else entry.name
        wanted = bool(_DESCRIPTIONS.fullmatch(name)) or name.rpartition("/")[2] in keep
        member = _read_member(entry, name, algorithms.get(name, "sha256"), wanted)
        if entry.is_folder and not member.damage:
            folders.append(name)
            continue
        # Debug information comes in the shape of a binary, and is never loaded.
        members.append(replace(member, binaries=(), binary_damage=None) if artifact.kind == "symbols" else member)
        if member.text and _RECORD.fullmatch(name):
            with suppress(FormatError):
                rows = parse_record(member.text).items()
                algorithms |= {
                    path: row.algorithm for path, row in rows if row.algorithm in RECORD_ALGORITHMS - {"sha256"}
                }
    oddities = tuple(reader.oddities) if reader else ()
    return replace(artifact, members=tuple(members), folders=tuple(folders), oddities=oddities)


def _read_member(entry: Entry, name: str, algorithm: str, keep_text: bool) -> Member:
    """A binary is spooled as it goes by, since what says where to look in it may come last."""
    hashes = {kind: hashlib.new(kind) for kind in {"sha256", algorithm}}
    text, spool = bytearray(), None
    with ExitStack() as cleanup:
        try:
            if keep_text and entry.size > MAX_DESCRIPTION_BYTES:
                raise FormatError(f"is past the limit of {MAX_DESCRIPTION_BYTES >> 20} MiB for a metadata file")
            for number, chunk in enumerate(entry.chunks()):
                if number == 0 and is_binary(chunk[:4096]):
                    spool = cleanup.enter_context(BytesIO() if entry.size <= _SPOOLED_IN_MEMORY else _spool_file())
                for running in hashes.values():
                    running.update(chunk)
                if spool:
                    spool.write(chunk)
                if keep_text:
                    text += chunk
        except FormatError as error:
            return Member(name, entry.size, entry.stored_size, damage=str(error))
        digests = {kind: running.digest() for kind, running in hashes.items()}
        member = Member(
            name, entry.size, entry.stored_size, digests, link=entry.link, text=bytes(text) if keep_text else None
        )
        try:
            return replace(member, binaries=read_binary(spool, wanted_prefixes())) if spool else member
        except FormatError as error:
            return replace(member, binary_damage=str(error))


def _spool_file() -> BinaryIO:
    """In the cache where that can be written, since /tmp is often in memory."""
    try:
        cache_dir().mkdir(parents=True, exist_ok=True)
        return TemporaryFile(dir=cache_dir())
    except OSError:
        return TemporaryFile()
