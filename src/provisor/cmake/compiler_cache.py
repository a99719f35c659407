"""Sets up ccache or sccache and stable paths, so that other checkouts and machines can reuse what is compiled."""

import hashlib
import os
import platform
import shutil
import socket
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from provisor.support.environment import with_environment
from provisor.support.errors import PrerequisiteError, UsageError
from provisor.support.files import cache_dir, walk_files, writing_to
from provisor.support.ownership import empty_folder, remove_file
from provisor.support.process import Command, Runner, capture_output
from provisor.support.state import StepRecord, fingerprint_of, hash_files
from provisor.support.urls import without_secrets
from provisor.toolchains.cache import INSTALLED, OBJECTS
from provisor.toolchains.toolchain import Toolchain

FOLDER = "_provisor"
REMOTE = "PROVISOR_REMOTE_CACHE"


@dataclass(frozen=True)
class StablePaths:
    """Symlinks inside a build tree to folders outside it, which keep compiler commands the same.

    Every Python then has the same paths, so Ninja recompiles only what really includes Python's headers. Every machine
    has the same relative paths, so a shared compiler cache hits and search paths take the same room in a binary.
    """

    tree: Path
    dry_run: bool
    """Then nothing is made, and every path stays as it is."""

    def link(self, name: str, folder: Path) -> Path:
        link = self.tree / FOLDER / name
        if self.dry_run:
            return folder
        with suppress(OSError):  # Windows lets few users make links.
            if not (link.is_symlink() and link.readlink() == folder):
                link.parent.mkdir(parents=True, exist_ok=True)
                remove_file(link)
                link.symlink_to(folder, target_is_directory=True)
            return link
        return folder

    def cached(self, path: Path) -> Path:
        """Return a stable path for a path in the cache, whose entries have the same names on every machine."""
        parts = path.relative_to(cache_dir()).parts if path.is_relative_to(cache_dir()) else ()
        if len(parts) < 2 or parts[0] not in INSTALLED:  # PROVISOR_CACHE_DIR may contain other things.
            return path
        kind, entry, *rest = parts
        return self.link(entry, cache_dir() / kind / entry).joinpath(*rest)

    def headers(self, include: Path, identity: str) -> Path:
        """Copy Python's headers into the tree. A link would not do, since Ninja compares modification times."""
        copy = self.tree / FOLDER / "python/include"
        if self.dry_run or not (include / "Python.h").is_file():
            return include
        record = StepRecord(copy.with_suffix(".json"), python=identity, source=hash_files([include / "patchlevel.h"]))
        if not record.load():
            record.discard()
            sources = {copy / header.relative_to(include): header for header in walk_files(include)}
            # Debian's pyconfig.h only includes the real one, from a folder that a sysroot does not have.
            for real in include.parent.glob(f"{platform.machine()}-*/{include.name}/pyconfig.h"):
                sources[copy / real.name] = real
            # A copy that is right already keeps its dates, so that nothing is compiled again.
            if list(hash_files(walk_files(copy)).values()) != [
                fingerprint_of(sources[path]).hex() for path in sorted(sources)
            ]:
                empty_folder(copy)
                for target, header in sources.items():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with writing_to(target):
                        shutil.copyfile(header, target)
            record.save(files=[copy / "Python.h"])
        return copy


@contextmanager
def use_compiler_cache(toolchain: Toolchain, project: Path, work: Path, runner: Runner) -> Iterator[None]:
    """Configure the compiler cache through the environment, so that the remote's password reaches no log."""
    executable, remote = toolchain.launcher, os.environ.get(REMOTE, "").strip()
    if executable is None or runner.dry_run:
        yield
        return
    if remote and not remote.startswith(("redis://", "rediss://", "redis+unix:")):
        raise UsageError(f'{REMOTE} is "{without_secrets(remote)}". Write it as redis://HOST:PORT.')
    # Someone who has installed ccache or sccache has a cache of their own for it, and settings.
    is_ours = executable.is_relative_to(cache_dir()) or bool(os.environ.get("PROVISOR_CACHE_DIR"))
    folder = cache_dir() / OBJECTS / executable.stem if is_ours else None
    if executable.stem == "sccache":
        with _use_sccache(executable, folder, remote, runner):
            yield
    else:
        with _use_ccache(toolchain, folder, remote, project, work, runner):
            yield


def _unless_set(settings: dict[str, object]) -> dict[str, str]:
    return {name: str(value) for name, value in settings.items() if value and name not in os.environ}


@contextmanager
def _use_ccache(
    toolchain: Toolchain, folder: Path | None, remote: str, project: Path, work: Path, runner: Runner
) -> Iterator[None]:
    shared = next((path for path in (project, *project.parents[:-1]) if work.is_relative_to(path)), project)
    log = work / "ccache.log"
    remove_file(log)
    # The compilers' paths and headers are left out of the key, and what they are is put in.
    host_compiler = toolchain.toolkit_host_compiler
    identity = [toolchain.gcc.prefix.parent.name if toolchain.gcc else ""]
    if host_compiler and not (toolchain.gcc and host_compiler.is_relative_to(toolchain.gcc.prefix)):
        identity.append(capture_output(host_compiler, "--version") or str(host_compiler))
    namespace = f"provisor-{hashlib.sha256(repr(identity).encode()).hexdigest()[:12]}"
    settings = _unless_set(
        {
            "CCACHE_DIR": folder,
            "CCACHE_REMOTE_STORAGE": remote,
            "CCACHE_BASEDIR": shared,
            "CCACHE_COMPILERCHECK": "content",
            "CCACHE_IGNOREOPTIONS": '-ccbin=* -Xcompiler="-ffile-prefix-map=*',
            "CCACHE_IGNOREHEADERS": toolchain.gcc and toolchain.gcc.prefix,
            "CCACHE_STATSLOG": log,
        }
    )
    with with_environment({**settings, "CCACHE_NAMESPACE": os.environ.get("CCACHE_NAMESPACE", "") + namespace}):
        yield
    counts = Counter(log.read_text(encoding="utf-8", errors="replace").splitlines() if log.is_file() else ())
    hits = counts["direct_cache_hit"] + counts["preprocessed_cache_hit"]
    if counts:
        runner.reporter.note(f"ccache: {hits} from the cache, {counts['cache_miss']} compiled")
    if counts["remote_storage_error"] or counts["remote_storage_timeout"]:
        runner.reporter.warn(f"the remote cache did not answer. Check {REMOTE} and the server.")


@contextmanager
def _use_sccache(executable: Path, folder: Path | None, remote: str, runner: Runner) -> Iterator[None]:
    """Start a private sccache server if there are settings, since a running one keeps those it started with."""
    settings = _unless_set({"SCCACHE_DIR": folder, "SCCACHE_REDIS": remote})
    if not settings:
        yield
        return
    with socket.create_server(("127.0.0.1", 0)) as probe:
        settings["SCCACHE_SERVER_PORT"] = str(probe.getsockname()[1])
    with with_environment(settings):
        outcome = runner.run(Command([executable, "--start-server"]))
        if not outcome.ok:
            raise PrerequisiteError(f"sccache does not start:\n{without_secrets(outcome.tail)}\nCheck {REMOTE}.")
        try:
            yield
        finally:
            runner.run(Command([executable, "--stop-server"]))
