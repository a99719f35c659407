"""Reading files as people save them, and writing files so that none is ever half there."""

import codecs
import errno
import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from provisor.support.errors import Location, UsageError

MAX_TEXT_BYTES = 1024 * 1024


def display(path: Path) -> str:
    """The path as a user would type it from the current folder."""
    absolute = path.absolute()
    return str(absolute.relative_to(Path.cwd()) if absolute.is_relative_to(Path.cwd()) else absolute)


def size_text(size: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"


def read_text(path: Path, named_at: Location | None = None) -> str:
    """A text file that the user wrote, in UTF-8 or UTF-16, with any line ends."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {display(path)}: {error.strerror}. Check the path.", named_at) from None
    if len(data) > MAX_TEXT_BYTES:
        raise UsageError("the file is past the limit of 1 MiB. Check the path.", Location(display(path)))
    try:
        text = data.decode("utf-16" if data[:2] in (codecs.BOM_LE, codecs.BOM_BE) else "utf-8-sig")
    except UnicodeDecodeError as error:
        where = Location(display(path), data.count(b"\n", 0, error.start) + 1)
        raise UsageError("this line is not UTF-8 text. Save the file as UTF-8.", where) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write, which takes the place of `path` only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")


def deliver(moves: Iterable[tuple[Path, Path]]) -> None:
    """Puts each (source, target) in place, after all of them have arrived whole on the target's disk."""
    with ExitStack() as stack:
        for source, target in moves:
            partial = stack.enter_context(replacing(target))
            try:
                source.replace(partial)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                shutil.copyfile(source, partial)


def empty_folder(path: Path) -> Path:
    """Makes one of Provisor's own folders exist and hold nothing."""
    if path.exists():
        shutil.rmtree(path)
    path.mkdir(parents=True)
    return path


def walk_files(root: Path) -> list[Path]:
    """Every file below `root`, in a fixed order. Links are followed, except in a circle."""
    found: list[Path] = []
    for folder, subfolders, names in os.walk(root, followlinks=True):
        real = Path(folder).resolve()
        subfolders[:] = [name for name in subfolders if not real.is_relative_to((real / name).resolve())]
        found += [path for name in names if (path := Path(folder, name)).is_file()]
    return sorted(found)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def local_path(url: str) -> Path | None:
    """The path that a file:// URL names, or None for any other text."""
    from urllib.request import url2pathname

    return Path(url2pathname(url.removeprefix("file://"))) if url.startswith("file://") else None


def cache_dir() -> Path:
    if moved := os.environ.get("PROVISOR_CACHE_DIR"):
        return Path(moved).expanduser().absolute()
    from platformdirs import user_cache_path

    return user_cache_path("provisor", appauthor=False)


def data_dir(name: str) -> Path:
    """Where `cmake/` or `packaging/` is: inside the installed package, or at the top of a checkout."""
    package = Path(__file__).resolve().parents[1]
    installed = package / "data" / name
    return installed if installed.is_dir() else package.parents[1] / name
