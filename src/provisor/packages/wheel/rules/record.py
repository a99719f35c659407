"""Rules that check a wheel against its RECORD."""

from collections.abc import Iterator

from provisor.audit.artifact import Artifact
from provisor.audit.findings import Severity
from provisor.audit.reading import RECORD_ALGORITHMS
from provisor.audit.registry import Problem, rule
from provisor.formats.archive import FormatError
from provisor.formats.wheel import encode_digest

_REPACK = "Change files before the wheel is packed, or write RECORD again with `wheel pack`."


def _unhashed_paths(artifact: Artifact) -> set[str]:
    return {artifact.dist_info(name) for name in ("RECORD", "RECORD.jws", "RECORD.p7s")}


@rule("record-missing", Severity.ERROR, "wheel")
def record_lists_every_member(artifact: Artifact) -> Iterator[Problem]:
    """`RECORD` is absent, leaves out a member, or lists a file that is not there. Strict installers refuse
    such a wheel. Folder entries and signatures need no row."""
    record = artifact.dist_info("RECORD")
    if record not in artifact.files:
        yield Problem(record, "is not in the wheel", _REPACK)
    if artifact.text(record) is None:
        return
    try:
        rows = artifact.record
    except FormatError as error:
        yield Problem(record, str(error), _REPACK)
        return
    for path in sorted(artifact.files.keys() - rows.keys() - _unhashed_paths(artifact)):
        yield Problem(path, "is not listed in RECORD", _REPACK)
    for path in sorted(rows.keys() - artifact.files.keys() - _unhashed_paths(artifact)):
        if not path.endswith("/") and f"{path}/" not in artifact.folders:
            yield Problem(path, "is listed in RECORD but is not in the wheel", _REPACK)


@rule("record-hash", Severity.ERROR, "wheel")
def members_match_their_hashes(artifact: Artifact) -> Iterator[Problem]:
    """A member changed after `RECORD` was written, often by signing or stripping, or its row has no hash
    as strong as SHA-256."""
    try:
        rows = artifact.record
    except FormatError:
        return
    exempt = _unhashed_paths(artifact)
    for member in artifact.members:
        row = rows.get(member.path)
        if row is None or member.error or member.path in exempt:
            continue
        digest = member.digests.get(row.algorithm)
        if row.algorithm not in RECORD_ALGORITHMS or digest is None:
            found = f"a {row.algorithm}" if row.algorithm else "no"
            yield Problem(member.path, f"has {found} hash in RECORD; SHA-256 or better is required", _REPACK)
        elif row.digest.replace("+", "-").replace("/", "_") != encode_digest(digest):
            if row.digest == digest.hex():
                message = "has its hash in hexadecimal in RECORD, not in URL-safe base64"
                yield Problem(member.path, message, _REPACK, Severity.WARNING)
            else:
                yield Problem(member.path, "does not match its hash in RECORD", _REPACK)
        elif row.size not in ("", str(member.size)):
            yield Problem(member.path, f"has {member.size} bytes, and RECORD says {row.size}", _REPACK)
