"""The threads that read. Inflating and hashing let go of Python's lock, so they run side by side."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from threading import Lock, get_ident
from typing import Any, Self, TypeVar

from provisor.support.capacity import usable_cpus
from provisor.support.events import Reporter

Result = TypeVar("Result")
_MOST_THREADS = 8
_SECONDS_BETWEEN_REPORTS = 0.1


class WorkerPool:
    """Runs tasks and counts their bytes.

    The thread that makes it is one of the crew, and takes tasks whenever it would wait. Were there more threads than
    cores, the longest task would have to share its core. Only that thread speaks to the reporter.
    """

    def __init__(self, reporter: Reporter, total: int, threads: int | None = None) -> None:
        others = (threads or min(usable_cpus(), _MOST_THREADS)) - 1
        self._pool = ThreadPoolExecutor(others) if others else None
        self._tasks: deque[tuple[str, Callable[[], Any], Future[Any]]] = deque()
        self._reporter, self._total, self._owner = reporter, total, get_ident()
        self._done, self._lock, self._is_over = 0.0, Lock(), False
        self._label, self._next_report = "", 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over = True
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def start(self, label: str, task: Callable[[], Result]) -> Callable[[], Result]:
        """Returns the function that waits for the task's result."""
        future: Future[Result] = Future()
        self._tasks.append((label, task, future))
        if self._pool:
            self._pool.submit(self._take_one)

        def result() -> Result:
            while not future.done():
                if not self._take_one() and not wait([future], _SECONDS_BETWEEN_REPORTS).done:
                    self.report(label)
            return future.result()

        return result

    def _take_one(self) -> bool:
        try:
            label, task, future = self._tasks.popleft()
        except IndexError:
            return False
        if is_owner := get_ident() == self._owner:
            self._label = label
        try:
            future.set_result(task())
        except BaseException as error:
            future.set_exception(error)
            if is_owner:
                raise
        return True

    def advance(self, size: float) -> None:
        """Tasks call this often, and it ends them after an error or Ctrl-C."""
        if self._is_over:
            raise CancelledError
        with self._lock:
            self._done += size
        if time.monotonic() > self._next_report and get_ident() == self._owner and self._label:
            self.report(self._label)

    def report(self, label: str) -> None:
        self._label, self._next_report = label, time.monotonic() + _SECONDS_BETWEEN_REPORTS
        self._reporter.progress(min(int(self._done), self._total), self._total, f"bytes of {label}")
