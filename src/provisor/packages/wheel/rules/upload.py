"""Rules about what PyPI will say to a wheel that installs well enough."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from packaging.metadata import Metadata

from provisor.audit.artifact import Artifact
from provisor.audit.findings import Severity
from provisor.audit.registry import Problem, rule

_LONGEST_SUMMARY = 512
_LONGEST_RENDERED = 1_000_000


@rule("metadata-index", Severity.WARNING, "wheel")
def pypi_takes_the_metadata(artifact: Artifact) -> Iterator[Problem]:
    """The wheel installs, but PyPI refuses its metadata: a field is not valid for its metadata version, the summary
    is too long, a requirement is a URL, the version has a local part, or a `License-File` is not in the wheel."""
    path, raw = artifact.dist_info("METADATA"), artifact.metadata
    fix = "Correct it in the project, or publish to an index that allows it."
    if not raw:
        return
    rest = raw.copy()
    # These have a rule of their own, since installers refuse them too.
    rest.update({"name": "a", "version": "1"})
    rest.pop("requires_python", None)
    rest.pop("requires_dist", None)
    try:
        Metadata.from_raw(rest)
    except ExceptionGroup as group:
        for error in group.exceptions:
            # setuptools wrote License-File for years before 2.4 had it, and PyPI lets that pass.
            if not (getattr(error, "field", "") == "license-file" and "introduced in" in str(error)):
                yield Problem(path, f"is not valid: {error}", fix)
    if len(raw.get("summary", "")) > _LONGEST_SUMMARY:
        yield Problem(path, f"has a summary of more than {_LONGEST_SUMMARY} characters", fix)
    if "+" in raw.get("version", ""):
        yield Problem(path, "has a local version, which PyPI refuses", fix, Severity.NOTE)
    for requirement in artifact.requirements:
        if requirement.url:
            yield Problem(path, f"requires {requirement.name} by URL, which PyPI refuses", fix)
    has_licence_folder = [int(part) for part in re.findall(r"[0-9]{1,9}", raw.get("metadata_version", ""))] >= [2, 4]
    for name in raw.get("license_files", ()) if has_licence_folder else ():
        if artifact.dist_info(f"licenses/{name}") not in artifact.files:
            yield Problem(path, f"names the licence file {name}, which is not in .dist-info/licenses", "Pack it there.")


@rule("metadata-readme", Severity.WARNING, "wheel")
def description_renders(artifact: Artifact) -> Iterator[Problem]:
    """The long description is reStructuredText that does not render, so PyPI refuses the upload. It is a note when
    there is no description, or no content type."""
    path, raw = artifact.dist_info("METADATA"), artifact.metadata
    text, kind = raw.get("description", "").strip(), raw.get("description_content_type")
    if not raw:
        return
    if text in ("", "UNKNOWN"):
        yield Problem(path, "has no long description", "Give the project a `readme`.", Severity.NOTE)
        return
    if kind is None:
        yield Problem(
            path,
            "does not say its description's format, so reStructuredText is assumed",
            "Give the `readme` a content type.",
            Severity.NOTE,
        )
    if "x-rst" in (kind or "x-rst").lower() and len(text) < _LONGEST_RENDERED and (fault := _markup_fault(text)):
        yield Problem(
            path, f"has a description that does not render: {fault}", "Correct the markup, or its content type."
        )


@lru_cache(maxsize=64)
def _markup_fault(text: str) -> str | None:
    """A release's wheels have one description, and it is rendered once."""
    from readme_renderer import rst

    complaints = io.StringIO()
    with suppress(RecursionError):
        if rst.render(text, stream=complaints) is not None:
            return None
    first = complaints.getvalue().partition("\n")[0].replace("<string>:", "line ").rstrip(".")
    return first or "it is nested too deeply"
