"""What one cell's packages are called, say and require, where flavors and CUDA majors differ in that."""

from dataclasses import replace

from provisor.manifest.flavors import cuda_matches
from provisor.manifest.model import Flavor, Identity, Manifest
from provisor.manifest.section import keys_of, merge
from provisor.manifest.values import Text, origin
from provisor.planning import names
from provisor.planning.overrides import OverrideContext, flavor_at, flavor_overrides
from provisor.support.errors import UsageError
from provisor.toolkits.cuda.libraries import with_major

_FIELDS = [key.attribute for key in keys_of(Identity).values()]


def _own_part(flavor: Flavor) -> Identity:
    origins = {name: where for name, where in flavor.origins.items() if name in _FIELDS}
    return Identity(origins=origins, **{name: getattr(flavor, name) for name in _FIELDS})


def for_cuda(flavor: Flavor, cuda: str | None) -> Identity:
    """What `by-cuda` says of this version. An entry for 12.9 wins over one for 12."""
    identity = Identity()
    for pattern in sorted(flavor.by_cuda, key=len):
        if cuda_matches(cuda, pattern):
            identity = merge(identity, flavor.by_cuda[pattern])
    return identity


def identity_of(manifest: Manifest, flavor: Flavor, place: OverrideContext, base_id: str) -> Identity:
    """Both names are settled in it. Where a flavor does without CUDA, it ships as its first version does."""
    listed = max(flavor.cuda, flavor_at(manifest, flavor, place).cuda, key=len)
    cuda = place.cuda or next(iter(listed), None)
    layers = [(for_cuda(flavor, cuda), True)]
    layers += [
        (_own_part(item.flavors[place.flavor]), bool(item.when.cuda)) for item in flavor_overrides(manifest, place)
    ]
    identity, label = _own_part(flavor), names.cuda_label(cuda, listed)
    labels = {"wheel_name": label, "nuget_id": label}
    for layer, is_for_one_version in layers:
        identity = merge(identity, layer)
        labels |= dict.fromkeys(labels.keys() & layer.origins, "" if is_for_one_version else label)
    return replace(
        identity,
        wheel_name=names.wheel_name(manifest.project.name, place.flavor, identity.wheel_name, labels["wheel_name"]),
        nuget_id=names.nuget_id(base_id, place.flavor, identity.nuget_id, labels["nuget_id"]),
        dependencies=identity.dependencies and tuple(_with_major(text, cuda, place) for text in identity.dependencies),
    )


def _with_major(requirement: str, cuda: str | None, place: OverrideContext) -> str:
    if "{cuda_major}" not in requirement:
        return requirement
    if cuda is None:
        raise UsageError(
            f'"{requirement}" needs a CUDA version, and flavor "{place.flavor}" has none on {place.platform}. '
            "List one in the flavor's `cuda`.",
            origin(requirement),
        )
    filled = Text(with_major(requirement, cuda))
    filled.where = origin(requirement)
    return filled
