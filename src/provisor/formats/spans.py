"""What goes into an archive, cut into spans that are read one at a time.

Where the cuts fall depends on the contents' sizes alone, so an archive's bytes are the same on any number of
threads. They count from each file's start, so a library has the same spans in a wheel, any other zip and a
tarball, and a copy with another search path differs in only a few.
"""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from provisor.support.errors import WorkError
from provisor.support.files import display

Source = Path | bytes
"""A member's content: a file to copy, or the bytes themselves."""

PIECE = 2 * 1024 * 1024
LARGE = 256 * 1024
"""From this size on, a member's pieces are worth keeping."""
_BATCH_SPANS = 256


class Content(NamedTuple):
    source: Source
    size: int
    mode: int
    """One of two, whatever the umask was."""
    changed: int


class Span(NamedTuple):
    """The part of a content that makes one piece."""

    content: Content
    start: int
    end: int

    @property
    def is_of_large(self) -> bool:
        return self.content.size >= LARGE


def content_of(source: Source) -> Content:
    if isinstance(source, bytes):
        return Content(source, len(source), 0o755 if source.startswith(b"#!") else 0o644, 0)
    status = source.stat()
    return Content(source, status.st_size, 0o755 if status.st_mode & stat.S_IXUSR else 0o644, status.st_mtime_ns)


def batches(contents: Iterable[Content]) -> Iterator[list[Span]]:
    """A thread's share of the work: one span of a large content, or many small contents."""
    batch: list[Span] = []
    size = 0
    for content in contents:
        if batch and (content.size >= LARGE or size + content.size > PIECE or len(batch) == _BATCH_SPANS):
            yield batch
            batch, size = [], 0
        if content.size >= LARGE:
            for start in range(0, content.size, PIECE):
                yield [Span(content, start, min(start + PIECE, content.size))]
        else:
            batch.append(Span(content, 0, content.size))
            size += content.size
    if batch:
        yield batch


def read_into(room: memoryview, span: Span) -> memoryview:
    """Returns the part of `room` that the span's bytes took."""
    content, start, end = span
    data = room[: end - start]
    if isinstance(content.source, bytes):
        data[:] = content.source[start:end]
        return data
    with content.source.open("rb", buffering=0) as file:
        if start:
            file.seek(start)
        filled = 0
        while filled < len(data) and (count := file.readinto(data[filled:])):
            filled += count
        status = os.fstat(file.fileno())
    if (filled, status.st_size, status.st_mtime_ns) != (len(data), content.size, content.changed):
        raise WorkError(f"{display(content.source)} changed while it was being packed. Build again.")
    return data
