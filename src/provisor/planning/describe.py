"""The plan as the JSON document that `provisor plan --json` prints."""

from typing import Any

from provisor.planning.model import Cell, Plan
from provisor.planning.provenance import decisions
from provisor.planning.requirements import required
from provisor.planning.split import narrowed
from provisor.planning.versions import nuget_version


def describe(plan: Plan, *, why: bool = False) -> dict[str, Any]:
    """With `why`, each cell also says which line decided each of its values."""
    return {
        "format": 1,
        "name": plan.project.name,
        "version": str(plan.context.version),
        "commit": plan.context.commit,
        "cells": [
            {
                "id": cell.id,
                "flavor": cell.flavor,
                "platform": cell.platform.name,
                "providers": list(cell.providers),
                "cuda": cell.cuda,
                "architectures": [str(architecture) for architecture in cell.architectures],
                "cmake_args": list(cell.cmake_args),
                "env": dict(cell.env),
                "native": list(cell.native),
                "artifacts": _artifacts(plan, cell),
                **({"why": _why(plan, cell)} if why else {}),
            }
            for cell in plan.cells
        ],
    }


def _why(plan: Plan, cell: Cell) -> list[dict[str, Any]]:
    return [
        {"key": item.key, "value": item.value, "where": list(map(str, item.where))}
        for item in decisions(plan.project, cell)
    ]


def _platform_tag(cell: Cell) -> str | None:
    """None where only the binaries can tell."""
    if cell.platform.system == "linux":
        return cell.glibc and f"manylinux_{cell.glibc.replace('.', '_')}_{cell.platform.machine}"
    return cell.platform.wheel_tag(cell.macos_target)


def _artifacts(plan: Plan, cell: Cell) -> list[dict[str, Any]]:
    version = plan.context.version
    artifacts: list[dict[str, Any]] = []
    common = {"kind": "wheel", "name": None, "version": str(version), "requires_python": plan.project.requires_python}
    for name in cell.wheel_names if "wheel" in plan.kinds_of(cell) else ():
        wheel = cell.settings.wheel
        is_core = name == cell.wheel_name
        # A backend's own list is known only once it has run.
        is_known = is_core and not (wheel.backend and cell.dependencies is None and not plan.project.dependencies)
        details = {
            "abi": wheel.abi if is_core else "none",
            "pythons": list(wheel.pythons),
            "platform_tag": _platform_tag(cell),
            "requires": required(narrowed(cell, None), plan.project.dependencies) if is_known else None,
        }
        artifacts.append({**common, "name": name, **details})
    for alias in cell.aliases if "wheel" in plan.kinds_of(cell) else ():
        details = {"abi": "none", "pythons": [], "platform_tag": "any", "requires": [f"{alias.target}=={version}"]}
        artifacts.append({**common, "name": alias.name, **details, "alias_of": alias.target})
    if "nuget" in plan.kinds_of(cell):
        semver = nuget_version(version, plan.project.origins.get("version"))
        artifacts.append({"kind": "nuget", "name": cell.nuget_id, "version": semver, "rid": cell.platform.rid})
        if cell.managed_id:
            artifacts.append({"kind": "nuget", "name": cell.managed_id, "version": semver, "rid": None})
    if "sdk" in plan.kinds_of(cell):
        artifacts.append({"kind": "sdk", "name": cell.sdk_name, "version": str(version)})
    if cell.has_symbols:
        artifacts.append({"kind": "symbols", "name": cell.sdk_name, "version": str(version)})
    return artifacts
