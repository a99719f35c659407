"""Lists the CUDA code in a fatbin section, from the headers alone.

NVIDIA does not document the layout. The tests hold this one against cuobjdump.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from struct import Struct

from provisor.formats.archive import FormatError
from provisor.formats.binary import GpuCode
from provisor.formats.region import Region

_MAGIC = 0xBA55ED50
_CONTAINER = Struct("<I2xHQ")  # magic, header size, size of the entries
_ENTRY = Struct("<H2xIQ12xI8xQ")  # kind, header size, payload size, architecture, flags
_KINDS = {1: "ptx", 2: "sass", 8: "lto"}
_ONLY_THIS_GPU, _ONLY_THIS_FAMILY = 0x100000, 0x200000
_MAX_TARGETS = 1024
_LOOKAHEAD = 256
_OPENING = Struct("<I2H").pack(_MAGIC, 1, _CONTAINER.size)  # With the version and header size that nvcc writes.
_WORTH_SKIPPING = 8 * 1024


def read_fatbins(sections: Iterable[Region]) -> tuple[GpuCode, ...]:
    """List the code in the sections, ordered by architecture, with machine code first."""
    sizes: Counter[tuple[int, str, str]] = Counter()
    counts: Counter[tuple[int, str, str]] = Counter()
    for section in sections:
        for container in _containers(section):
            for target, size in _entries(container):
                sizes[target] += size
                counts[target] += 1
                if len(counts) > _MAX_TARGETS:
                    raise FormatError(f"has GPU code for more than {_MAX_TARGETS} architectures")
    return tuple(
        GpuCode("cuda", kind, f"{number}{suffix}", size, counts[number, suffix, kind])
        for (number, suffix, kind), size in sorted(
            sizes.items(), key=lambda item: (item[0][:2], item[0][2] != "sass", item[0])
        )
    )


class PayloadFinder:
    """Guesses where the GPU code itself lies as a file goes by, before the table of its sections has come."""

    def __init__(self) -> None:
        self._next = self._container_end = self._seen = 0
        self._held = b""

    def found_in(self, chunk: bytes) -> Iterator[range]:
        """Ranges of the file that `read_fatbins` does not read. None starts before this chunk."""
        data, self._held, self._seen = self._held + chunk, b"", self._seen + len(chunk)
        base = self._seen - len(data)
        while (at := max(0, self._next - base)) < len(data):
            is_inside = self._next < self._container_end
            if not is_inside and (at := data.find(_OPENING, at)) < 0:
                return
            start = self._next = base + at
            if at + _ENTRY.size > len(data):
                self._held = data[at:]
                return
            if not is_inside:
                self._next += _CONTAINER.size
                self._container_end = self._next + _CONTAINER.unpack_from(data, at)[2]
                continue
            _, header, payload, _, _ = _ENTRY.unpack_from(data, at)
            if header < _ENTRY.size or start + header + payload > self._container_end:
                self._container_end = 0
                continue
            self._next += header + payload
            if payload >= _WORTH_SKIPPING:
                yield range(start + _LOOKAHEAD, self._next)


def _containers(section: Region) -> Iterator[Region]:
    at = 0
    while at < section.size:
        ahead = section.read(at, min(_LOOKAHEAD, section.size - at))
        # Each object file brings its own container, and linkers pad between them.
        if padding := len(ahead) - len(ahead.lstrip(b"\0")):
            at += padding
            continue
        magic, header, size = section.unpack(_CONTAINER, at)
        if magic != _MAGIC or header < _CONTAINER.size:
            raise FormatError("has a damaged fatbin header")
        yield section.part(at + header, size, "a fatbin")
        at += header + size


def _entries(container: Region) -> Iterator[tuple[tuple[int, str, str], int]]:
    at = 0
    while at < container.size:
        kind, header, payload, number, flags = container.unpack(_ENTRY, at)
        if header < _ENTRY.size or at + header + payload > container.size:
            raise FormatError("has a damaged fatbin entry")
        if kind in _KINDS:
            suffix = "a" if flags & _ONLY_THIS_GPU else "f" if flags & _ONLY_THIS_FAMILY else ""
            yield (number, suffix, _KINDS[kind]), header + payload
        at += header + payload
