"""Keeps one cell's build from seeing the files that another's wrote among the project's sources."""

import filecmp
import json
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from provisor.cmake.file_api import Configured
from provisor.support.events import Reporter
from provisor.support.files import read_record, write_text
from provisor.support.locks import cache_entry, locked
from provisor.support.ownership import remove_file
from provisor.support.state import Scan, changed_files, compare_scans, scan_files, stamp_files

_CLOCK_TICK = 0.02
"""How many seconds a file's time may lag behind the clock."""


@contextmanager
def lock_in_source_outputs(
    configured: Configured,
    tree: Path,
    source: Path,
    needed: Collection[str],
    unbuilt: Collection[str],
    list_sources: Callable[[], list[str]],
    reporter: Reporter,
) -> Iterator[None]:
    """Remove other trees' outputs from the sources, let the block build, and record this tree's.

    These are the files that the project links there, and its copies of built binaries. Ninja takes a newer output
    for an up-to-date one, and a wheel takes every file of a Python package, so either would ship another cell's
    library. A file is removed only while it has the contents that a build gave it. The block may add to `unbuilt`
    the outputs that it did not ask for, which are removed too.

    `needed` is what the block links there. A target that is never built takes no lock, so it delays no other build.
    """
    possible, entry = set(map(str, configured.outside_outputs)), cache_entry("sources", str(source))
    shared_file, own_file = entry.with_suffix(".json"), tree / "provisor-outputs.json"
    copies_file = tree / "provisor-copies.json"
    own, copies = read_record(own_file), read_record(copies_file)
    # What this tree linked for other targets stays, until a package must be without it.
    outputs = {*needed, *(file for file, stamp in stamp_files(possible).items() if own.get(file) == stamp)}
    with locked(entry, reporter) if outputs else nullcontext():
        shared = read_record(shared_file)
        for path in changed_files(own):
            if str(path) in outputs:
                remove_file(path)
        live = {file for file, original in copies.items() if Path(original) in configured.inside_outputs}
        _remove_unchanged(shared.keys() - outputs - live, shared)
        for file in live:
            if not _is_copy(file, copies[file]):
                remove_file(Path(copies[file]))  # Linking it again also runs the command that copies it.
        before, started = stamp_files(configured.inside_outputs), time.time() - _CLOCK_TICK
        others = stamp_files(possible - outputs)
        try:
            yield
        finally:
            # A test or a custom command may have built one of the other targets.
            outputs |= {file for file, stamp in stamp_files(possible - outputs).items() if others.get(file) != stamp}
            _remove_unchanged({*unbuilt, *(file for file in live if not Path(copies[file]).exists())}, shared)
            built = stamp_files(configured.inside_outputs)
            linked = {Path(file).name: file for file, stamp in built.items() if before.get(file) != stamp}
            found = {file: copies[file] for file in live if _is_copy(file, copies[file])}
            for file in list_sources() if linked else ():
                if (original := linked.get(Path(file).name)) and _is_copy(file, original):
                    # An equal file that was there before, and that no build wrote, is the user's.
                    status = Path(file).stat()
                    if file in live or max(status.st_ctime, status.st_mtime) >= started:
                        found[file] = original
            if found != copies:
                write_text(copies_file, json.dumps(found))
            if outputs:
                write_text(own_file, json.dumps(own | stamp_files(outputs)))
            if (now := scan_files([*outputs, *found], shared)) != shared:
                write_text(shared_file, json.dumps(now))


def _remove_unchanged(files: set[str], recorded: Scan) -> None:
    known = {file: recorded[file] for file in files & recorded.keys()}
    for file in known.keys() - compare_scans(known, scan_files(known, known)):
        remove_file(Path(file))


def _is_copy(file: str, original: str) -> bool:
    return Path(file).is_file() and Path(original).is_file() and filecmp.cmp(file, original, shallow=False)
