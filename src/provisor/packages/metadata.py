"""Core metadata, by way of the PyPA's own implementation."""

import warnings
from collections.abc import Mapping, Sequence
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
from provisor.manifest.section import Section, given
from provisor.manifest.values import origin
from provisor.project.contents import license_files
from provisor.support.about import __version__
from provisor.support.errors import UsageError
from provisor.support.files import read_text

_README_TYPES = {".md": "text/markdown", ".markdown": "text/markdown", ".rst": "text/x-rst"}
_OLDEST_METADATA = "2.4"  # The first with License-File.


def _readme_document(project: Project, folder: Path) -> Document | None:
    written = project.readme
    if written is None:
        written = next((name for name in ("README.md", "README.rst") if (folder / name).is_file()), None)
    return Document(file=written) if isinstance(written, str) else written


def readme_file(project: Project, folder: Path) -> str | None:
    document = _readme_document(project, folder)
    return document.file if document else None


def readme(project: Project, folder: Path) -> tuple[str, str] | None:
    """The long description and its media type."""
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


def core_metadata(
    project: Project,
    folder: Path,
    name: str,
    version: Version,
    extras: Mapping[str, Sequence[str]],
    dynamic: Sequence[str] = (),
) -> bytes:
    """The METADATA file. `extras` add to the project's own. In an sdist, a wheel may differ in the `dynamic` fields."""
    table = {key: _plain(value) for key, value in given(project) if value is not None}
    for key in ("dynamic", "license-files", "readme"):
        table.pop(key, None)
    table |= {"name": str(name), "version": str(version)}
    if project.description:
        table["description"] = " ".join(project.description.split())
    if (found := readme(project, folder)) and found[0]:
        table["readme"] = {"text": str(found[0]), "content-type": str(found[1])}
    if expression := license_expression(project):
        table["license"] = expression
    elif isinstance(project.license, Document) and project.license.file:
        table["license"] = {"text": read_text(folder / project.license.file, origin(project.license.file))}
    merged: dict[str, list[str]] = {}
    for extra, requirements in (*project.optional_dependencies.items(), *extras.items()):
        merged.setdefault(canonicalize_name(extra), []).extend(map(str, requirements))
    table["optional-dependencies"] = {extra: list(dict.fromkeys(texts)) for extra, texts in merged.items()}
    table["dependencies"] = project.dependencies
    for key in ("dependencies", "optional-dependencies"):
        table[key] = _renamed(table[key], project.name, name)

    try:
        with warnings.catch_warnings(action="ignore"):
            metadata = StandardMetadata.from_pyproject({"project": table}, folder)
            metadata.metadata_version = max(metadata.auto_metadata_version, _OLDEST_METADATA)
            message = metadata.as_rfc822()
    except ConfigurationError as error:
        field = (error.key or "").removeprefix("project.").partition(".")[0].partition("[")[0].replace("-", "_")
        raise UsageError(f"{str(error).rstrip('.')}. Correct that field.", project.origins.get(field)) from None
    for path in license_files(folder, project):
        message["License-File"] = path
    for field in dynamic:
        message["Dynamic"] = field
    return message.as_bytes()


def described(folder: Path, project: Project, name: WheelName, metadata: bytes) -> dict[str, Source]:
    """What every wheel's .dist-info holds, by its paths in the wheel."""
    lines = ["Wheel-Version: 1.0", f"Generator: provisor {__version__}"]
    lines += [f"Root-Is-Purelib: {str(name.platforms == ('any',)).lower()}", *(f"Tag: {tag}" for tag in name.tags)]
    files: dict[str, Source] = {
        **{f"licenses/{path}": file for path, file in license_files(folder, project).items()},
        "METADATA": metadata,
        "WHEEL": "".join(f"{line}\n" for line in lines).encode(),
    }
    return {f"{name.stem}.dist-info/{path}": source for path, source in files.items()}


def entry_points(project: Project) -> bytes:
    groups = {"console_scripts": project.scripts, "gui_scripts": project.gui_scripts, **project.entry_points}
    return "\n".join(
        "".join([f"[{group}]\n", *(f"{name} = {target}\n" for name, target in entries.items())])
        for group, entries in groups.items()
        if entries
    ).encode()


def _renamed(requirements: Any, project: str, name: str) -> Any:
    """An extra that names the project's other extras must name this flavor, or it would install another."""
    if isinstance(requirements, dict):
        return {extra: _renamed(texts, project, name) for extra, texts in requirements.items()}
    parsed = [Requirement(text) for text in requirements]
    for requirement in parsed:
        if requirement.extras and canonicalize_name(requirement.name) == canonicalize_name(project):
            requirement.name = name
    return [str(requirement) for requirement in parsed]


def _plain(value: object) -> Any:
    if isinstance(value, Section):
        return {key: _plain(item) for key, item in given(value) if item is not None}
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, tuple) else str(value)
