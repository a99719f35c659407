"""Rules about the archive itself."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator

from provisor.audit.artifact import Artifact
from provisor.audit.findings import Severity
from provisor.audit.registry import Problem, rule

UNREADABLE = ("archive-corrupt", "archive-limit")
"""The rules that can report on an archive whose members were not read."""
_ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:")


@rule("archive-corrupt", Severity.ERROR)
def archive_can_be_read(artifact: Artifact) -> Iterator[Problem]:
    """The file is truncated or is not an archive, a member fails its checksum, or a member's local header
    disagrees with the directory, so that two installers would see different contents."""
    fix = "Download or copy the file again; if it is the same, build it again."
    if artifact.error and not artifact.exceeds_limit:
        yield Problem(None, artifact.error, fix)
    for member in artifact.members:
        if member.error:
            yield Problem(member.path, member.error, fix)


@rule("archive-limit", Severity.ERROR)
def archive_is_within_the_limits(artifact: Artifact) -> Iterator[Problem]:
    """The archive has more members, or expands further, than any real package does, and was refused unread. The
    limits are 500,000 members, 64 GiB unpacked, and past 2 GiB unpacked, 100 times the archive's own size."""
    if artifact.error and artifact.exceeds_limit:
        fix = "Do not unpack it unless you know where it comes from. If it is yours, split it."
        yield Problem(None, artifact.error, fix)


@rule("archive-duplicate", Severity.ERROR)
def names_are_unique(artifact: Artifact) -> Iterator[Problem]:
    """Two members have one name, so which of them gets installed depends on the installer."""
    for path, count in Counter(posixpath.normpath(member.path) for member in artifact.members).items():
        if count > 1:
            fix = "Pack into a new file; do not append to an old one."
            yield Problem(path, f"is in the archive {count} times", fix)


@rule("archive-path", Severity.ERROR)
def members_stay_inside(artifact: Artifact) -> Iterator[Problem]:
    """A member's name is absolute or goes through `..`, or a link points out of the archive. Unpacking it
    would reach outside the target folder, and installers refuse it."""
    for path in (*artifact.files, *artifact.folders):
        if _ABSOLUTE.match(path) or (".." in path and ".." in re.split(r"[/\\]", path)):
            yield Problem(
                path, "would be unpacked outside the target folder", "Name it by a relative path with no '..'."
            )
    for member in (member for member in artifact.members if member.link):
        target = posixpath.normpath(posixpath.join(posixpath.dirname(member.path), member.link or ""))
        if target.startswith("/") or target.split("/")[0] == "..":
            fix = "Pack the file that it links to."
            yield Problem(member.path, f"links to {member.link}, outside the archive", fix)


@rule("archive-index", Severity.WARNING, "wheel")
def pypi_accepts_the_zip(artifact: Artifact) -> Iterator[Problem]:
    """pip installs the wheel, but PyPI's upload check refuses it: it has data descriptors, a comment on a
    member, a control character in a name, or bytes that belong to no member. Zip64 is fine."""
    counts = Counter(warning.what for warning in artifact.archive_warnings)
    for what, first in {warning.what: warning for warning in reversed(artifact.archive_warnings)}.items():
        others = f", as do {counts[what] - 1} other members" if counts[what] > 1 else ""
        fix = "Write the zip again to a seekable file, for instance with `wheel unpack` and `wheel pack`."
        yield Problem(first.member, f"{what}{others}; PyPI refuses that", fix)
