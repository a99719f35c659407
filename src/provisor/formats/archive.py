"""What the zip and tar readers have in common."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from queue import Queue
from threading import Event, Thread

CHUNK = 1024 * 1024
# PyTorch's largest wheels have about 13,000 members, and unpack to a few times their size, under 20 GiB.
MAX_MEMBERS = 500_000
MAX_UNPACKED = 64 * 1024**3
MAX_RATIO = 100
RATIO_FROM = 2 * 1024**3


class FormatError(Exception):
    """A file is not what its format says that it must be."""


class LimitError(FormatError):
    """An archive is too large to be read, or claims to be."""


def check_limits(members: int, unpacked: int, packed: int) -> None:
    if members > MAX_MEMBERS:
        raise LimitError(f"has more than {MAX_MEMBERS:,} members")
    if unpacked > MAX_UNPACKED:
        raise LimitError(f"unpacks to more than {MAX_UNPACKED >> 30} GiB")
    if unpacked > max(RATIO_FROM, MAX_RATIO * packed):
        raise LimitError(f"unpacks to {unpacked / 1024**3:.1f} GiB, more than {MAX_RATIO} times its size")


@dataclass(frozen=True, slots=True)
class Stored:
    """Where a zip member's bytes lie, and all else that decides what they unpack to."""

    offset: int
    method: int
    crc: int


@dataclass(frozen=True, slots=True)
class Entry:
    """One member of an archive, not yet read."""

    name: str
    size: int
    stored_size: int
    chunks: Callable[[], Generator[bytes, None, None]]
    """Yields the content, and raises FormatError if it is damaged."""
    link: str | None = None
    locate: Callable[[], Stored] | None = None
    """Checks the member's header. Only an entry that can be read again, in any order and on any thread, has it."""

    @property
    def is_folder(self) -> bool:
        return self.name.endswith("/")


@dataclass(frozen=True)
class ArchiveWarning:
    """Something that most readers put up with and strict ones refuse."""

    member: str | None
    what: str


WORTH_TWO_THREADS = 32 * CHUNK
_CHUNKS_AHEAD = 16


def prefetch(chunks: Iterable[bytes]) -> Generator[bytes, None, None]:
    """The same chunks, made on another thread while the caller works on the earlier ones."""
    queue: Queue[bytes | BaseException | None] = Queue(_CHUNKS_AHEAD)
    unwanted = Event()

    def make() -> None:
        try:
            for chunk in chunks:
                queue.put(chunk)
                if unwanted.is_set():
                    break
        except BaseException as error:
            queue.put(error)
        else:
            queue.put(None)

    thread = Thread(target=make, daemon=True)
    thread.start()
    item: bytes | BaseException | None = b""
    try:
        while isinstance(item := queue.get(), bytes):
            yield item
        if item:
            raise item
    finally:
        unwanted.set()
        while isinstance(item, bytes):
            item = queue.get()
        thread.join()
