"""Which cells of the plan an artifact comes from."""

from __future__ import annotations

from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from provisor.audit.artifact import Artifact

if TYPE_CHECKING:
    from provisor.planning.model import Cell, Plan


def cells_of(artifact: Artifact, plan: Plan) -> list[Cell]:
    from provisor.planning.names import nuget_part_id

    name = canonicalize_name(artifact.name or "")
    if artifact.kind == "wheel":
        tags = artifact.wheel_name.platforms if artifact.wheel_name else ()
        named = [view for cell in plan.cells for view in _wheels_of(cell) if canonicalize_name(view.wheel_name) == name]
        return [cell for cell in named if any(map(cell.platform.has_wheel_tag, tags))] or named[:1]
    if artifact.kind == "nuget":
        if is_meta_package(artifact, plan):
            return []
        named = [
            cell
            for cell in plan.cells
            if name in map(canonicalize_name, (cell.nuget_id, nuget_part_id(cell.nuget_id, cell.platform.rid)))
        ]
        return [cell for cell in named if cell.platform.rid in artifact.runtime_folders] or named[:1]
    return [cell for cell in plan.cells if artifact.kind == "sdk" and sdk_version(artifact, cell)]


def _wheels_of(cell: Cell) -> list[Cell]:
    from provisor.planning.split import narrowed

    plugins = cell.split.packed if cell.split else ()
    return [narrowed(cell, plugin) for plugin in (*([] if cell.core_cell else [None]), *plugins)]


def is_meta_package(artifact: Artifact, plan: Plan) -> bool:
    """It stands for a flavor, and has nothing but dependencies on that flavor's package for each system."""
    from provisor.planning.names import nuget_part_id

    groups = artifact.nuspec.groups.values() if artifact.nuspec else ()
    needed = {item.id.lower() for group in groups for item in group}
    own = [cell for cell in plan.cells if cell.nuget_id.lower() == (artifact.name or "").lower()]
    has_parts = any(nuget_part_id(cell.nuget_id, cell.platform.rid).lower() in needed for cell in own)
    return has_parts and not any(path.startswith("runtimes/") for path in artifact.files)


def is_managed(artifact: Artifact, plan: Plan) -> bool:
    ids = {cell.managed_id.lower() for cell in plan.cells if cell.managed_id}
    return artifact.kind == "nuget" and (artifact.name or "").lower() in ids


def is_without_libraries(artifact: Artifact, plan: Plan) -> bool:
    """It is in the plan, though it comes from no one cell."""
    return is_managed(artifact, plan) or is_meta_package(artifact, plan)


def sdk_version(artifact: Artifact, cell: Cell) -> str | None:
    return cell.sdk_version(artifact.path.name)
