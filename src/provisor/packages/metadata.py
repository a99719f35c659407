"""Writes Python's core metadata, using the PyPA's pyproject-metadata."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from pyproject_metadata import ConfigurationError, StandardMetadata

from provisor.formats.wheel import WheelName
from provisor.formats.writing import Source
from provisor.manifest.project import Document, Project
from provisor.manifest.section import Section, written_items
from provisor.manifest.values import origin
from provisor.project.contents import collect_licenses
from provisor.support.about import __version__
from provisor.support.errors import UsageError
from provisor.support.files import read_text

_README_TYPES = {".md": "text/markdown", ".markdown": "text/markdown", ".rst": "text/x-rst"}
_MIN_METADATA_VERSION = "2.4"  # The first with License-File.


def _readme_document(project: Project, folder: Path) -> Document | None:
    if (written := project.readme) is None:
        written = next((name for name in ("README.md", "README.rst") if os.path.lexists(folder / name)), None)
    return Document(file=written) if isinstance(written, str) else written


def readme_file(project: Project, folder: Path) -> str | None:
    document = _readme_document(project, folder)
    return document.file if document else None


def read_readme(project: Project, folder: Path) -> tuple[str, str] | None:
    """Return the long description and its media type."""
    document = _readme_document(project, folder)
    if document is None:
        return None
    text = read_text(folder / document.file, origin(document.file)) if document.file else document.text or ""
    return text, document.content_type or _README_TYPES.get(Path(document.file or "").suffix.lower(), "text/plain")


def license_expression(project: Project) -> str | None:
    if not isinstance(project.license, str):
        return None
    try:
        return canonicalize_license_expression(project.license)
    except InvalidLicenseExpression:
        raise UsageError(
            f'"{project.license}" is not an SPDX licence expression. Write one such as MIT or Apache-2.0, '
            "or LicenseRef-Proprietary for a licence of your own.",
            origin(project.license),
        ) from None


def render_core_metadata(
    project: Project,
    folder: Path,
    name: str,
    version: Version,
    extras: Mapping[str, Sequence[str]],
    dynamic: Sequence[str] = (),
) -> bytes:
    """Return the METADATA file. `extras` add to the project's own; `dynamic` lists an sdist's Dynamic fields."""
    table = {
        key: value
        for key, value in _to_plain_data(project).items()
        if key not in ("dynamic", "license-files", "readme")
    }
    table |= {"name": str(name), "version": str(version)}
    if project.description:
        table["description"] = " ".join(project.description.split())
    if (found := read_readme(project, folder)) and found[0]:
        table["readme"] = {"text": str(found[0]), "content-type": str(found[1])}
    if expression := license_expression(project):
        table["license"] = expression
    elif isinstance(project.license, Document) and project.license.file:
        table["license"] = {"text": read_text(folder / project.license.file, origin(project.license.file))}
    merged: dict[str, list[str]] = {}
    for extra, requirements in (*project.optional_dependencies.items(), *extras.items()):
        merged.setdefault(canonicalize_name(extra), []).extend(map(str, requirements))
    table["dependencies"] = _rename_self_references(project.dependencies, project.name, name)
    table["optional-dependencies"] = {
        extra: _rename_self_references(dict.fromkeys(texts), project.name, name) for extra, texts in merged.items()
    }

    try:
        with warnings.catch_warnings(action="ignore"):
            metadata = StandardMetadata.from_pyproject({"project": table}, folder)
            metadata.metadata_version = max(metadata.auto_metadata_version, _MIN_METADATA_VERSION)
            message = metadata.as_rfc822()
    except ConfigurationError as error:
        field = (error.key or "").removeprefix("project.").partition(".")[0].partition("[")[0].replace("-", "_")
        raise UsageError(f"{str(error).rstrip('.')}. Correct that field.", project.origins.get(field)) from None
    for path in collect_licenses(folder, project):
        message["License-File"] = path
    for field in dynamic:
        message["Dynamic"] = field
    return message.as_bytes()


def common_dist_info(folder: Path, project: Project, name: WheelName, metadata: bytes) -> dict[str, Source]:
    """Return the .dist-info files that every wheel has, by their paths in the wheel."""
    lines = ["Wheel-Version: 1.0", f"Generator: provisor {__version__}"]
    lines += [f"Root-Is-Purelib: {str(name.platforms == ('any',)).lower()}", *(f"Tag: {tag}" for tag in name.tags)]
    files: dict[str, Source] = {
        **{f"licenses/{path}": file for path, file in collect_licenses(folder, project).items()},
        "METADATA": metadata,
        "WHEEL": "".join(f"{line}\n" for line in lines).encode(),
    }
    return {f"{name.stem}.dist-info/{path}": source for path, source in files.items()}


def render_entry_points(project: Project) -> bytes:
    groups = {"console_scripts": project.scripts, "gui_scripts": project.gui_scripts, **project.entry_points}
    return "\n".join(
        "".join([f"[{group}]\n", *(f"{name} = {target}\n" for name, target in entries.items())])
        for group, entries in groups.items()
        if entries
    ).encode()


def _rename_self_references(requirements: Iterable[str], project: str, name: str) -> list[str]:
    """Point references to the project's own extras at this flavor, or they would install another flavor."""
    parsed = [Requirement(text) for text in requirements]
    for requirement in parsed:
        if requirement.extras and canonicalize_name(requirement.name) == canonicalize_name(project):
            requirement.name = name
    return [str(requirement) for requirement in parsed]


def _to_plain_data(value: object) -> Any:
    if isinstance(value, Section):
        return {key: _to_plain_data(item) for key, item in written_items(value) if item is not None}
    if isinstance(value, Mapping):
        return {str(key): _to_plain_data(item) for key, item in value.items()}
    return [_to_plain_data(item) for item in value] if isinstance(value, tuple) else str(value)
