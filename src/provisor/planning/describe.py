"""The plan as the JSON document that `provisor plan --json` prints."""

from typing import Any

from provisor.planning.model import Cell, Plan
from provisor.planning.versions import nuget_version


def describe(plan: Plan) -> dict[str, Any]:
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
                "artifacts": _artifacts(plan, cell),
            }
            for cell in plan.cells
        ],
    }


def _artifacts(plan: Plan, cell: Cell) -> list[dict[str, Any]]:
    version = plan.context.version
    artifacts: list[dict[str, Any]] = []
    for name in cell.wheel_names if "wheel" in plan.kinds_of(cell) else ():
        wheel = cell.settings.wheel
        details = {"abi": wheel.abi if name == cell.wheel_name else "none", "pythons": list(wheel.pythons)}
        artifacts.append({"kind": "wheel", "name": name, "version": str(version), **details})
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
