"""The folders that a project's build requirements offer to CMake."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from provisor.formats.entry_points import read_entry_points

# Classic scikit-build declares no entry point, since it puts this folder on the path itself.
_CLASSIC_MODULES = "skbuild/resources/cmake"


@dataclass(frozen=True)
class CMakeSearchPaths:
    """Paths start at the environment's site-packages."""

    modules: tuple[str, ...]
    prefixes: tuple[str, ...]
    roots: Mapping[str, str]


def read_search_paths(site: Path) -> CMakeSearchPaths:
    """The entry points that scikit-build-core defined for this. Each names a package, which is not imported."""
    points = read_entry_points(*sorted(site.glob("*.dist-info/entry_points.txt")))

    def folders(group: str) -> dict[str, str]:
        entries = points.get(group, {}).items()
        paths = {name: module.partition(":")[0].strip().replace(".", "/") for name, module in entries}
        return {name: path for name, path in paths.items() if (site / path).is_dir()}

    classic = [_CLASSIC_MODULES] if (site / _CLASSIC_MODULES).is_dir() else []
    modules = (*folders("cmake.module").values(), *classic)
    return CMakeSearchPaths(modules, tuple(folders("cmake.prefix").values()), folders("cmake.root"))
