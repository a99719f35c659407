"""Reads `.git_archival.txt`, in which `git archive` records the commit and its tags. The keys are setuptools-scm's."""

import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from packaging.version import Version

from provisor.planning.versions import try_version, version_after_tag
from provisor.support.files import read_text

_FILE = ".git_archival.txt"


def _read_fields(folder: Path) -> dict[str, str]:
    """Return the fields that git has filled in. A checkout has none, and git before 2.32 leaves `%(describe)`."""
    text = read_text(folder / _FILE) if (folder / _FILE).is_file() else ""
    pairs = (line.partition(":") for line in text.splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs if not value.strip().startswith(("$Format", "%("))}


def read_archived_commit(folder: Path) -> tuple[str | None, int | None]:
    """Return the archive's commit and its date."""
    fields = _read_fields(folder)
    if not re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", commit := fields.get("node", "")):
        return None, None
    with suppress(ValueError):
        if (date := datetime.fromisoformat(fields.get("node-date", ""))).tzinfo:
            return commit, int(date.timestamp())
    return commit, None


def read_archived_version(folder: Path, prefix: str | None, *, nightly: bool) -> Version | None:
    """Return the version that the tags gave in the checkout that was archived."""
    fields = _read_fields(folder)
    described = fields.get("describe-name", "")
    after = re.fullmatch(r"(.+)-([0-9]+)-g[0-9a-f]+", described)
    tags = [(after[1], int(after[2])) if after else (described, 0)]
    tags += [(tag, 0) for tag in re.findall(r"\btag: ([^,\s)]+)", fields.get("ref-names", ""))]
    start = re.compile("v?(?=[0-9])" if prefix is None else f"{re.escape(prefix)}(?=[0-9])")
    found = [
        (-commits, version)
        for tag, commits in tags
        if (match := start.match(tag)) and (version := try_version(tag[match.end() :]))
    ]
    if not found:
        return None
    distance, version = max(found)  # The nearest tag, and of several on one commit the latest.
    return version_after_tag(version, -distance) if distance or nightly else version
