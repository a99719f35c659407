"""Guards against projects that link into their own source folder, where every cell's tree writes the same file.

Ninja takes a newer output for an up-to-date one, so without this a cell would stage another cell's library.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from provisor.support.events import Reporter
from provisor.support.files import read_record, write_text
from provisor.support.locks import cache_entry, locked


@contextmanager
def owning(outputs: Sequence[Path], source: Path, record: Path, reporter: Reporter) -> Iterator[None]:
    """Keeps other builds off `outputs`, and removes any that another tree has linked since this one did."""
    if not outputs:
        yield
        return
    with locked(cache_entry("sources", str(source)), reporter):
        known = read_record(record)
        for path, stamp in stamps(outputs).items():
            if path in known and known[path] != stamp:
                Path(path).unlink()
        try:
            yield
        finally:
            write_text(record, json.dumps(known | stamps(outputs)))


def stamps(files: Iterable[Path]) -> dict[str, list[int]]:
    """What changes when one of the files does."""
    return {str(path): [path.stat().st_mtime_ns, path.stat().st_size] for path in files if path.is_file()}
