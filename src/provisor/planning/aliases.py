"""Wheels that hold only metadata, and the cells that pack them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from provisor.manifest.flavors import alias_target
from provisor.manifest.model import Identity, Manifest
from provisor.manifest.toolkits import ToolkitVersion, version_matches
from provisor.planning.identity import identity_for_version, identity_of
from provisor.planning.model import Alias, Cell, Selection
from provisor.planning.overrides import OverrideContext
from provisor.support.errors import UsageError


def has_aliases(manifest: Manifest) -> bool:
    return any(item.alias for flavor in manifest.flavors.values() for item in (flavor, *flavor.version_identities))


def with_aliases(
    manifest: Manifest, cells: Sequence[Cell], release: Sequence[Cell], selection: Selection
) -> list[Cell]:
    """The release's first cell that ships an alias's target packs it, so that separate builds agree on one.

    An alias that is asked for by name is packed by the first of `cells`.
    """
    packed: dict[str, list[Alias]] = {}
    for place, identity in _declared(manifest, selection.pipeline):
        is_asked_for = place.flavor == selection.flavor and place.toolkit is None
        targets = _targets(place, identity, cells if is_asked_for else release)
        if targets:
            name = "-".join(filter(None, [identity.wheel_name, selection.wheel_name_suffix]))
            alias = Alias(name, targets[0].wheel_name, identity.readme, identity.origins["alias"])
            packed.setdefault(targets[0].id, []).append(alias)
    return [replace(cell, aliases=tuple(packed[cell.id])) if cell.id in packed else cell for cell in cells]


def _declared(manifest: Manifest, pipeline: str | None) -> Iterator[tuple[OverrideContext, Identity]]:
    for name, flavor in manifest.flavors.items():
        aliased = [version for version in flavor.listed_versions if identity_for_version(flavor, version).alias]
        for toolkit in [None] if flavor.alias else aliased:
            place = OverrideContext(name, "", toolkit, pipeline)
            yield place, identity_of(manifest, flavor, place, manifest)


def _targets(place: OverrideContext, identity: Identity, cells: Sequence[Cell]) -> list[Cell]:
    if (target := alias_target(identity)) is None:
        return []
    own = [cell for cell in cells if cell.flavor == target.flavor]
    found = [cell for cell in own if not cell.platform.is_custom]
    wanted = next((ToolkitVersion(name, version) for name, version in target.versions.items() if version), None)
    if wanted:
        found = [cell for cell in found if version_matches(cell.toolkit, wanted.name, wanted.version)]
    elif toolkit := place.toolkit:
        found = [cell for cell in found if version_matches(cell.toolkit, toolkit.name, toolkit.major)] or found
    if len(names := dict.fromkeys(cell.wheel_name for cell in found)) > 1:
        version = next((f", {cell.toolkit.name}: {cell.toolkit.major}" for cell in found if cell.toolkit), "")
        raise UsageError(
            f'flavor "{target.flavor}" ships {" and ".join(names)}, and an alias represents only one. '
            f'Write "{{flavor: {target.flavor}{version}}}".',
            identity.origins["alias"],
        )
    if wanted and not found and any(cell.toolkit for cell in own):
        message = f'flavor "{target.flavor}" is not built for {wanted}. Name one of its versions.'
        raise UsageError(message, identity.origins["alias"])
    return found
