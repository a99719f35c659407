"""What one cell's packages are called, say and require, where flavors and toolkit versions differ in that."""

from dataclasses import replace

from provisor.manifest.model import CellSettings, Flavor, Identity, Manifest
from provisor.manifest.section import keys_of, merge
from provisor.manifest.toolkits import ToolkitVersion, fill_major, toolkit_named_in, version_matches
from provisor.manifest.values import Text, dashed, origin
from provisor.planning import names
from provisor.planning.overrides import OverrideContext, flavor_at, flavor_overrides
from provisor.registry import PACKAGE_KINDS
from provisor.support.errors import UsageError


def _own_part(flavor: Flavor) -> Identity:
    keys = keys_of(Identity)
    origins = {name: where for name, where in flavor.origins.items() if dashed(name) in keys}
    return Identity(origins=origins, **{key.attribute: getattr(flavor, key.attribute) for key in keys.values()})


def identity_for_version(flavor: Flavor, toolkit: ToolkitVersion | None) -> Identity:
    """Return what the flavor's `by-TOOLKIT` key says of this version. An entry for 12.9 wins over one for 12."""
    identity = Identity()
    for name, identities in flavor.by_version.items():
        for pattern in sorted(identities, key=len):
            if version_matches(toolkit, name, pattern):
                identity = merge(identity, identities[pattern])
    return identity


def identity_of(manifest: Manifest, flavor: Flavor, place: OverrideContext, settings: CellSettings) -> Identity:
    """Resolve the names of a cell's packages. Without its toolkit, a flavor uses its first version's names."""
    listed = max(flavor.listed_versions, flavor_at(manifest, flavor, place).listed_versions, key=len)
    toolkit = place.toolkit or next(iter(listed), None)
    layers = [(identity_for_version(flavor, toolkit), True)]
    layers += [
        (_own_part(item.flavors[place.flavor]), any(item.when.versions.values()))
        for item in flavor_overrides(manifest, place)
    ]
    identity, label = _own_part(flavor), names.version_label(toolkit, listed)
    labels = dict.fromkeys(PACKAGE_KINDS, label)
    for layer, is_for_one_version in layers:
        identity = merge(identity, layer)
        named = [*layer.names, *["wheel"] * ("wheel_name" in layer.origins)]
        labels |= dict.fromkeys(named, None if is_for_one_version else label)
    return replace(
        identity,
        wheel_name=names.wheel_name(manifest.project.name, place.flavor, identity.wheel_name, labels["wheel"]),
        names={
            key: text
            for name, kind in PACKAGE_KINDS.items()
            for key, text in kind.package_names(
                manifest.project.name, settings, place.flavor, identity.names.get(name), labels[name]
            ).items()
        },
        dependencies=identity.dependencies
        and tuple(_with_major(text, toolkit, place) for text in identity.dependencies),
    )


def _with_major(requirement: str, toolkit: ToolkitVersion | None, place: OverrideContext) -> str:
    if (needed := toolkit_named_in(requirement)) is None:
        return requirement
    if toolkit is None or toolkit.name != needed.name:
        raise UsageError(
            f'"{requirement}" needs a {needed.title} version, and flavor "{place.flavor}" has none on '
            f"{place.platform}. List one in the flavor's `{needed.name}`.",
            origin(requirement),
        )
    filled = Text(fill_major(requirement, toolkit))
    filled.where = origin(requirement)
    return filled
