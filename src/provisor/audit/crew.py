"""The threads that read. Inflating and hashing let go of Python's lock, so they run side by side."""

import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from queue import Queue
from threading import Event, Lock, Thread
from typing import Self, TypeVar

from provisor.support.events import Reporter

Result = TypeVar("Result")
_MOST_THREADS = 8
_CHUNKS_AHEAD = 8
_SECONDS_BETWEEN_REPORTS = 0.1


class Crew:
    """Runs tasks and counts their bytes. The reporter hears only from the thread that waits for the results."""

    def __init__(self, reporter: Reporter, total: int, threads: int | None = None) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._pool = ThreadPoolExecutor(threads or min(cores, _MOST_THREADS))
        self._reporter, self._total = reporter, total
        self._done, self._lock, self._is_over = 0.0, Lock(), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over = True
        self._pool.shutdown(cancel_futures=True)

    def start(self, label: str, task: Callable[[], Result]) -> Callable[[], Result]:
        """Returns the function that waits for the task's result."""
        future = self._pool.submit(task)

        def result() -> Result:
            while not wait([future], _SECONDS_BETWEEN_REPORTS).done:
                self.report(label)
            return future.result()

        return result

    def advance(self, size: float) -> None:
        """Tasks call this often, and it ends them after an error or Ctrl-C."""
        if self._is_over:
            raise CancelledError
        with self._lock:
            self._done += size

    def report(self, label: str) -> None:
        self._reporter.progress(min(int(self._done), self._total), self._total, f"bytes of {label}")


def ahead(chunks: Iterable[bytes]) -> Generator[bytes, None, None]:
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

    Thread(target=make, daemon=True).start()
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
