"""What is in a package, what it runs on and what it needs: the document of `provisor inspect`."""

import re
from typing import Any

from provisor.audit.artifact import Artifact, Member, architectures_of, code_prefixes, gpu_code
from provisor.platforms.systems import oldest_glibc_for, version_number
from provisor.platforms.targets import FIRST_ARM_MACOS, libc_of
from provisor.registry import TOOLKITS


def describe_artifact(artifact: Artifact) -> dict[str, Any]:
    members = sorted(artifact.files.values(), key=lambda member: member.path)
    # Archives have no metadata but their names: name-version, and for an SDK the platform.
    named = re.match(r"(.+?)-(\d[^-]*?)(-|\.tar\.gz$|\.zip$)", artifact.path.name)
    return {
        "format": 1,
        "kind": artifact.kind,
        "name": artifact.name or (named[1] if named else None),
        "version": artifact.version or (named[2] if named else None),
        "size": artifact.size,
        "sha256": artifact.sha256,
        "platforms": list(
            artifact.wheel_name.platforms if artifact.wheel_name else (v.target.label for v in artifact.views)
        ),
        "dependencies": artifact.dependency_texts,
        "files": [{"path": item.path, "size": item.size, "stored_size": item.stored_size} for item in members],
        "binaries": [_binary(member) for member in members if member.binaries],
        "gpus": _gpus(members),
        "oldest": _oldest(artifact),
    }


def _binary(member: Member) -> dict[str, Any]:
    first, code = member.binaries[0], gpu_code(member)
    sizes = [{"kind": item.kind, "architecture": item.architecture, "size": item.size} for item in code]
    gpu = {**{kind: architectures_of(code, kind) for kind in code_prefixes()}, "sizes": sizes}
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


def _gpus(members: list[Member]) -> list[dict[str, Any]]:
    return [
        row
        for name, toolkit in TOOLKITS.items()
        for row in toolkit.auditor.supported_gpus([gpu_code(member, name) for member in members if member.binaries])
    ]


def _oldest(artifact: Artifact) -> dict[str, str | None]:
    images = [image for view in artifact.views for image in view.images] or artifact.images
    inside = {image.name for image in images}
    glibc: list[tuple[int, ...]] = []
    distribution: list[tuple[int, ...]] = []
    for binary in (image.binary for image in images if libc_of(image.binary) == "glibc"):
        versions = {version for need in binary.needs if need.name not in inside for version in need.versions}
        glibc += [number for name in versions if name.startswith("GLIBC_") and (number := version_number(name))]
        distribution += filter(None, [oldest_glibc_for(versions, binary.machine)])
    # The oldest system of each processor; a universal package runs on the older of the two.
    by_machine: dict[str, tuple[int, int]] = {}
    for binary in (image.binary for image in images if image.binary.minimum_os):
        floor = FIRST_ARM_MACOS if binary.machine == "aarch64" else (0, 0)
        by_machine[binary.machine] = max(by_machine.get(binary.machine, floor), binary.minimum_os or floor)

    toolkits = (toolkit.auditor.oldest_versions(artifact, images) for toolkit in TOOLKITS.values())

    def dotted(version: tuple[int, ...] | None) -> str | None:
        return ".".join(map(str, version)) if version else None

    return {
        "glibc": dotted(max(glibc, default=None)),
        "manylinux": dotted(max(distribution, default=None)),
        "macos": dotted(min(by_machine.values(), default=None)),
        **{name: version for versions in toolkits for name, version in versions.items()},
    }
