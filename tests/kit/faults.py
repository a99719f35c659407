"""Ways to make a build go wrong: signals at a chosen moment, a small disk, and no right to write."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

from kit import run

# CMake's steps run this. The step that PAUSE_AT names starts a program whose parent has gone, and waits.
PAUSE = """
    [ "$PAUSE_AT" = "$1" ] || exit 0
    (sleep 600 > /dev/null 2>&1 & echo $! > "$PAUSED.new")
    mv "$PAUSED.new" "$PAUSED"
    exec sleep 600
"""
# The steps that are Provisor's own start no program, so it waits where it first opens or renames such a file.
_PAUSING_MAIN = """
import os, re, sys, time
from provisor.cli import main
waiting = [os.environ["PAUSE_AT"]]
def hook(event, args):
    if waiting and event in ("open", "os.rename") and re.fullmatch(waiting[0], f"{event} {args[0]} {args[1]}"):
        waiting.clear()
        open(os.environ["PAUSED"], "w").close()
        time.sleep(600)
sys.addaudithook(hook)
sys.exit(main())
"""


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [process] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return found


@contextmanager
def paused(step, mark, *arguments, env=None):
    """Yields Provisor, which has come to `step`, and the processes that it has started."""
    mark.unlink(missing_ok=True)
    with subprocess.Popen(
        [sys.executable, "-c", _PAUSING_MAIN, *arguments],
        env={**os.environ, **(env or {}), "PAUSE_AT": step, "PAUSED": str(mark)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A job in the background ignores it.
    ) as build:
        family = []
        try:
            wait_until(lambda: mark.exists() or build.poll() is not None)
            assert mark.exists(), f"it never came to {step}:\n{build.stderr.read()}"
            family += psutil.Process(build.pid).children(recursive=True)
            family += [psutil.Process(int(pid)) for pid in mark.read_text().split()]
            yield build, family
        finally:
            build.kill()
            for process in alive(family):
                with suppress(psutil.NoSuchProcess):
                    process.kill()


@contextmanager
def small_disk(folder, size):
    """Mounts a tmpfs on `folder`, and yields whether this user may."""
    folder.mkdir(parents=True, exist_ok=True)
    is_mounted = os.geteuid() == 0 and (
        run("mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder, code=None).returncode == 0
    )
    try:
        yield is_mounted
    finally:
        if is_mounted:
            run("umount", folder)


def files_up_to(size):
    """Settings for `run`, with which a write past `size` bytes fails as on a full disk. It needs no privilege."""
    import resource

    return {
        "preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
        # Python would keep bytecode that was cut short, and later fail on it. coverage could not save its data.
        "env": {"PYTHONDONTWRITEBYTECODE": "1", "COVERAGE_PROCESS_CONFIG": ""},
    }


def held_to_permissions():
    """The words that start a command for which a read-only folder is that, even if root runs it."""
    return ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (os.geteuid() == 0)
