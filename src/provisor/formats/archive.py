"""The types, limits and read-ahead thread that the zip and tar readers share."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from queue import Queue
from threading import Event, Thread

DEFAULT_TIMESTAMP = 946684800  # 2000-01-01, for a project with no commit to take a date from.
CHUNK = 1024 * 1024
# PyTorch's largest wheels have about 13,000 members, and unpack to a few times their size, under 20 GiB.
MAX_MEMBERS = 500_000
MAX_UNPACKED = 64 * 1024**3
MAX_RATIO = 100
RATIO_FROM = 2 * 1024**3
_MIN_PREFETCH_SIZE = 32 * CHUNK
_CHUNKS_AHEAD = 16
Chunks = Generator[bytes, None, None]


class FormatError(Exception):
    """A file does not conform to its format."""


class LimitError(FormatError):
    """An archive is too large to be read, or claims to be."""


def is_tar(file_name: str) -> bool:
    return file_name.lower().endswith((".tar.gz", ".tgz"))


def check_limits(members: int, unpacked: int, packed: int) -> None:
    if members > MAX_MEMBERS:
        raise LimitError(f"has more than {MAX_MEMBERS:,} members")
    if unpacked > MAX_UNPACKED:
        raise LimitError(f"unpacks to more than {MAX_UNPACKED >> 30} GiB")
    if unpacked > max(RATIO_FROM, MAX_RATIO * packed):
        raise LimitError(f"unpacks to {unpacked / 1024**3:.1f} GiB, more than {MAX_RATIO} times its size")


@dataclass(frozen=True, slots=True)
class Stored:
    """The position of a zip member's bytes, and everything else that determines what they unpack to."""

    offset: int
    method: int
    crc: int


@dataclass(frozen=True, slots=True)
class Entry:
    """One member of an archive, not yet read."""

    name: str
    size: int
    stored_size: int
    chunks: Callable[[], Chunks]
    """Yields the content, and raises FormatError if it is corrupt."""
    link: str | None = None
    locate: Callable[[], Stored] | None = None
    """Checks the member's header. Only an entry that can be read again, in any order and on any thread, has it."""
    mode: int = 0
    """As in stat, with the type of the file; or 0 if the archive has none."""

    @property
    def is_folder(self) -> bool:
        return self.name.endswith("/")


@dataclass(frozen=True)
class ArchiveWarning:
    """An irregularity that most readers tolerate and strict ones reject."""

    member: str | None
    what: str


def prefetch(chunks: Chunks, size: int) -> Chunks:
    """Return the same chunks. A large member's are produced on another thread while the caller works."""
    return _read_ahead(chunks) if size >= _MIN_PREFETCH_SIZE else chunks


def _read_ahead(chunks: Chunks) -> Chunks:
    queue: Queue[bytes | BaseException | None] = Queue(_CHUNKS_AHEAD)
    stopped = Event()

    def produce() -> None:
        try:
            for chunk in chunks:
                queue.put(chunk)
                if stopped.is_set():
                    break
        except BaseException as error:
            queue.put(error)
        else:
            queue.put(None)

    thread = Thread(target=produce, daemon=True)
    thread.start()
    item: bytes | BaseException | None = b""
    try:
        while isinstance(item := queue.get(), bytes):
            yield item
        if item:
            raise item
    finally:
        stopped.set()
        while isinstance(item, bytes):
            item = queue.get()
        thread.join()
