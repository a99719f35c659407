"""The only module that imports delocate: how it finds the library that an install name stands for."""

from collections.abc import Sequence
from pathlib import Path

from provisor.support.errors import PrerequisiteError


def locate(install_name: str, user: Path, rpaths: Sequence[str]) -> Path | None:
    """Where dyld would find it on this machine, with DYLD_LIBRARY_PATH and its fallback."""
    try:
        from delocate import libsana, tools
    except ImportError:
        raise PrerequisiteError("bundling for macOS needs delocate. Run `pip install delocate`.") from None
    try:
        if install_name.startswith("@"):
            folders = [*rpaths, *tools.get_environment_variable_paths()]
            path = Path(libsana.resolve_dynamic_paths(install_name, folders, user.parent))
        else:
            path = Path(libsana.search_environment_for_lib(install_name))
    except libsana.DependencyNotFound:
        return None
    return path if path.is_file() else None
