"""The .dist-info folder of a wheel that has binaries, with its CycloneDX bill of materials."""

import json
import posixpath
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote
from uuid import NAMESPACE_URL, uuid5

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression
from packaging.utils import canonicalize_name

from provisor.formats.wheel import SBOM_MEMBER, WheelName
from provisor.formats.writing import Source
from provisor.manifest.project import Project
from provisor.packages.context import PackContext
from provisor.packages.metadata import core_metadata, described, entry_points, license_expression
from provisor.support.about import __version__
from provisor.support.files import sha256_of
from provisor.toolchains.materials import Material


def sbom(
    product: PackContext,
    name: WheelName,
    bundled: Mapping[str, Path],
    tools: Mapping[str, str],
    hashes: Mapping[str, str] | None = None,
) -> bytes:
    """It has nothing of the clock or the machine, so the wheel's bytes stay the same.

    `hashes` has the SHA-256 of members that have been read already.
    """
    purl = f"pkg:pypi/{canonicalize_name(name.name)}@{quote(name.version, safe='')}?file_name={quote(name.file)}"
    own: dict[str, object] = {
        "type": "library",
        "bom-ref": purl,
        "name": name.name,
        "version": name.version,
        "purl": purl,
    }
    if expression := license_expression(product.project):
        own["licenses"] = [{"expression": expression}]
    if commit := product.context.commit:
        own["pedigree"] = {"commits": [{"uid": commit}]}
    components = [
        _carried(member, (hashes or {}).get(member) or sha256_of(path)) for member, path in sorted(bundled.items())
    ]
    if product.links_own_runtime and "g++" in tools:
        components.append(
            {
                "type": "library",
                "bom-ref": "libstdc++",
                "name": "libstdc++",
                "version": tools["g++"],
                "description": "Linked statically into the binaries that use it",
                "licenses": [{"expression": "GPL-3.0-only WITH GCC-exception-3.1"}],
            }
        )
    components += map(_built_against, product.materials)
    built_with = {"provisor": __version__, **tools, **({"glibc": product.cell.glibc} if product.cell.glibc else {})}
    document = {
        "metadata": {
            "timestamp": datetime.fromtimestamp(product.timestamp, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            "tools": {"components": [{"type": "application", "name": n, "version": v} for n, v in built_with.items()]},
            "component": own,
        },
        "components": components,
        "dependencies": [{"ref": purl, "dependsOn": [component["bom-ref"] for component in components]}],
    }
    serial = uuid5(NAMESPACE_URL, json.dumps(document))
    head = {"bomFormat": "CycloneDX", "specVersion": "1.6", "serialNumber": serial.urn, "version": 1}
    return json.dumps(head | document, indent=2).encode() + b"\n"


def _built_against(material: Material) -> dict[str, object]:
    facts: dict[str, object] = {
        "type": "library",
        "bom-ref": material.purl,
        "name": material.name,
        "purl": material.purl,
    }
    if material.version:
        facts["version"] = material.version
    if material.sha256:
        facts["hashes"] = [{"alg": "SHA-256", "content": material.sha256}]
    if material.license:
        try:
            facts["licenses"] = [{"expression": canonicalize_license_expression(material.license)}]
        except InvalidLicenseExpression:
            facts["licenses"] = [{"license": {"name": material.license}}]
    return facts


def _carried(member: str, digest: str) -> dict[str, object]:
    stem, _, rest = posixpath.basename(member).partition(".")
    version = re.search(r"\d+(\.\d+)*", rest)
    return {
        "type": "library",
        "bom-ref": member,
        "name": re.sub(r"-[0-9a-f]{8}$", "", stem),
        **({"version": version[0]} if version else {}),
        "hashes": [{"alg": "SHA-256", "content": digest}],
        "evidence": {"occurrences": [{"location": member}]},
    }


def dist_info(
    product: PackContext, project: Project, name: WheelName, own_extras: Mapping[str, Sequence[str]], materials: bytes
) -> dict[str, Source]:
    metadata = core_metadata(project, product.folder, name.name, product.context.version, own_extras)
    files = {SBOM_MEMBER: materials}
    if points := entry_points(project):
        files["entry_points.txt"] = points
    own = {f"{name.stem}.dist-info/{path}": source for path, source in files.items()}
    return {**described(product.folder, project, name, metadata), **own}
