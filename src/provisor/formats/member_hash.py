"""A member's SHA-256, from the pieces that go into the archive."""

import hashlib

from provisor.formats.deflating import Piece
from provisor.formats.piece_cache import PieceCache
from provisor.formats.spans import PIECE, Span, read_into
from provisor.support.fingerprints import fingerprint


class MemberHash:
    """SHA-256 runs on one thread, and takes longer than all else when a library's pieces come from the cache.

    So it is put off for as long as they do, and the cache keeps it too, by the keys of all the pieces.
    """

    def __init__(self, cache: PieceCache) -> None:
        self._cache = cache
        self._hash = hashlib.sha256()
        self._keys = b""
        self._put_off: list[Span] = []

    def update(self, piece: Piece) -> None:
        self._keys += piece.key
        if piece.was_kept and (self._put_off or not piece.span.start):
            self._put_off.append(piece.span)
        else:
            self._catch_up()
            self._hash.update(piece.data)

    def digest(self) -> bytes:
        if not self._keys:
            return self._hash.digest()
        key = fingerprint(b"sha256 ", self._keys)
        if self._put_off and (kept := self._cache.get(key)):
            return kept
        self._catch_up()
        self._cache.put(key, self._hash.digest())
        return self._hash.digest()

    def _catch_up(self) -> None:
        if self._put_off:
            room = memoryview(bytearray(PIECE))
            for span in self._put_off:
                self._hash.update(read_into(room, span))
            self._put_off = []
