"""Wheels that hold only metadata, and the cells that pack them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from provisor.manifest.flavors import alias_target, cuda_matches
from provisor.manifest.model import Identity, Manifest
from provisor.planning.identity import for_cuda, identity_of
from provisor.planning.model import Alias, Cell, Selection
from provisor.planning.overrides import OverrideContext
from provisor.support.errors import UsageError


def has_aliases(manifest: Manifest) -> bool:
    return any(item.alias for flavor in manifest.flavors.values() for item in (flavor, *flavor.by_cuda.values()))


def with_aliases(
    manifest: Manifest, cells: Sequence[Cell], release: Sequence[Cell], selection: Selection
) -> list[Cell]:
    """The release's first cell that ships an alias's target packs it, so that separate builds agree on one.

    An alias that is asked for by name is packed by the first of `cells`.
    """
    packed: dict[str, list[Alias]] = {}
    for place, identity in _declared(manifest, selection.pipeline):
        is_asked_for = place.flavor == selection.flavor and place.cuda is None
        targets = _targets(place, identity, cells if is_asked_for else release)
        if targets:
            name = "-".join(filter(None, [identity.wheel_name, selection.wheel_name_suffix]))
            alias = Alias(name, targets[0].wheel_name, identity.readme, identity.origins["alias"])
            packed.setdefault(targets[0].id, []).append(alias)
    return [replace(cell, aliases=tuple(packed[cell.id])) if cell.id in packed else cell for cell in cells]


def _declared(manifest: Manifest, pipeline: str | None) -> Iterator[tuple[OverrideContext, Identity]]:
    for name, flavor in manifest.flavors.items():
        versions = [None] if flavor.alias else [cuda for cuda in flavor.cuda if for_cuda(flavor, cuda).alias]
        for cuda in versions:
            place = OverrideContext(name, "", cuda, pipeline)
            yield place, identity_of(manifest, flavor, place, "")


def _targets(place: OverrideContext, identity: Identity, cells: Sequence[Cell]) -> list[Cell]:
    target = alias_target(identity)
    found = [cell for cell in cells if target and cell.flavor == target.flavor and not cell.platform.is_custom]
    if target and target.cuda:
        found = [cell for cell in found if cuda_matches(cell.cuda, target.cuda)]
    elif place.cuda:
        found = [cell for cell in found if cuda_matches(cell.cuda, place.cuda.partition(".")[0])] or found
    if target and len(names := dict.fromkeys(cell.wheel_name for cell in found)) > 1:
        raise UsageError(
            f'flavor "{target.flavor}" ships {" and ".join(names)}, and an alias stands for one. '
            f'Write "{{flavor: {target.flavor}, cuda: {found[0].cuda_major}}}".',
            identity.origins["alias"],
        )
    if (
        target
        and target.cuda
        and cells
        and not found
        and any(cell.flavor == target.flavor and cell.cuda for cell in cells)
    ):
        raise UsageError(
            f'flavor "{target.flavor}" is not built for CUDA {target.cuda}. Name one of its versions.',
            identity.origins["alias"],
        )
    return found
