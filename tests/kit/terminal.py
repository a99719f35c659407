"""Runs a program on a pseudo-terminal, as a person at a keyboard does."""

import os
import re
import select
import subprocess
from contextlib import contextmanager, suppress

COLOUR = re.compile(r"\x1b\[[\d;]*m")
_PATIENCE_SECONDS = 180


class Screen:
    def __init__(self, descriptor, process):
        self._descriptor = descriptor
        self.process = process
        self._shown = b""

    @property
    def raw(self):
        return self._shown.decode(errors="replace")

    def type(self, keys):
        os.write(self._descriptor, keys.encode())

    def wait_for(self, text):
        while text not in COLOUR.sub("", self.raw):
            assert self._read(), f"it ended without showing {text!r}:\n{self.raw}"

    def wait(self):
        while self._read():
            pass
        return self.process.wait()

    def _read(self):
        assert select.select([self._descriptor], [], [], _PATIENCE_SECONDS)[0], f"it is stuck at:\n{self.raw}"
        more = b""
        with suppress(OSError):  # Linux reports the end as an error.
            more = os.read(self._descriptor, 65536)
        self._shown += more
        return bool(more)


@contextmanager
def on_a_terminal(*args, env=None, **settings):
    import fcntl
    import pty
    import termios

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 120))
    with subprocess.Popen(
        [str(arg) for arg in args],
        env={**os.environ, "TERM": "xterm", "COLUMNS": "120", **(env or {})},
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(theirs, termios.TIOCSCTTY, 0),
        **{"stdin": theirs, "stdout": theirs, "stderr": theirs, **settings},
    ) as process:
        os.close(theirs)
        try:
            yield Screen(ours, process)
        finally:
            process.kill()
            os.close(ours)
