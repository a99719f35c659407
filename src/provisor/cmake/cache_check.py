"""Holds CMake's cache against what was asked for."""

from collections.abc import Mapping
from pathlib import PurePath

_TRUE = {"1", "ON", "YES", "TRUE", "Y"}
_FALSE = {"0", "OFF", "NO", "FALSE", "N", "IGNORE", "NOTFOUND", ""}


def check_cmake_cache(wanted: Mapping[str, str], cache: Mapping[str, str]) -> dict[str, str | None]:
    """The variables that the cache lacks or has another value for, with the value that it has."""
    return {name: cache.get(name) for name, value in wanted.items() if not _agrees(name, value, cache.get(name))}


def _agrees(name: str, wanted: str, cached: str | None) -> bool:
    if cached is None:
        return False
    if wanted.strip() == cached.strip() or any({wanted.upper(), cached.upper()} <= kind for kind in (_TRUE, _FALSE)):
        return True
    if "FLAGS" in name or name.endswith("_PATH"):
        # Projects add to these.
        return set(wanted.replace(";", " ").split()) <= set(cached.replace(";", " ").split())
    # CMake makes a program's name or a relative path absolute.
    parts = tuple(part for part in PurePath(wanted).parts if part != "..")
    return bool(parts) and PurePath(cached).is_absolute() and PurePath(cached).parts[-len(parts) :] == parts
