"""Inflates on one thread while another checks and hashes."""

from collections.abc import Generator, Iterable
from queue import Queue
from threading import Event, Thread

from provisor.formats.archive import CHUNK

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
