"""The folders that a project's build requirements offer to CMake."""

from collections.abc import Mapping
from configparser import ConfigParser, Error
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

# Classic scikit-build declares no entry point, since it puts this folder on the path itself.
_CLASSIC_MODULES = "skbuild/resources/cmake"


@dataclass(frozen=True)
class Offers:
    """Paths start at the environment's site-packages."""

    modules: tuple[str, ...]
    prefixes: tuple[str, ...]
    roots: Mapping[str, str]


def offered_to_cmake(site: Path) -> Offers:
    """The entry points that scikit-build-core defined for this. Each names a package, which is not imported."""
    # importlib.metadata reads the same format, and takes longer to import than a build with nothing to do should.
    points = ConfigParser(delimiters="=", interpolation=None, strict=False)
    points.optionxform = str  # type: ignore[assignment,method-assign]
    for path in sorted(site.glob("*.dist-info/entry_points.txt")):
        with suppress(Error, UnicodeDecodeError):
            points.read(path, encoding="utf-8")

    def folders(group: str) -> dict[str, str]:
        entries = points.items(group) if points.has_section(group) else []
        paths = {name: module.partition(":")[0].strip().replace(".", "/") for name, module in entries}
        return {name: path for name, path in paths.items() if (site / path).is_dir()}

    classic = [_CLASSIC_MODULES] if (site / _CLASSIC_MODULES).is_dir() else []
    modules = (*folders("cmake.module").values(), *classic)
    return Offers(modules, tuple(folders("cmake.prefix").values()), folders("cmake.root"))
