"""The release index: which files a checked release has, with their hashes. It is a stored format."""

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from provisor.support.errors import Location, UsageError
from provisor.support.files import display, write_text

FORMAT = 1
INDEX_FILE = "release.json"
CHECKSUMS_FILE = "SHA256SUMS"
REPORT_FILE = "report.html"
OWN_FILES = (INDEX_FILE, CHECKSUMS_FILE, REPORT_FILE)
CHECK_AGAIN = "Run `provisor release` on the folder again."


@dataclass(frozen=True, kw_only=True)
class IndexedFile:
    file: str
    """Its path in the folder, with forward slashes. Only an extra file may lie in a subfolder."""
    kind: str
    """A package kind, or "extra"."""
    name: str | None
    version: str | None
    size: int
    sha256: str
    cuda: int | None = None
    """The CUDA major that it was built for."""
    signed: bool = False
    signature_of: str | None = None
    """For a file that the signing command left beside a package, that package's file."""


@dataclass(frozen=True, kw_only=True)
class Tool:
    name: str
    version: str | None = None
    type: str = "application"
    files: tuple[str, ...] = ()
    """The packages that it had a part in."""


@dataclass(frozen=True, kw_only=True)
class Signing:
    """One run of the signing command. It is kept, whatever else fails, so that nothing is signed twice."""

    file: str
    unsigned_sha256: str
    sha256: str
    sidecars: tuple[tuple[str, str], ...] = ()
    """The name and the hash of each file that the command left beside the package."""


@dataclass(frozen=True, kw_only=True)
class Index:
    name: str
    version: str
    commit: str | None
    ok: bool
    """Whether every check passed. Nothing may be published otherwise."""
    nightly: bool
    artifacts: tuple[IndexedFile, ...]
    toolchains: tuple[Tool, ...] = ()
    previous: str | None = None
    """The version that it was compared with."""
    signings: tuple[Signing, ...] = ()
    rebuilt: str | None = None
    """The hash of the sdist that has been built into a wheel."""

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **json.loads(json.dumps(asdict(self)))}


def write_index(folder: Path, index: Index) -> Path:
    write_text(folder / INDEX_FILE, json.dumps(index.to_json(), indent=2) + "\n")
    return folder / INDEX_FILE


def write_checksums(folder: Path, index: Index) -> None:
    """As `sha256sum --check` reads them."""
    write_text(folder / CHECKSUMS_FILE, "".join(f"{item.sha256}  {item.file}\n" for item in index.artifacts))


def read_index(folder: Path) -> Index:
    """Fields that a later Provisor adds to this format are passed over."""
    path = folder / INDEX_FILE
    if not folder.is_dir():
        raise UsageError(f"there is no folder {display(folder)}. Check the path.")
    if not path.is_file():
        raise UsageError(f"{display(folder)} has no {INDEX_FILE}. Run `provisor release` on the folder first.")
    try:
        return _index(json.loads(path.read_bytes()))
    except json.JSONDecodeError as error:
        where = Location(display(path), error.lineno, error.colno)
        raise UsageError(f"this is not JSON: {error.msg}. {CHECK_AGAIN}", where) from None
    except (UnicodeDecodeError, RecursionError):
        raise UsageError(f"this is not JSON. {CHECK_AGAIN}", Location(display(path))) from None
    except ValueError as error:
        raise UsageError(f"{error}. {CHECK_AGAIN}", Location(display(path))) from None


def _field(entry: object, name: str, kind: type, *, optional: bool = False) -> Any:
    if not isinstance(entry, dict):
        raise ValueError(f'what should hold "{name}" is not an object')
    value = entry.get(name)
    if type(value) is not kind and not (optional and value is None):
        raise ValueError(f'"{name}" is {"missing" if value is None else "of the wrong type"}')
    return value


def _index(document: object) -> Index:
    if (number := _field(document, "format", int)) != FORMAT:
        raise ValueError(f"the index has format {number}, and this Provisor reads format {FORMAT}")
    return Index(
        name=_field(document, "name", str),
        version=_field(document, "version", str),
        commit=_field(document, "commit", str, optional=True),
        ok=_field(document, "ok", bool),
        nightly=bool(_field(document, "nightly", bool, optional=True)),
        artifacts=tuple(map(_file, _field(document, "artifacts", list))),
        toolchains=tuple(map(_tool, _field(document, "toolchains", list, optional=True) or ())),
        previous=_field(document, "previous", str, optional=True),
        signings=tuple(map(_signing, _field(document, "signings", list, optional=True) or ())),
        rebuilt=_field(document, "rebuilt", str, optional=True),
    )


def is_inner_path(file: str) -> bool:
    """On every system, and in a line of SHA256SUMS."""
    return file.isprintable() and not re.search(r"^[A-Za-z]:|\\", file) and not {"", ".", ".."} & set(file.split("/"))


def _signing(entry: object) -> Signing:
    sidecars = []
    for pair in _field(entry, "sidecars", list):
        match pair:
            case [str(name), str(sha256)] if is_inner_path(name):
                sidecars.append((name, sha256))
            case _:
                raise ValueError('"sidecars" does not hold names and hashes')
    file, unsigned, signed = (_field(entry, name, str) for name in ("file", "unsigned_sha256", "sha256"))
    return Signing(file=file, unsigned_sha256=unsigned, sha256=signed, sidecars=tuple(sidecars))


def _file(entry: object) -> IndexedFile:
    file, sha256 = _field(entry, "file", str), _field(entry, "sha256", str)
    if not is_inner_path(file):
        raise ValueError(f"{json.dumps(file)} is not a path inside the folder")
    if not re.fullmatch("[0-9a-f]{64}", sha256):
        raise ValueError(f"the hash of {json.dumps(file)} is not a SHA-256")
    return IndexedFile(
        file=file,
        kind=_field(entry, "kind", str),
        name=_field(entry, "name", str, optional=True),
        version=_field(entry, "version", str, optional=True),
        size=_field(entry, "size", int),
        sha256=sha256,
        cuda=_field(entry, "cuda", int, optional=True),
        signed=bool(_field(entry, "signed", bool, optional=True)),
        signature_of=_field(entry, "signature_of", str, optional=True),
    )


def _tool(entry: object) -> Tool:
    return Tool(
        name=_field(entry, "name", str),
        version=_field(entry, "version", str, optional=True),
        type=_field(entry, "type", str, optional=True) or "application",
        files=tuple(map(str, _field(entry, "files", list, optional=True) or ())),
    )
