"""`provisor plan`."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from provisor.manifest.loader import load_manifest
from provisor.manifest.toolkits import ToolkitVersion
from provisor.planning.matrix import plan_all, possible_toolkits, select_flavor
from provisor.planning.model import Plan, Selection
from provisor.project.changes import affected_cells, changed_since
from provisor.project.context import gather_context
from provisor.project.loading import manifest_path
from provisor.registry import TOOLKITS


def plan(
    project: Path | str = ".",
    *,
    manifest: Path | str | None = None,
    selection: Selection | None = None,
    nightly: bool = False,
    changed: Iterable[Path | str] | None = None,
    since: str | None = None,
) -> Plan:
    """Every cell of the project's release, or those that `selection` leaves.

    With `changed` (paths from the project's folder) or `since` (a git revision), only those that the change affects.
    """
    folder, selection = Path(project), selection or Selection()
    loaded = load_manifest(folder, Path(manifest) if manifest else None)
    flavors = [*loaded.flavors.items(), select_flavor(loaded, selection)]
    # The host's toolkit matters only to a flavor that lists none.
    unlisted = {
        own
        for name, flavor in flavors
        for own in possible_toolkits(loaded, name, flavor)
        if not flavor.versions.get(own)
    }
    installed = [
        ToolkitVersion(name, found.version) for name in sorted(unlisted) for found in TOOLKITS[name].compiler.find(None)
    ]
    context = gather_context(folder, loaded.project, loaded.nightly if nightly else None, installed)
    whole = plan_all(loaded, selection, context)
    if changed is None and since is None:
        return whole
    paths: list[Path | str] = [changed] if isinstance(changed, str) else list(changed or ())
    paths += changed_since(folder, since) if since is not None else []
    return replace(whole, cells=affected_cells(whole.cells, paths, folder, loaded, manifest_path(folder, manifest)))
