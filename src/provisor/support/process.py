"""Run subprocesses. No other module starts one."""

import atexit
import os
import shlex
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from pathlib import Path
from typing import TextIO

from provisor.support import orphans
from provisor.support.environment import environ
from provisor.support.errors import PrerequisiteError
from provisor.support.events import Reporter
from provisor.support.files import writing_to

LIBRARY_PATH = {"win32": "PATH", "darwin": "DYLD_LIBRARY_PATH"}.get(sys.platform, "LD_LIBRARY_PATH")
"""The variable that tells this system's loader where libraries are."""
_TAIL_LINES = 40
_CAPTURE_TIMEOUT_SECONDS = 60
MARK = f"PROVISOR_RUN_{os.urandom(8).hex().upper()}"
"""Set to a command's number. The name is this process's own, so a Provisor that it starts keeps both marks."""
_numbers = count()
_unfinished: set[int] = set()


def quote(words: Sequence[str | Path]) -> str:
    texts = [str(word) for word in words]
    return subprocess.list2cmdline(texts) if os.name == "nt" else shlex.join(texts)


@dataclass(frozen=True)
class Command:
    args: Sequence[str | Path]
    env: Mapping[str, str] = field(default_factory=dict)
    """Variables to set on top of Provisor's own environment."""
    cwd: Path | None = None
    secret_env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """More variables to set. They can contain credentials, so they are never logged or shown."""

    def __str__(self) -> str:
        """Format the command so that it can be pasted into a shell."""
        line = f"cd {quote([self.cwd])} && " if self.cwd else ""
        for name, value in self.env.items():
            inherited = environ().get(name)
            if os.name == "nt":
                line += f'set "{name}={value}" && '
            elif inherited and value.endswith(os.pathsep + inherited):
                line += f'{name}={shlex.quote(value.removesuffix(inherited))}"${name}" '
            else:
                line += f"{name}={shlex.quote(value)} "
        return line + quote(self.args)


@dataclass(frozen=True)
class Outcome:
    code: int | None
    """None when it was stopped for taking too long."""
    tail: str
    """The last lines that the command printed."""

    @property
    def ok(self) -> bool:
        return self.code == 0

    @property
    def ending(self) -> str:
        if self.code is None:
            return "hung, and was stopped"
        return f"was killed by signal {-self.code}" if self.code < 0 else f"ended with exit code {self.code}"


def prepend_path(variable: str, folders: Sequence[Path], over: Mapping[str, str] | None = None) -> dict[str, str]:
    """Return a search path variable with `folders` at its front."""
    entries = [*map(str, folders), *filter(None, [(over or {}).get(variable) or environ().get(variable)])]
    return {variable: os.pathsep.join(entries)} if folders else {}


@dataclass(frozen=True)
class Runner:
    """Runs commands, and writes each one and all that it prints to a log."""

    reporter: Reporter
    log: TextIO | None = None
    dry_run: bool = False

    def run(
        self, command: Command, on_line: Callable[[str], None] = lambda line: None, *, timeout: float | None = None
    ) -> Outcome:
        self.reporter.command(str(command))
        if self.dry_run:
            return Outcome(0, "")
        self._record(f"$ {command}")
        tail: deque[str] = deque(maxlen=_TAIL_LINES)
        _start_watchdog()
        with _start_process(command, subprocess.STDOUT) as (process, stop), _deadline(stop, timeout) as expired:
            for raw in process.stdout or ():
                line = raw.decode(errors="replace").rstrip("\r\n")
                tail.append(line)
                self._record(line)
                self.reporter.output(line)
                on_line(line)
            code = process.wait()
            return Outcome(None if expired.is_set() else code, "\n".join(tail).strip("\n"))

    def _record(self, line: str) -> None:
        if self.log is None or self.log.closed:
            return
        with writing_to(getattr(self.log, "name", "the log")):
            try:
                # A folder's name need not be in any encoding.
                self.log.write(line.encode(errors="backslashreplace").decode() + "\n")
                self.log.flush()
            except OSError:
                with suppress(OSError):  # Or closing it later would fail again, and name no file.
                    self.log.close()
                raise


def capture_output(*args: str | Path, cwd: Path | None = None, errors: bool = False) -> str | None:
    """Return a quick command's output, or None if it is missing, fails or hangs.

    Its stderr is dropped, unless `errors` is set.
    """
    with (
        suppress(PrerequisiteError, subprocess.TimeoutExpired),
        _start_process(Command(args, cwd=cwd), subprocess.STDOUT if errors else subprocess.DEVNULL) as (process, _),
    ):
        output, _ = process.communicate(timeout=_CAPTURE_TIMEOUT_SECONDS)
        if process.returncode == 0:
            return output.decode(errors="replace").rstrip()
    return None


@contextmanager
def _start_process(command: Command, stderr: int) -> Iterator[tuple["subprocess.Popen[bytes]", Callable[[], None]]]:
    """Start a command, and yield its process and a function that stops it and its descendants."""
    number = next(_numbers)
    try:
        process = subprocess.Popen(
            command.args,
            cwd=command.cwd,
            env={**environ(), **command.secret_env, **command.env, MARK: str(number)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
        )
    except OSError as error:
        if command.cwd and not Path(command.cwd).is_dir():
            raise PrerequisiteError(f"cannot run {command.args[0]} in {command.cwd}, which is not a folder.") from None
        message = f"cannot run {command.args[0]}: {error.strerror}. `provisor doctor` says how to get it."
        raise PrerequisiteError(message) from None

    def stop() -> None:
        orphans.stop(MARK, str(number), process.pid if process.returncode is None else None)

    _unfinished.add(number)
    with process:
        try:
            yield process, stop
        except BaseException:
            stop()
            _unfinished.discard(number)
            raise
    _unfinished.discard(number)


@cache
def _start_watchdog() -> None:
    """Start a process that stops the running commands if Provisor is killed, which it detects by a closed pipe."""
    with suppress(OSError):
        watchdog = subprocess.Popen(
            [sys.executable, "-I", "-S", orphans.__file__, MARK, *map(os.path.abspath, sys.path)],
            cwd=Path(sys.executable).anchor,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

        @atexit.register
        def dismiss() -> None:
            with suppress(OSError, subprocess.TimeoutExpired):
                watchdog.communicate(b"" if _unfinished else orphans.DISMISSED, timeout=_CAPTURE_TIMEOUT_SECONDS)


@contextmanager
def _deadline(stop: Callable[[], None], seconds: float | None) -> Iterator[threading.Event]:
    expired = threading.Event()

    def expire() -> None:
        expired.set()
        stop()

    timer = threading.Timer(seconds or 0, expire)
    if seconds:
        timer.start()
    try:
        yield expired
    finally:
        timer.cancel()
