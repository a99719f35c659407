"""`provisor plan`."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from provisor.manifest.loader import load_manifest
from provisor.planning.matrix import may_use_cuda, plan_all, select_flavor
from provisor.planning.model import Plan, Selection
from provisor.project.changes import affected_cells, changed_since
from provisor.project.context import gather_context
from provisor.project.loading import manifest_path
from provisor.toolkits.cuda.nvcc import find_toolkits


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
    is_open = any(may_use_cuda(loaded, name, flavor) and not flavor.cuda for name, flavor in flavors)
    toolkits = find_toolkits() if is_open else []
    context = gather_context(
        folder, loaded.project, loaded.nightly if nightly else None, [item.version for item in toolkits]
    )
    whole = plan_all(loaded, selection, context)
    if changed is None and since is None:
        return whole
    paths: list[Path | str] = [changed] if isinstance(changed, str) else list(changed or ())
    paths += changed_since(folder, since) if since is not None else []
    return replace(whole, cells=affected_cells(whole.cells, paths, folder, loaded, manifest_path(folder, manifest)))
