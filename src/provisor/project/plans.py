"""`provisor plan`: loads a project and plans its release."""

from collections.abc import Iterable
from pathlib import Path

from provisor.manifest.loader import load_manifest
from provisor.manifest.model import Manifest
from provisor.manifest.toolkits import ToolkitVersion
from provisor.planning.matrix import plan_all, possible_toolkits, select_flavor
from provisor.planning.model import Context, Plan, PlanOptions, Selection
from provisor.project.changes import list_changed_paths, select_affected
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
    """Plan every cell of the project's release, or those that match `selection`.

    With `changed` (paths from the project's folder) or `since` (a git revision), only those that the change affects.
    """
    folder, selection = Path(project), selection or Selection()
    loaded = load_manifest(folder, Path(manifest) if manifest else None)
    context = release_context(folder, loaded, selection, nightly=nightly)
    if changed is None and since is None:
        return plan_all(loaded, selection, context)
    paths: list[Path | str] = [changed] if isinstance(changed, str) else list(changed or ())
    paths += list_changed_paths(folder, since) if since is not None else []
    file = manifest_path(folder, manifest)
    options = PlanOptions(choose=lambda cells: select_affected(cells, paths, folder, loaded, file))
    return plan_all(loaded, selection, context, options)


def release_context(folder: Path, manifest: Manifest, selection: Selection, *, nightly: bool = False) -> Context:
    """Gather the context for a release's plan. The host's toolkits matter only to a flavor that lists no version."""
    flavors = [*manifest.flavors.items(), select_flavor(manifest, selection)]
    unlisted = {
        own
        for name, flavor in flavors
        for own in possible_toolkits(manifest, name, flavor)
        if not flavor.versions.get(own)
    }
    installed = [
        ToolkitVersion(name, found.version) for name in sorted(unlisted) for found in TOOLKITS[name].compiler.find(None)
    ]
    return gather_context(folder, manifest.project, manifest.nightly if nightly else None, installed)
