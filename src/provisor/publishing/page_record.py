"""The record of which top-level entries of the pages branch are Provisor's, and its substitute on older branches."""

import json
import re
from collections.abc import Callable, Iterable

from provisor.support.errors import UsageError

RECORD, VERSIONS, STABLE = ".provisor-docs.json", "versions.json", "stable"
SUBJECT = "Update the documentation of "
_VERSION_KEYS = {"version", "title", "aliases", "url"}

Git = Callable[..., str | None]
"""Runs git with these arguments, and returns its output or None."""


def render_record(names: Iterable[str]) -> bytes:
    return (json.dumps({"format": 1, "written": sorted(names)}, indent=2) + "\n").encode()


def read_own_names(git: Git, commit: str, branch: str) -> set[str]:
    """Return the names that Provisor wrote. A release that keeps no record may have made some or all commits."""
    recorded, listed = _read_record(git, commit, branch), _read_versions(git, commit)
    if (unrecorded := listed - recorded) or not recorded:
        last = git("log", "-1", "--format=%H", commit, "--", f":/{RECORD}") if recorded else None
        subjects = (git("log", "--format=%s", f"{last}..{commit}" if last else commit, "--") or "").splitlines()
        recorded |= {subject.split()[-1] for subject in subjects if subject.startswith(SUBJECT)}
    # Those releases listed every folder whose name is a valid version, such as a blog's 2024 or a site's 404.
    numbers = {name for name in unrecorded if re.fullmatch(r"\d{3,}", name)}
    has_dotted = any(re.match(r"\d+\.\d", name) for name in listed)
    if numbers and (has_dotted or git("rev-parse", "--is-shallow-repository") != "true"):
        listed -= numbers
    return recorded | listed


def _read_record(git: Git, commit: str, branch: str) -> set[str]:
    if (text := git("cat-file", "blob", f"{commit}:{RECORD}")) is None:
        return set()
    try:
        names = json.loads(text)["written"]
    except (ValueError, LookupError, TypeError):
        names = None
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise UsageError(f'{RECORD} on {branch} is not JSON with a list of names in "written". Correct or remove it.')
    return set(names)


def _read_versions(git: Git, commit: str) -> set[str]:
    """Return the list's own name, its versions and their aliases, if the list is in Provisor's format."""
    try:
        items = json.loads(git("cat-file", "blob", f"{commit}:{VERSIONS}") or "")
        if items and all(item.keys() == _VERSION_KEYS and item["title"] == item["version"] for item in items):
            return {VERSIONS, *(str(name) for item in items for name in (item["version"], *item["aliases"]))}
    except (ValueError, TypeError, AttributeError):
        pass
    return set()
