"""Reads one member of an archive: its hashes, its text if that is requested, and its facts if it is a binary."""

import hashlib
import re
from collections.abc import Callable, Collection
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import cache
from io import BytesIO
from typing import BinaryIO

from provisor.audit.artifact import Member
from provisor.formats.archive import CHUNK, Entry, FormatError
from provisor.formats.binaries import is_binary, read_binary, scan_binary
from provisor.formats.instruction_use import Scan
from provisor.formats.region import Seekable, SkippedError, SkippingSpool, open_scratch_file
from provisor.formats.secrets import MAX_SECRET_BYTES, find_secret
from provisor.platforms.systems import list_all_forbidden_symbols
from provisor.platforms.targets import SYMBOL_PREFIXES
from provisor.registry import PACKAGE_KINDS, TOOLKITS

_MAX_METADATA_BYTES = 64 * 1024 * 1024
_SPOOLED_IN_MEMORY = 4 * CHUNK
_METADATA_FILES = re.compile("|".join(kind.metadata_files for kind in PACKAGE_KINDS.values() if kind.metadata_files))
# What the runtime's own file is called, and symbols that are never inline, so only a copy of it has them.
_CXX_FILES = r"lib(stdc\+\+|c\+\+|supc\+\+|[a-z]+san|clang_rt)"
_CXX_SYMBOLS = (
    "_ZNSt8ios_base4InitC1Ev",
    "_ZSt9terminatev",
    "_ZSt20__throw_length_errorPKc",
    "__gxx_personality_v0",
    "__cxa_begin_catch",
)


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What to keep while reading."""

    keep: Collection[str] = ()
    """The names of files whose text stays with the member, besides those that describe the package."""
    every_symbol: bool = False
    archive_hash: bool = True
    unhashed: Collection[tuple[int, int]] = ()
    """The sizes and CRCs of large members that need no hash."""
    scan: Scan | None = None
    """How much of each binary's code to scan."""
    unscanned: Collection[tuple[int, int]] = ()
    """The sizes and CRCs of members whose code is not scanned."""
    on_text: Callable[[bytes, bytes], None] | None = None
    """Called with the SHA-256 and the content of each member that has no zero byte, on any thread."""
    max_text_size: int = 0
    """`on_text` is not called for larger members."""

    def keeps_text(self, name: str) -> bool:
        return bool(_METADATA_FILES.fullmatch(name)) or name.rpartition("/")[2] in self.keep


def read_member(
    entry: Entry, name: str, algorithm: str, options: ReadOptions, advance: Callable[[float], None]
) -> Member:
    """Read one entry. `advance` is called with each number of stored bytes that is done."""
    is_kept = options.keeps_text(name)
    try:
        if is_kept and entry.size > _MAX_METADATA_BYTES:
            raise FormatError(f"exceeds the limit of {_MAX_METADATA_BYTES >> 20} MiB for a metadata file")
        if entry.size > _SPOOLED_IN_MEMORY and not is_kept and entry.size > options.max_text_size:
            return _read_streamed(entry, name, algorithm, options, advance)
        content = b"".join(entry.chunks())
    except FormatError as error:
        return Member(name, entry.size, entry.stored_size, error=str(error), mode=entry.mode)
    digests = {"sha256": hashlib.sha256(content).digest()}
    if algorithm not in digests:
        digests[algorithm] = hashlib.new(algorithm, content).digest()
    if options.on_text and entry.size <= options.max_text_size and b"\0" not in content:
        options.on_text(digests["sha256"], content)
    advance(entry.stored_size)
    text = content if is_kept else None
    member = Member(
        name,
        entry.size,
        entry.stored_size,
        digests,
        None,
        entry.link,
        text,
        (),
        None,
        entry.is_folder,
        None,
        entry.mode,
        content[:2] == b"#!",
    )
    if is_binary(content[:4096]):
        return _add_binaries(member, entry, BytesIO(content), options)
    secret = find_secret(name, content) if entry.size <= MAX_SECRET_BYTES else None
    return replace(member, secret=secret) if secret else member


def _read_streamed(
    entry: Entry, name: str, algorithm: str, options: ReadOptions, advance: Callable[[float], None]
) -> Member:
    """Read a large member in chunks. A binary is spooled, since the tables that index it may come last."""
    needs_no_hash = _is_listed(entry, options.unhashed)
    hashes = {kind: hashlib.new(kind) for kind in (() if needs_no_hash else {"sha256", algorithm})}
    spool: BinaryIO | SkippingSpool | None = None
    with ExitStack() as stack:
        for number, chunk in enumerate(stack.enter_context(closing(entry.chunks()))):
            if number == 0 and is_binary(chunk[:4096]):
                file = stack.enter_context(open_scratch_file())
                spool = SkippingSpool(file) if entry.locate else file
            for running in hashes.values():
                running.update(chunk)
            if spool:
                spool.write(chunk)
            advance(len(chunk) * entry.stored_size / entry.size)
        digests = {kind: running.digest() for kind, running in hashes.items()}
        member = Member(
            name, entry.size, entry.stored_size, digests, link=entry.link, is_folder=entry.is_folder, mode=entry.mode
        )
        with suppress(SkippedError):
            return _add_binaries(member, entry, spool, options) if spool else member
    # What looked like GPU code was something else, so the member is read once more, and kept whole.
    with open_scratch_file() as whole:
        for chunk in entry.chunks():
            whole.write(chunk)
            advance(0)
        return _add_binaries(member, entry, whole, options)


def _is_listed(entry: Entry, sizes_and_crcs: Collection[tuple[int, int]]) -> bool:
    return bool(sizes_and_crcs and entry.locate and (entry.size, entry.locate().crc) in sizes_and_crcs)


def _add_binaries(member: Member, entry: Entry, content: Seekable, options: ReadOptions) -> Member:
    try:
        binaries = read_binary(content, ("",) if options.every_symbol else get_symbol_prefixes())
        if options.scan and not _is_listed(entry, options.unscanned):
            binaries = scan_binary(content, binaries, options.scan)
        return replace(member, binaries=binaries)
    except FormatError as error:
        member = replace(member, binary_error=str(error))
    if options.every_symbol:
        # It may be only the symbols that are too many.
        with suppress(FormatError):
            return replace(member, binaries=read_binary(content))
    return member


def get_static_runtimes() -> dict[str, tuple[str, tuple[str, ...]]]:
    """Return the runtimes that a binary may contain a static copy of."""
    gpu = {name: facts for toolkit in TOOLKITS.values() for name, facts in toolkit.static_runtimes.items()}
    return {"libstdc++": (_CXX_FILES, _CXX_SYMBOLS), **gpu}


@cache
def get_symbol_prefixes() -> tuple[str, ...]:
    """Return the prefixes of the symbols that rules use. No others are kept, so a huge library costs no memory."""
    runtimes = (symbol for _, symbols in get_static_runtimes().values() for symbol in symbols)
    drivers = (prefix for toolkit in TOOLKITS.values() for prefix in toolkit.driver_symbols)
    return (*SYMBOL_PREFIXES, *drivers, *runtimes, *list_all_forbidden_symbols())
