"""What the index and the report say of each package: its contents, and the tools that built it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from provisor.audit.artifact import Artifact
from provisor.audit.findings import Finding, Severity
from provisor.audit.inspection import describe_artifact
from provisor.audit.reading import read_artifact
from provisor.audit.targets import add_link_graphs
from provisor.formats.wheel import SBOM_MEMBER as SBOM_MEMBER
from provisor.project.context import ORIGIN_FILE
from provisor.release.index import Tool

FACT_FILES = (SBOM_MEMBER.rpartition("/")[2], ORIGIN_FILE)
_UNSTATED = (ValueError, LookupError, TypeError, AttributeError, RecursionError, StopIteration)


@dataclass(frozen=True)
class PackageFacts:
    inspection: Mapping[str, Any]
    """As `provisor inspect --json` prints it."""
    tools: tuple[Tool, ...]
    commit: str | None
    """The one that it says it was built from."""


def read_facts(path: Path) -> PackageFacts:
    return facts_of(read_artifact(path, FACT_FILES))


def facts_of(artifact: Artifact) -> PackageFacts:
    """It must have been read with the texts of FACT_FILES."""
    return PackageFacts(
        describe_artifact(add_link_graphs(replace(artifact, cells=()))), tuple(_tools(artifact)), _commit(artifact)
    )


def toolchains_of(facts: Mapping[str, PackageFacts]) -> tuple[Tool, ...]:
    users: dict[Tool, list[str]] = {}
    for file, item in facts.items():
        for tool in dict.fromkeys(item.tools):
            users.setdefault(tool, []).append(file)
    ordered = sorted(users, key=lambda tool: (tool.name.lower(), tool.version or ""))
    return tuple(replace(tool, files=tuple(users[tool])) for tool in ordered)


def commit_of(facts: Mapping[str, PackageFacts], checked_out: str | None) -> str | None:
    """The packages' own word where they agree, since the project may have moved on."""
    stated = {item.commit for item in facts.values() if item.commit}
    return stated.pop() if len(stated) == 1 else checked_out


def other_commits(facts: Mapping[str, PackageFacts], checked_out: str | None, folder: str) -> Iterator[Finding]:
    stated = {file: item.commit for file, item in facts.items() if item.commit}
    expected = checked_out or next(iter(stated.values()), "")
    for file, commit in stated.items():
        if commit != expected:
            message = f"was built from commit {commit[:12]}, and not from {expected[:12]}"
            fix = "Build every package from the commit that is being released."
            yield Finding("release-commit", Severity.WARNING, folder, file, message, fix)


def _sbom(artifact: Artifact) -> Any:
    return json.loads(artifact.text(artifact.dist_info(SBOM_MEMBER)) or b"")


def _commit(artifact: Artifact) -> str | None:
    with suppress(*_UNSTATED):
        if artifact.kind == "sdist":
            path = next(path for path in artifact.files if path.partition("/")[2] == ORIGIN_FILE)
            commit = json.loads(artifact.text(path) or b"")["commit"]
        else:
            commit = _sbom(artifact)["metadata"]["component"]["pedigree"]["commits"][0]["uid"]
        return commit if isinstance(commit, str) else None
    return None


def _tools(artifact: Artifact) -> Iterator[Tool]:
    with suppress(*_UNSTATED):
        for tool in _sbom(artifact)["metadata"]["tools"]["components"]:
            version = str(tool["version"]) if tool.get("version") else None
            yield Tool(name=str(tool["name"]), version=version, type=str(tool.get("type", "application")))
