"""Reads which sources each package was built from, and checks that a release has one committed state of them."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from provisor.audit.artifact import Artifact
from provisor.audit.findings import Finding, Severity
from provisor.formats.wheel import SBOM_MEMBER
from provisor.project.context import EDITS_PROPERTY, ORIGIN_FILE
from provisor.project.edits import UNKNOWN_EDITS

METADATA_ERRORS = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
# At the top, in an archive's one folder, or in a merged package for each platform. An sdist may vendor others deeper.
_ORIGIN_MEMBER = re.compile(rf"((origins/)?[^/]+/)?{re.escape(ORIGIN_FILE)}")


@dataclass(frozen=True)
class SourceState:
    commit: str
    edits: str | None = None

    def __str__(self) -> str:
        return f"commit {self.commit[:12]}" + (f" with edits {shorten_edits(self.edits)}" if self.edits else "")


def shorten_edits(edits: str) -> str:
    return edits.rpartition(":")[2][:12]


def read_states(artifact: Artifact) -> tuple[SourceState, ...]:
    """Return what a package records: nothing if it was built without git, and several if unlike ones were merged."""
    found = []
    if artifact.kind == "wheel":
        with suppress(*METADATA_ERRORS):
            own = json.loads(artifact.text(artifact.dist_info(SBOM_MEMBER)) or b"")["metadata"]["component"]
            properties = {item.get("name"): item.get("value") for item in own.get("properties", ())}
            found.append((own["pedigree"]["commits"][0]["uid"], properties.get(EDITS_PROPERTY)))
    else:
        for path in filter(_ORIGIN_MEMBER.fullmatch, artifact.files):
            with suppress(*METADATA_ERRORS):
                document = json.loads(artifact.text(path) or b"")
                found.append((document["commit"], document.get("edits")))
    states = (SourceState(commit, str(edits) if edits else None) for commit, edits in found if isinstance(commit, str))
    return tuple(dict.fromkeys(states))


def check_states(
    states: Mapping[str, Sequence[SourceState]], checked_out: str | None, folder: str
) -> Iterator[Finding]:
    """Check the states that the packages record, by file name."""
    recorded = [(file, state) for file, own in states.items() for state in own]
    if not recorded:
        return
    counts = Counter(state for _, state in recorded)
    expected = max(counts, key=lambda state: (state.commit == checked_out, not state.edits, counts[state]))
    witness = next(file for file, state in recorded if state == expected)
    commit = checked_out or expected.commit
    for file, state in recorded:
        if state != expected:
            message = f"was built from {state}, and {witness} from {expected}"
            fix = "Build every package from the same sources. If a build writes among them, have git ignore its files."
            yield Finding("release-sources", Severity.ERROR, folder, file, message, fix)
        if state.commit != commit:
            message = f"was built from commit {state.commit[:12]}, and not from {commit[:12]}"
            fix = "Build every package from the commit that is being released."
            yield Finding("release-commit", Severity.WARNING, folder, file, message, fix)
        if state.edits:
            message = f"was built with uncommitted edits ({shorten_edits(state.edits)})"
            if state.edits == UNKNOWN_EDITS:
                message = "may have uncommitted edits, since git could not read the checkout when it was built"
            fix = "Commit, undo or ignore what `git status` shows where it was built, and build it again."
            yield Finding("release-edits", Severity.WARNING, folder, file, message, fix)
