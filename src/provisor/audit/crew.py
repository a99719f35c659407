"""The threads that read. Inflating and hashing let go of Python's lock, so they run side by side."""

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from threading import Lock
from typing import Self, TypeVar

from provisor.support.events import Reporter

Result = TypeVar("Result")
_MOST_THREADS = 8
_SECONDS_WITH_THE_LOCK = 0.00005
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

    @contextmanager
    def giving_way(self) -> Iterator[None]:
        """For pure Python work, which would keep each task waiting for the lock five times as long as a chunk takes."""
        usual = sys.getswitchinterval()
        sys.setswitchinterval(_SECONDS_WITH_THE_LOCK)
        try:
            yield
        finally:
            sys.setswitchinterval(usual)

    def advance(self, size: float) -> None:
        """Tasks call this often, and it ends them after an error or Ctrl-C."""
        if self._is_over:
            raise CancelledError
        with self._lock:
            self._done += size

    def report(self, label: str) -> None:
        self._reporter.progress(min(int(self._done), self._total), self._total, f"bytes of {label}")
