"""What the three systems' repairs share: reading, naming and copying a binary, and their result."""

import hashlib
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from provisor.formats.archive import FormatError
from provisor.formats.binaries import read_binary
from provisor.formats.binary import Binary
from provisor.platforms.targets import Target


@dataclass(frozen=True)
class Repaired:
    files: dict[str, Path]
    tags: tuple[str, ...]
    """Empty when there is no binary among the files."""
    bundled: tuple[str, ...]


def target_of(system: str, machine: str) -> Target:
    return Target(f"{system}-{machine}", system, "aarch64" if machine == "arm64" else machine)


def read_for(path: Path, target: Target) -> Binary | None:
    """The file, or its slice, if it is a native library or program for `target`. A damaged one is the validator's."""
    try:
        with path.open("rb") as file:
            slices = read_binary(file)
    except (FormatError, OSError):
        return None
    native = [one for one in slices if one.kind != "object" and not one.managed]
    return next((one for one in native if target.has_format(one) and one.machine == target.machine), None)


def unique_name(name: str, contents: Iterable[Path], salt: str = "") -> str:
    """A file name with a hash in it, so that two packages' different copies never stand in for each other.

    For one file and no salt, it is the name that auditwheel gives.
    """
    digest = hashlib.sha256(salt.encode())
    for path in contents:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    stem, dot, rest = name.partition(".")
    return f"{stem}-{digest.hexdigest()[:8]}{dot}{rest}"


def writable_copy(source: Path, copy: Path) -> Path:
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, copy)
    copy.chmod(source.stat().st_mode | 0o600)
    return copy
