"""What a wheel holds besides the stage and the Python packages: `wheel.files` and `wheel.generate`."""

from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from packaging.version import Version

from provisor.manifest.values import origin
from provisor.pack.contents import source_files
from provisor.support.errors import UsageError


def added_files(folder: Path, files: Mapping[str, str]) -> dict[str, Path]:
    """A file takes the name that it is given, and a folder's contents go below that name."""
    return {
        _file_name(PurePosixPath(target, name.partition("/")[2]), target): path
        for target, source in files.items()
        for name, path in source_files(folder / source, source).items()
    }


def generated_files(texts: Mapping[str, str], version: Version) -> dict[str, bytes]:
    return {
        _file_name(PurePosixPath(name), name): text.replace("{version}", str(version)).encode()
        for name, text in texts.items()
    }


def _file_name(path: PurePosixPath, written: str) -> str:
    if not path.name:
        raise UsageError(f'"{written}" is the top of the wheel. Give the file a name.', origin(written))
    return path.as_posix()
