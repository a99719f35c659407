"""Holds a binary that is read from start to end, for readers that go back and forth in it."""

import os
from array import array
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryFile
from typing import BinaryIO, cast

from provisor.registry import TOOLKITS
from provisor.support.files import cache_dir


@contextmanager
def scratch_file() -> Iterator[BinaryIO]:
    """In the cache where that can be written, since /tmp is often in memory."""
    with ExitStack() as stack:
        try:
            cache_dir().mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(TemporaryFile(dir=cache_dir()))
        except OSError:
            file = stack.enter_context(TemporaryFile())
        yield cast("BinaryIO", file)


class SkippedError(Exception):
    """A reader asked for bytes that were not kept."""


class SkippingSpool:
    """Leaves out what looks like GPU code, which is most of a large library and which no reader looks into."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        # Ranges from several finders could overlap, so one is used.
        self._find = next(filter(None, (toolkit.payload_finder() for toolkit in TOOLKITS.values())), lambda _: ())
        self._coming: deque[range] = deque()
        self._size = self._position = self._written = 0
        # For each run of kept bytes: where it starts and stops in the binary, and where it starts in the file.
        self._starts, self._stops, self._places = array("Q"), array("Q"), array("Q")

    def write(self, chunk: bytes) -> int:
        base = at = self._size
        self._size += len(chunk)
        self._coming.extend(self._find(chunk))
        while at < self._size:
            skipped = self._coming[0] if self._coming else range(self._size, self._size + 1)
            if at < (stop := min(skipped.start, self._size)):
                self._keep(at, memoryview(chunk)[at - base : stop - base])
            at = skipped.stop
            if at <= self._size:
                self._coming.popleft()
        return len(chunk)

    def _keep(self, start: int, data: memoryview) -> None:
        if not self._stops or self._stops[-1] != start:
            self._starts.append(start)
            self._stops.append(start)
            self._places.append(self._written)
        self._stops[-1] += len(data)
        self._written += self._file.write(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        return self._position

    def read(self, size: int) -> bytes:
        start, stop = self._position, min(self._position + size, self._size)
        if start >= stop:
            return b""
        run = bisect_right(self._starts, start) - 1
        if stop > self._stops[run]:
            raise SkippedError
        self._file.seek(self._places[run] + start - self._starts[run])
        self._position = stop
        return self._file.read(stop - start)
