"""Asks the world, once, what the plan depends on."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from packaging.version import Version

from provisor.manifest.project import Project
from provisor.manifest.toolkits import ToolkitVersion
from provisor.manifest.values import origin
from provisor.planning import versions
from provisor.planning.model import Context
from provisor.platforms.table import host_platform
from provisor.project.version import last_commit, version_from_tags, version_in_file
from provisor.support.errors import PrerequisiteError, UsageError
from provisor.support.files import display


def gather_context(
    folder: Path, project: Project, nightly_pattern: str | None, installed: Iterable[ToolkitVersion] = ()
) -> Context:
    commit, timestamp = last_commit(folder)
    if commit is None and (folder / "PKG-INFO").is_file() and (known := read_origin(folder)):
        commit, timestamp = known.commit, known.timestamp
    if epoch := os.environ.get("SOURCE_DATE_EPOCH"):
        if not re.fullmatch(r"[0-9]{1,11}", epoch.strip()):
            raise UsageError(f'SOURCE_DATE_EPOCH is "{epoch}". Set it to seconds since 1970, or unset it.')
        timestamp = int(epoch)
    stated = _version(folder, project, nightly=bool(nightly_pattern))
    version = stated or Version("0.0.0")
    if nightly_pattern:
        if timestamp is None:
            raise PrerequisiteError(
                f"--nightly takes its date from the commit, and git has none for {display(folder)}. "
                "Commit the project, or set SOURCE_DATE_EPOCH."
            )
        version = versions.nightly(version, nightly_pattern, timestamp)
    return Context(
        host=host_platform(),
        version=version,
        has_version=stated is not None,
        commit=commit,
        timestamp=timestamp,
        installed=tuple(installed),
    )


def _version(folder: Path, project: Project, *, nightly: bool) -> Version | None:
    source = project.version
    if isinstance(source, str):
        return versions.parse_version(source)
    if source and source.file:
        return version_in_file(folder / source.file, source.pattern, origin(source.file))
    # An sdist has no tags, and says what they were when it was made.
    if (folder / "PKG-INFO").is_file() and not (folder / ".git").exists():
        return version_in_file(folder / "PKG-INFO", r"^Version:\s*(\S+)", None)
    if tagged := version_from_tags(folder, source.tag_prefix if source else None, nightly=nightly):
        return tagged
    if source is None and "version" not in project.dynamic:
        return None
    raise UsageError(
        "no git tag gives the version. Tag a commit (`git tag v1.0.0`), fetch the tags of a shallow clone "
        "(`git fetch --tags --unshallow`), or set project.version in the manifest.",
        project.origins.get("version") or project.origins.get("dynamic"),
    )


ORIGIN_FILE = "provisor-origin.json"


@dataclass(frozen=True)
class Origin:
    """What git knew of sources that have since left it."""

    commit: str | None = None
    timestamp: int | None = None
    nightly: bool = False

    def to_bytes(self) -> bytes:
        return json.dumps({"format": 1, **asdict(self)}, indent=2).encode() + b"\n"


def read_origin(folder: Path) -> Origin | None:
    """None unless the folder is an unpacked sdist of Provisor's."""
    with suppress(OSError, ValueError):
        match None if (folder / ".git").exists() else json.loads((folder / ORIGIN_FILE).read_bytes()):
            case {"commit": str() | None as commit, "timestamp": int() | None as time, "nightly": bool(nightly)}:
                return Origin(commit, time, nightly)
    return None
