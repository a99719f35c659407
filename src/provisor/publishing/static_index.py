"""A Python index that any file server can serve, as HTML (PEP 503) and JSON (PEP 691).

The top lists every file; `cpu/` those without CUDA; and `cu12/` those and the ones for CUDA 12. A file is stored
once, in its project's folder at the top. That folder's index.json is the record from which all pages are made.
"""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from packaging.metadata import parse_email

from provisor.publishing.delivery import Presence
from provisor.publishing.packages import PublishFile
from provisor.support.errors import Location, UsageError
from provisor.support.events import Reporter
from provisor.support.files import display, replacing, sha256_of
from provisor.support.locks import cache_entry, locked
from provisor.support.ownership import check_replaceable
from provisor.support.templates import Templates

Record = dict[str, Any]
"""A file's entry on a JSON page. PEP 700 leaves the keys that start with "_" to the index."""
_META = {"api-version": "1.1", "_generator": "provisor"}
_SUBINDEX = re.compile(r"cpu|cu\d+")
_FIX = "Move it away, or give the static index a folder of its own."
_REQUIRED = {"filename": str, "url": str, "hashes": dict, "_version": str}


def _write(path: Path, data: bytes) -> None:
    """Write a file only if it differs, so that it keeps its date and a sync does not send it again."""
    if not (path.is_file() and path.read_bytes() == data):
        with replacing(path) as partial:
            partial.write_bytes(data)


def _write_json(folder: Path, **fields: object) -> None:
    _write(folder / "index.json", (json.dumps({"meta": _META, **fields}, indent=1) + "\n").encode())


def _write_project(folder: Path, records: Sequence[Record]) -> None:
    versions = list(dict.fromkeys(record["_version"] for record in records))
    _write_json(folder, name=folder.name, versions=versions, files=records)


def _read(folder: Path) -> Any:
    """Return a folder's JSON page or None. Raise if Provisor did not write it, so that it is never overwritten."""
    path = folder / "index.json"
    if not path.is_file() and not (folder / "index.html").is_file():
        return None
    try:
        page = json.loads(path.read_bytes())
        files = page.get("files", ())
        if page["meta"]["_generator"] == _META["_generator"] and all(
            isinstance(item[key], kind) and isinstance(item["hashes"]["sha256"], str) and int(item["_cuda"] or 0) >= 0
            for item in files
            for key, kind in _REQUIRED.items()
        ):
            return page
    except json.JSONDecodeError as error:
        where = Location(display(path), error.lineno, error.colno)
        raise UsageError(f"this is not JSON: {error.msg}. Correct it, or restore the file.", where) from None
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
        pass
    raise UsageError(
        f"{display(folder)} has an index page that is corrupt, or that `provisor publish` did not write. "
        "Restore it, or give the static index a folder of its own."
    )


def _read_records(folder: Path) -> list[Record]:
    return list((_read(folder) or {}).get("files", ()))


def _link(record: Record) -> dict[str, object]:
    attributes = {"href": f"{record['url']}#sha256={record['hashes']['sha256']}"}
    if record.get("requires-python"):
        attributes["data-requires-python"] = record["requires-python"]
    if isinstance(metadata := record.get("core-metadata"), dict):
        attributes["data-core-metadata"] = f"sha256={metadata.get('sha256')}"
    if yanked := record.get("yanked"):
        attributes["data-yanked"] = "" if yanked is True else yanked
    return {"text": record["filename"], "attributes": attributes}


class StaticIndex:
    kind = "static-index"
    package_kinds: tuple[str, ...] = ("wheel", "sdist")

    def __init__(self, folder: Path, templates: Templates, reporter: Reporter) -> None:
        self.place, self._root = display(folder), folder
        self._templates, self._reporter = templates, reporter
        self._order: dict[str, None] = {}

    def _lock(self) -> AbstractContextManager[None]:
        return locked(cache_entry("locks", str(self._root.resolve())), self._reporter)

    def find(self, package: PublishFile) -> Presence:
        if _SUBINDEX.fullmatch(package.name):
            raise UsageError(f'a static index keeps the name "{package.name}" for a folder. Rename the wheel.')
        _read(self._root)
        self._check_subindexes(package)
        self._order[package.name] = None
        path = self._root / package.name / package.file
        listed = [item["hashes"]["sha256"] for item in _read_records(path.parent) if item["filename"] == package.file]
        if package.kind == "wheel" and not listed:
            check_replaceable(Path(f"{path}.metadata"), lambda data: b"Metadata-Version:" in data, _FIX)
        stored = [sha256_of(path)] if path.is_file() else []
        if {*listed, *stored} - {package.sha256}:
            return Presence.OTHER
        return Presence.SAME if listed and stored else Presence.ABSENT

    def _check_subindexes(self, package: PublishFile) -> None:
        """Raise before anything is stored, if a page of the package's own subindex is someone else's."""
        for name in ["cpu", *([f"cu{package.cuda}"] if package.cuda else [])]:
            _read(self._root / name)
            _read(self._root / name / package.name)

    def sign_in(self) -> None:
        self._root.mkdir(parents=True, exist_ok=True)

    def put(self, package: PublishFile) -> bool:
        folder = self._root / package.name
        record: Record = {
            "filename": package.file,
            "url": quote(package.file),
            "hashes": {"sha256": package.sha256},
            "size": package.size,
            "_version": package.version,
            "_cuda": package.cuda,
        }
        if pythons := parse_email(package.metadata)[0].get("requires_python"):
            record["requires-python"] = pythons
        with self._lock():
            if self.find(package) is not Presence.ABSENT:
                return False
            package.copy_to(folder / package.file)
            if package.kind == "wheel":  # PEP 658: a resolver need not download the wheel.
                _write(folder / f"{package.file}.metadata", package.metadata)
                record["core-metadata"] = {"sha256": hashlib.sha256(package.metadata).hexdigest()}
            records = {package.file: record} | {item["filename"]: item for item in _read_records(folder)}
            _write_project(folder, [records[name] for name in sorted(records)])
        return True

    def finish(self) -> None:
        with self._lock():
            names = [*self._order, *sorted(path.parent.name for path in self._root.glob("*/index.json"))]
            projects = {name: _read_records(self._root / name) for name in names if not _SUBINDEX.fullmatch(name)}
            majors = sorted({item["_cuda"] for records in projects.values() for item in records if item["_cuda"]})
            subindexes = {"cpu": None} | {f"cu{major}": major for major in majors}
            for subindex, major in subindexes.items():
                selected = {
                    name: [item | {"url": f"../../{name}/{item['url']}"} for item in kept]
                    for name, records in projects.items()
                    if (kept := [item for item in records if item["_cuda"] in (None, major)])
                }
                self._write_pages(self._root / subindex, selected, ())
            self._write_pages(self._root, projects, tuple(subindexes))

    def _write_pages(self, folder: Path, projects: Mapping[str, Sequence[Record]], subindexes: Sequence[str]) -> None:
        def write_html(target: Path, title: str, links: Sequence[object], subindexes: Sequence[str] = ()) -> None:
            page = self._templates.render("simple.html", title=title, links=links, views=subindexes)
            _write(target / "index.html", page)

        for target in (folder, *(folder / name for name in projects)):
            _read(target)
        for name, records in projects.items():
            _write_project(folder / name, records)
            write_html(folder / name, f"Files of {name}", [_link(record) for record in records])
        names = sorted(projects)
        _write_json(folder, projects=[{"name": name} for name in names])
        write_html(
            folder, "Projects", [{"text": name, "attributes": {"href": f"{name}/"}} for name in names], subindexes
        )
