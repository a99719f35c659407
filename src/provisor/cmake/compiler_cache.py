"""Sets ccache or sccache up so that other checkouts and other machines can use what this build compiles.

Every Python then has the same paths, and Ninja compiles again only what really includes Python's headers, even in a
project that puts them on every target's path. And every machine has the same relative paths, wherever its cache is,
so that a shared compiler cache hits and search paths take the same room in a binary.
"""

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
from provisor.support.files import cache_dir, empty_folder, walk_files, write_text, writing_to
from provisor.support.process import Command, Runner, capture_output
from provisor.toolchains.cache import INSTALLED, OBJECTS
from provisor.toolchains.mirrors import without_secrets
from provisor.toolchains.toolchain import Toolchain

FOLDER = "_provisor"


@dataclass(frozen=True)
class StablePaths:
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
                link.unlink(missing_ok=True)
                link.symlink_to(folder, target_is_directory=True)
            return link
        return folder

    def cached(self, path: Path) -> Path:
        """An entry of the cache is named after its contents, so its name is the same on every machine."""
        parts = path.relative_to(cache_dir()).parts if path.is_relative_to(cache_dir()) else ()
        if len(parts) < 2 or parts[0] not in INSTALLED:  # PROVISOR_CACHE_DIR may hold other things.
            return path
        kind, entry, *rest = parts
        return self.link(entry, cache_dir() / kind / entry).joinpath(*rest)

    def headers(self, include: Path, identity: str) -> Path:
        """A copy and not a link, since Ninja goes by the files' times."""
        copy, record = self.tree / FOLDER / "python/include", self.tree / FOLDER / "python/include.from"
        if self.dry_run or not (include / "Python.h").is_file():
            return include
        wanted = f"{identity} {include} {(include / 'patchlevel.h').stat().st_mtime_ns}"
        if not (
            record.is_file()
            and (copy / "Python.h").is_file()
            and record.read_bytes() == wanted.encode(errors="surrogateescape")
        ):
            record.unlink(missing_ok=True)
            empty_folder(copy)
            for header in walk_files(include):
                target = copy / header.relative_to(include)
                target.parent.mkdir(parents=True, exist_ok=True)
                with writing_to(target):
                    shutil.copyfile(header, target)
            # Debian's pyconfig.h only includes the real one, from a folder that a sysroot does not have.
            for real in include.parent.glob(f"{platform.machine()}-*/{include.name}/pyconfig.h"):
                shutil.copyfile(real, copy / real.name)
            write_text(record, wanted)
        return copy


REMOTE = "PROVISOR_REMOTE_CACHE"


@contextmanager
def compiler_cache(toolchain: Toolchain, project: Path, work: Path, runner: Runner) -> Iterator[None]:
    """The settings go into this process's environment, so that the remote's password reaches no log."""
    program, remote = toolchain.launcher, os.environ.get(REMOTE, "").strip()
    if program is None or runner.dry_run:
        yield
        return
    if remote and not remote.startswith(("redis://", "rediss://", "redis+unix:")):
        raise UsageError(f'{REMOTE} is "{without_secrets(remote)}". Write it as redis://HOST:PORT.')
    # Someone who has installed the program has a cache of their own for it, and settings.
    is_ours = program.is_relative_to(cache_dir()) or bool(os.environ.get("PROVISOR_CACHE_DIR"))
    folder = cache_dir() / OBJECTS / program.stem if is_ours else None
    if program.stem == "sccache":
        with _sccache(program, folder, remote, runner):
            yield
    else:
        with _ccache(toolchain, folder, remote, project, work, runner):
            yield


def _unless_set(settings: dict[str, object]) -> dict[str, str]:
    return {name: str(value) for name, value in settings.items() if value and name not in os.environ}


@contextmanager
def _ccache(
    toolchain: Toolchain, folder: Path | None, remote: str, project: Path, work: Path, runner: Runner
) -> Iterator[None]:
    shared = next((path for path in (project, *project.parents[:-1]) if work.is_relative_to(path)), project)
    log = work / "ccache.log"
    log.unlink(missing_ok=True)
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
def _sccache(program: Path, folder: Path | None, remote: str, runner: Runner) -> Iterator[None]:
    """Its server keeps the settings that it was started with, so other settings take a server of their own."""
    settings = _unless_set({"SCCACHE_DIR": folder, "SCCACHE_REDIS": remote})
    if not settings:
        yield
        return
    with socket.create_server(("127.0.0.1", 0)) as probe:
        settings["SCCACHE_SERVER_PORT"] = str(probe.getsockname()[1])
    with with_environment(settings):
        outcome = runner.run(Command([program, "--start-server"]))
        if not outcome.ok:
            raise PrerequisiteError(f"sccache does not start:\n{without_secrets(outcome.tail)}\nCheck {REMOTE}.")
        try:
            yield
        finally:
            runner.run(Command([program, "--stop-server"]))
