"""Stop the processes that a command started, even if their parents have exited or Provisor is killed.

Ninja gives each compiler a process group and a killed parent leaves no trace, so a variable in their environment marks
them. Run as a script, this is the watchdog that outlives Provisor, which is why it imports so little.
"""

import sys

_GRACE_SECONDS = 3
DISMISSED = b"."


def stop(mark: str, value: str | None = None, child: int | None = None) -> None:
    """Stop `child`, the processes that have the variable `mark` (with `value`, if given), and their descendants."""
    import time
    from contextlib import suppress

    import psutil

    def find_processes() -> set[psutil.Process]:
        found, born = set(), psutil.Process().create_time()
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                own = process.environ().get(mark) if process.create_time() >= born else None
                if pid == child or (own is not None and value in (None, own)):
                    found |= {process, *process.children(recursive=True)}
        return found

    def is_alive(process: psutil.Process) -> bool:
        with suppress(psutil.Error):
            return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
        return False

    # An exiting process may start another, so search again until none is left.
    asked: set[psutil.Process] = set()
    deadline = time.monotonic() + _GRACE_SECONDS
    while (alive := set(filter(is_alive, asked | find_processes()))) and time.monotonic() < deadline + _GRACE_SECONDS:
        is_late = time.monotonic() > deadline
        for process in alive if is_late else alive - asked:
            with suppress(psutil.Error):
                (process.kill if is_late else process.terminate)()
        asked |= alive
        child = None
        time.sleep(0.05)


if __name__ == "__main__" and sys.stdin.buffer.read(1) != DISMISSED:
    sys.path[:] = sys.argv[2:]
    stop(sys.argv[1])
