"""Finds the project that a command is about, and the templates that it replaces."""

from pathlib import Path

from provisor.manifest.loader import find_manifest, load_manifest
from provisor.manifest.model import Manifest
from provisor.support.templates import Templates


def find_project_folder(manifest: Path) -> Path:
    """The manifest's own folder, unless that holds nothing but manifests and the current one is a project."""
    is_alone = all(path.suffix in (".yaml", ".yml", ".md") for path in manifest.parent.glob("*"))
    return Path() if is_alone and (Path() / "CMakeLists.txt").is_file() else manifest.parent


def load_optional_project(project: Path | str | None, manifest: Path | str | None) -> tuple[Path, Manifest | None]:
    """For a command that works on packages: the project that is named, or else the current folder's if it has one."""
    file = Path(manifest) if manifest else None
    folder = Path(project) if project else find_project_folder(file) if file else Path()
    return folder, load_manifest(folder, file) if file or project or find_manifest(folder) else None


def project_templates(folder: Path, manifest: Manifest | None, kind: str = "packaging") -> Templates:
    return Templates(kind, folder / manifest.templates if manifest and manifest.templates else None)


def manifest_path(folder: Path, manifest: Path | str | None) -> Path:
    """Links are followed up to its folder only, since git knows the file by its own name."""
    file = Path(manifest or find_manifest(folder) or "")
    return file.parent.resolve() / file.name
