"""What the index and the report say of each package: its contents, and the tools that built it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from provisor.audit.artifact import Artifact
from provisor.audit.inspection import describe
from provisor.audit.reading import read_artifact
from provisor.audit.views import images_of, views_of
from provisor.release.index import Tool

_SBOM = "provisor.cdx.json"


@dataclass(frozen=True)
class Facts:
    inspection: Mapping[str, Any]
    """As `provisor inspect --json` prints it."""
    tools: tuple[Tool, ...]


def read_facts(path: Path) -> Facts:
    artifact = read_artifact(path, [_SBOM])
    artifact = replace(artifact, images=images_of(artifact))
    return Facts(describe(replace(artifact, views=views_of(artifact))), tuple(_tools(artifact)))


def toolchains_of(facts: Mapping[str, Facts]) -> tuple[Tool, ...]:
    users: dict[Tool, list[str]] = {}
    for file, item in facts.items():
        for tool in dict.fromkeys(item.tools):
            users.setdefault(tool, []).append(file)
    ordered = sorted(users, key=lambda tool: (tool.name.lower(), tool.version or ""))
    return tuple(replace(tool, files=tuple(users[tool])) for tool in ordered)


def _tools(artifact: Artifact) -> Iterator[Tool]:
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        sbom = json.loads(artifact.text(artifact.dist_info(f"sboms/{_SBOM}")) or b"")
        for tool in sbom["metadata"]["tools"]["components"]:
            version = str(tool["version"]) if tool.get("version") else None
            yield Tool(name=str(tool["name"]), version=version, type=str(tool.get("type", "application")))
