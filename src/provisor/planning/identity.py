"""Resolve the package names, readme and dependencies that differ between flavors and toolkit versions."""

from dataclasses import replace

from provisor.manifest.model import CellSettings, Flavor, Identity, Manifest
from provisor.manifest.section import keys_of, merge
from provisor.manifest.toolkits import ToolkitVersion, fill_major, toolkit_named_in, version_matches
from provisor.manifest.values import Text, dashed, origin
from provisor.planning import names
from provisor.planning.overrides import OverrideContext, flavor_at, flavor_overrides
from provisor.registry import PACKAGE_KINDS
from provisor.support.errors import UsageError


def _extract_identity(flavor: Flavor) -> Identity:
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


def identity_of(manifest: Manifest, flavor: Flavor, target: OverrideContext, settings: CellSettings) -> Identity:
    """Resolve the names of a cell's packages. Without its toolkit, a flavor uses its first version's names."""
    listed = max(flavor.listed_versions, flavor_at(manifest, flavor, target).listed_versions, key=len)
    toolkit = target.toolkit or next(iter(listed), None)
    layers = [(identity_for_version(flavor, toolkit), True)]
    layers += [
        (_extract_identity(item.flavors[target.flavor]), any(item.when.versions.values()))
        for item in flavor_overrides(manifest, target)
    ]
    identity, label = _extract_identity(flavor), names.version_label(toolkit, listed)
    labels = dict.fromkeys(PACKAGE_KINDS, label)
    for layer, is_for_one_version in layers:
        identity = merge(identity, layer)
        named = [*layer.names, *["wheel"] * ("wheel_name" in layer.origins)]
        labels |= dict.fromkeys(named, None if is_for_one_version else label)
    project, package_names = manifest.project.name, dict[str, str]()
    wheel_name = names.wheel_name(project, target.flavor, identity.wheel_name, labels["wheel"])
    for name, kind in PACKAGE_KINDS.items():
        package_names |= kind.package_names(project, settings, target.flavor, identity.names.get(name), labels[name])
    dependencies = identity.dependencies and tuple(_with_major(text, toolkit, target) for text in identity.dependencies)
    return replace(identity, wheel_name=wheel_name, names=package_names, dependencies=dependencies)


def _with_major(requirement: str, toolkit: ToolkitVersion | None, target: OverrideContext) -> str:
    if (needed := toolkit_named_in(requirement)) is None:
        return requirement
    if toolkit is None or toolkit.name != needed.name:
        raise UsageError(
            f'"{requirement}" needs a {needed.title} version, and flavor "{target.flavor}" has none on '
            f"{target.platform}. List one in the flavor's `{needed.name}`.",
            origin(requirement),
        )
    filled = Text(fill_major(requirement, toolkit))
    filled.where = origin(requirement)
    return filled
