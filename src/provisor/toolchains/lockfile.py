"""provisor.lock: every package that a release may fetch, by version and hash. It names no index or mirror."""

import json
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from provisor.support.errors import Location, PrerequisiteError, UsageError
from provisor.support.files import display, read_text, write_text
from provisor.toolchains.packages import ARCHIVE, CONDA, PYPI, LockedPackage, PackageRequest

FORMAT = 1
_HEADER = "# Written by `provisor lock`. Keep it in version control, and do not edit it."
_FIX = "Restore the file, or delete it and run `provisor lock`."
# These become parts of paths, URLs and lines of a requirements file.
_WORD = re.compile(r"[\w!+][\w.!+=-]*")
_CONDA_FILE = re.compile(rf"[a-z0-9_-]+/{_WORD.pattern}\.(conda|tar\.bz2)")


@dataclass(frozen=True)
class Lock:
    path: Path
    hosts: tuple[str, ...]
    """The machines that it is for, if they were chosen. Otherwise it is for all that the manifest calls for."""
    pythons: tuple[str, ...]
    """The Pythons that it is for, where the manifest lists none."""
    pins: Mapping[PackageRequest, Sequence[LockedPackage] | None]
    """None for what the index did not have for that platform, so that the machine's own is used."""


def write_lock(lock: Lock) -> None:
    def line(**fields: object) -> Iterable[str]:
        return (f"{name.replace('_', '-')} = {json.dumps(value, ensure_ascii=False)}" for name, value in fields.items())

    lines = [_HEADER, *line(format=FORMAT, hosts=lock.hosts, pythons=lock.pythons)]
    for want in sorted(lock.pins, key=lambda want: (want.platform, want.what, want.key)):
        lines += ["", "[[pins]]", *line(what=want.what, source=want.source, platform=want.platform, specs=want.specs)]
        lines += line(python=want.python) if want.python else ()
        lines += () if want.with_dependencies else line(dependencies=False)
        if (packages := lock.pins[want]) is None:
            lines += line(available=False)
            continue
        lines.append("packages = [")
        for item in packages:
            if not (item.sha256 or (item.file and want.source == PYPI)):
                raise PrerequisiteError(
                    f"cannot pin {item.name}: its index gives no SHA-256, and the file could not be read. "
                    "Upgrade uv, or put the index's login in .netrc.",
                    want.where,
                )
            fields = line(name=item.name, version=item.version, **({"file": item.file} if item.file else {}))
            lines.append(
                f"  {{ {', '.join([*fields, *line(sha256=item.sha256, size=item.size, license=item.license)])} }},"
            )
        lines.append("]")
    write_text(lock.path, "\n".join(lines) + "\n")


def read_lock(path: Path) -> Lock | None:
    if not path.exists():
        return None
    text, file = read_text(path), display(path)

    def at(position: int) -> Location:
        return Location(file, text.count("\n", 0, position) + 1)

    if conflict := re.search("^<{7}", text, re.M):
        raise UsageError(f"a merge left a conflict here. {_FIX}", at(conflict.start()))
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        line = re.search(r"at line (\d+)", str(error))
        where = Location(file, int(line[1])) if line else at(len(text))
        raise UsageError(f"this is not TOML: {str(error).partition(' (at ')[0]}. {_FIX}", where) from None
    if document.get("format") != FORMAT:
        newer = isinstance(document.get("format"), int)
        cause = f"this release reads format {FORMAT} only. Upgrade Provisor." if newer else f"it is not a lock. {_FIX}"
        raise UsageError(cause, at(max(0, text.find("\nformat") + 1)))
    starts, position, pins = [match.start() for match in re.finditer(r"^[ \t]*\[\[pins\]\]", text, re.M)], 0, {}
    try:
        hosts, pythons = _texts(document.get("hosts", [])), _texts(document.get("pythons", []))
        for index, table in enumerate(document.get("pins", ())):
            position = starts[index] if index < len(starts) else 0
            want, packages = _want(table), []
            for entry in table["packages"] if table.get("available", True) else ():
                position = max(position, text.find(f'name = "{entry.get("name")}"', position))
                packages.append(_package(entry, want))
            pins[want] = packages if table.get("available", True) else None
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"lacks {error}" if isinstance(error, KeyError) else f"is damaged: {error}"
        raise UsageError(f"this entry {cause}. {_FIX}", at(position)) from None
    return Lock(path, hosts, pythons, pins)


def _texts(value: object) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ValueError(f"{value!r} is not a list of texts")
    return tuple(value)


def _want(table: dict[str, Any]) -> PackageRequest:
    if table["source"] not in (CONDA, PYPI, ARCHIVE):
        raise ValueError(f"{table['source']!r} is not a source")
    what, platform, python = _texts([table["what"], table["platform"], table.get("python", "")])
    return PackageRequest(
        what, table["source"], platform, _texts(table["specs"]), python or None, bool(table.get("dependencies", True))
    )


def _package(entry: dict[str, Any], want: PackageRequest) -> LockedPackage:
    name, version, file, licence = _texts([entry["name"], entry["version"], entry.get("file", ""), entry["license"]])
    hashes = tuple(digest.lower() for digest in _texts(entry["sha256"]))
    if not all(re.fullmatch("[0-9a-f]{64}", digest) for digest in hashes) or not (
        hashes or (file and want.source == PYPI)
    ):
        raise ValueError("a SHA-256 has 64 hexadecimal digits")
    is_file = _CONDA_FILE.fullmatch(file) if want.source == CONDA else not re.search(r"\s", file)
    if not (is_file and _WORD.fullmatch(name) and _WORD.fullmatch(version or "0")):
        raise ValueError("its name, version or file is not one")
    return LockedPackage(name, version, file, hashes, int(entry["size"]), licence)
