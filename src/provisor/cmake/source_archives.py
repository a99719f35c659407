"""Prepares the source archives that are patched or given to FetchContent. All cells share one copy of each."""

import json
import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from provisor.manifest.native import Native
from provisor.manifest.values import origin
from provisor.support.environment import which
from provisor.support.errors import PrerequisiteError, UsageError, WorkError
from provisor.support.files import display, read_record, sha256_of, write_text
from provisor.support.locks import cache_entry, fill_once, is_complete, locked
from provisor.support.ownership import empty_folder
from provisor.support.process import Command, Runner
from provisor.support.state import StepRecord, changed_files, scan_files, stamp_files
from provisor.toolchains.toolchain import Toolchain

_HASHES = "hashes.json"
_SCAN = "scan.json"


@dataclass(frozen=True)
class _SharedCopy:
    name: str
    native: Native
    entry: Path

    @property
    def folder(self) -> Path:
        return self.entry / "source"


def prepare_source_archives(
    natives: Mapping[str, Native], toolchain: Toolchain, project: Path, work: Path, runner: Runner
) -> tuple[Toolchain, list[Callable[[], None]]]:
    """Return the toolchain with the archives patched, and with FetchContent's variables in place of its archives.

    Also return the checks to run after compiling. Each raises if a shared copy has changed, since what was compiled
    may then not be what the manifest pins.
    """
    sources, roots, places = dict(toolchain.sources), dict(toolchain.roots), dict(toolchain.places)
    checks: list[Callable[[], None]] = []
    for name, unpacked in toolchain.sources.items():
        native = natives[name]
        if not (native.patches or native.fetch_content):
            continue
        entry = cache_entry("toolchains", "sources", native.sha256 or "", *hash_patches(native, project))
        copy = _SharedCopy(name, native, entry)
        if not runner.dry_run:
            _prepare_shared_copy(copy, unpacked, project, runner)
        if not native.fetch_content:
            sources[name] = copy.folder
            continue
        del sources[name]
        if not (runner.dry_run or (copy.folder / native.source).is_dir()):
            raise UsageError(f'the archive has no folder "{native.source}". Correct `source`.', origin(native.source))
        if native.writable:
            folder = _make_own_copy(copy, work / "sources" / name, dry_run=runner.dry_run)
        else:
            folder = copy.folder
            checks.append(partial(_check_unchanged, copy, stamp_files([entry / _HASHES])))
        roots[f"FETCHCONTENT_SOURCE_DIR_{name.upper()}"] = places[name] = folder / native.source
    return replace(toolchain, sources=sources, roots=roots, places=places), [] if runner.dry_run else checks


def hash_patches(native: Native, project: Path) -> list[str]:
    for patch in native.patches:
        if not (project / patch).is_file():
            raise UsageError(f"there is no {patch}. Paths start at the project's folder.", origin(patch))
    return [sha256_of(project / patch) for patch in native.patches]


def _prepare_shared_copy(copy: _SharedCopy, unpacked: Path, project: Path, runner: Runner) -> None:
    if is_complete(copy.entry) and _find_changes(copy):
        with locked(copy.entry, runner.reporter):
            if is_complete(copy.entry) and (changed := _find_changes(copy)):
                runner.reporter.warn(f"{changed[0]} has changed in the sources of {copy.name}, so they are restored.")
                empty_folder(copy.entry)
    fill = partial(_fill_shared_copy, copy, unpacked, project, runner)
    fill_once(copy.entry, fill, runner.reporter, f"sources of {copy.name}")


def _copy_folder(source: Path, target: Path) -> None:
    """The copies get the present time, so that whatever was compiled from earlier copies is out of date."""
    shutil.copytree(source, target, symlinks=True, copy_function=shutil.copy)


def _fill_shared_copy(copy: _SharedCopy, unpacked: Path, project: Path, runner: Runner) -> None:
    _copy_folder(unpacked, copy.folder)
    for patch in copy.native.patches:
        _apply_patch(copy, patch, project, runner)
    write_text(copy.entry / _HASHES, json.dumps(_hash_sources(copy, remember=False)))


def _apply_patch(copy: _SharedCopy, patch: str, project: Path, runner: Runner) -> None:
    if not (git := which("git")):
        raise PrerequisiteError(f"the patches of {copy.name} are applied with git. Install it.", origin(patch))
    # Inside a repository, git would take the paths from its top folder and silently skip those outside this one.
    env = {"GIT_DIR": str(copy.entry / "no-repository")}
    words = [git, "-c", "core.autocrlf=false", "apply", "--ignore-whitespace", "--whitespace=nowarn"]
    outcome = runner.run(Command([*words, (project / patch).absolute()], env, copy.folder))
    if not outcome.ok:
        raise WorkError(
            f"{patch} does not apply to {copy.name}:\n\n{outcome.tail}\n\n"
            "Make it with `git diff` in the top folder of this version of the archive.",
            origin(patch),
        )


def _hash_sources(copy: _SharedCopy, *, remember: bool) -> dict[str, str]:
    """Return a hash of each file, by its relative path. Python's bytecode is left out, since any script writes it."""
    files = [
        f"{folder}{os.sep}{name}"
        for folder, _, names in os.walk(copy.folder)
        if not folder.endswith("__pycache__")
        for name in names
    ]
    known = {file: item for file, item in read_record(copy.entry / _SCAN).items() if isinstance(item, list)}
    scan = scan_files(files, known)
    if remember and scan != known:
        with suppress(OSError):  # The cache may be read-only.
            write_text(copy.entry / _SCAN, json.dumps(scan))
    start = len(str(copy.folder)) + 1
    return {file[start:].replace(os.sep, "/"): item[0] for file, item in scan.items()}


def _find_changes(copy: _SharedCopy) -> list[str]:
    """Return the files that were edited, added or removed."""
    old, new = read_record(copy.entry / _HASHES), _hash_sources(copy, remember=True)
    return sorted(file for file in old.keys() | new.keys() if old.get(file) != new.get(file))


def _check_unchanged(copy: _SharedCopy, stamps: Mapping[str, object]) -> None:
    if changed := _find_changes(copy):
        raise WorkError(
            f"{changed[0]} changed during the build, in the sources of {copy.name} that all builds share "
            f"({display(copy.folder)}). Add `writable: true`, so that each cell gets a copy of its own.",
            origin(copy.name),
        )
    if changed_files(stamps):
        raise WorkError(f"another build restored the sources of {copy.name} while this one read them. Build again.")


def _make_own_copy(copy: _SharedCopy, parent: Path, *, dry_run: bool) -> Path:
    """Copy the sources into the cell's folder, under a name that changes with them, so that CMake is run again."""
    folder = parent / copy.entry.name
    record = StepRecord(parent / "copied.json", sources=copy.entry.name)
    if not (dry_run or (record.load() and folder.is_dir())):
        record.discard()
        empty_folder(parent)
        _copy_folder(copy.folder, folder)
        record.save()
    return folder
