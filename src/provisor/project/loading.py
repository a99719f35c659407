"""Locates a command's project, its manifest and its template overrides."""

from pathlib import Path

from provisor.manifest.loader import find_manifest, load_manifest
from provisor.manifest.model import Manifest
from provisor.support.templates import Templates


def find_project_folder(manifest: Path) -> Path:
    """Return the manifest's folder, or the current one if that is a project and the former has only manifests."""
    is_alone = all(path.suffix in (".yaml", ".yml", ".md") for path in manifest.parent.glob("*"))
    return Path() if is_alone and (Path() / "CMakeLists.txt").is_file() else manifest.parent


def load_optional_project(project: Path | str | None, manifest: Path | str | None) -> tuple[Path, Manifest | None]:
    """Load the named project, or else the current folder's if it has one, for commands that work on packages."""
    file = Path(manifest) if manifest else None
    folder = Path(project) if project else find_project_folder(file) if file else Path()
    return folder, load_manifest(folder, file) if file or project or find_manifest(folder) else None


def load_templates(folder: Path, manifest: Manifest | None, kind: str = "packaging") -> Templates:
    return Templates(kind, folder / manifest.templates if manifest and manifest.templates else None)


def manifest_path(folder: Path, manifest: Path | str | None) -> Path:
    """Return the manifest's absolute path. Only its folder is resolved, since git knows the file by its own name."""
    file = Path(manifest or find_manifest(folder) or "")
    return file.parent.resolve() / file.name
