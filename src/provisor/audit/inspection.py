"""Builds the JSON document of `provisor inspect`: a package's contents, platforms and requirements."""

import re
from typing import Any

from provisor.audit.artifact import Artifact, Member, get_code_prefixes, list_architectures, list_gpu_code
from provisor.platforms.systems import find_oldest_glibc, parse_symbol_version
from provisor.platforms.targets import FIRST_ARM_MACOS, detect_libc
from provisor.registry import TOOLKITS


def describe_artifact(artifact: Artifact) -> dict[str, Any]:
    members = sorted(artifact.files.values(), key=lambda member: member.path)
    # Archives have no metadata but their names: name-version, and for an SDK the platform.
    named = re.match(r"(.+?)-(\d[^-]*?)(-|\.tar\.gz$|\.zip$)", artifact.path.name)
    code = {name: [list_gpu_code(member, name) for member in members if member.binaries] for name in TOOLKITS}
    labels = [graph.target.label for graph in artifact.link_graphs]
    return {
        "format": 1,
        "kind": artifact.kind,
        "name": artifact.name or (named[1] if named else None),
        "version": artifact.version or (named[2] if named else None),
        "size": artifact.size,
        "sha256": artifact.sha256,
        "platforms": list(artifact.wheel_name.platforms) if artifact.wheel_name else labels,
        "dependencies": artifact.dependency_texts,
        "files": [{"path": item.path, "size": item.size, "stored_size": item.stored_size} for item in members],
        "binaries": [_describe_binary(member) for member in members if member.binaries],
        "gpus": [row for name, item in TOOLKITS.items() for row in item.auditor.supported_gpus(code[name])],
        "oldest": _find_oldest_versions(artifact),
    }


def _describe_binary(member: Member) -> dict[str, Any]:
    first, code = member.binaries[0], list_gpu_code(member)
    sizes = [{"kind": item.kind, "architecture": item.architecture, "size": item.size} for item in code]
    gpu = {**{kind: list_architectures(code, kind) for kind in get_code_prefixes()}, "sizes": sizes}
    return {
        "path": member.path,
        "format": first.format,
        "kind": first.kind,
        "machines": [binary.machine for binary in member.binaries],
        "size": member.size,
        "debug_size": sum(binary.debug_size for binary in member.binaries),
        "needs": list(dict.fromkeys(need.name for binary in member.binaries for need in binary.needs)),
        "gpu": gpu if code else None,
    }


def _find_oldest_versions(artifact: Artifact) -> dict[str, str | None]:
    binaries = [item for graph in artifact.link_graphs for item in graph.loadable] or artifact.loadable
    inside = {item.name for item in binaries}
    glibc: list[tuple[int, ...]] = []
    distribution: list[tuple[int, ...]] = []
    for binary in (item.binary for item in binaries if detect_libc(item.binary) == "glibc"):
        versions = {version for need in binary.needs if need.name not in inside for version in need.versions}
        glibc += [number for name in versions if name.startswith("GLIBC_") and (number := parse_symbol_version(name))]
        distribution += filter(None, [find_oldest_glibc(versions, binary.machine)])
    # The oldest system for each architecture; a universal package runs on the older of the two.
    by_machine: dict[str, tuple[int, int]] = {}
    for binary in (item.binary for item in binaries if item.binary.minimum_os):
        floor = FIRST_ARM_MACOS if binary.machine == "aarch64" else (0, 0)
        by_machine[binary.machine] = max(by_machine.get(binary.machine, floor), binary.minimum_os or floor)
    toolkits = (toolkit.auditor.oldest_versions(artifact, binaries) for toolkit in TOOLKITS.values())
    return {
        "glibc": _format_version(max(glibc, default=None)),
        "manylinux": _format_version(max(distribution, default=None)),
        "macos": _format_version(min(by_machine.values(), default=None)),
        **{name: version for versions in toolkits for name, version in versions.items()},
    }


def _format_version(version: tuple[int, ...] | None) -> str | None:
    return ".".join(map(str, version)) if version else None
