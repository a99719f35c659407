"""Checks that flavors are consistent with their aliases, overrides and toolkit versions."""

from provisor.manifest.model import AliasTarget, Flavor, Identity, Manifest
from provisor.manifest.section import written_items
from provisor.manifest.toolkits import ToolkitVersion, version_matches
from provisor.manifest.values import origin
from provisor.registry import TOOLKITS
from provisor.support.errors import UsageError, suggest

_ALIAS_KEYS = ("alias", "wheel-name", "readme")


def alias_target(identity: Identity) -> AliasTarget | None:
    return AliasTarget(flavor=identity.alias) if isinstance(identity.alias, str) else identity.alias


def check_flavors(manifest: Manifest) -> None:
    for override in manifest.overrides:
        for name, patch in override.flavors.items():
            if name not in manifest.flavors:
                raise UsageError(f'there is no flavor "{name}". {suggest(name, manifest.flavors)}', origin(name))
            fixed = {"platforms", "alias", *(f"by_{name}" for name in TOOLKITS)}
            fixed |= {toolkit for toolkit, patterns in override.when.versions.items() if patterns}
            for field in fixed & patch.origins.keys():
                raise UsageError(
                    f'"{field.replace("_", "-")}" decides which packages exist, so this override cannot change it. '
                    f"Move it to flavors.{name}.",
                    patch.origins[field],
                )
    for name, flavor in manifest.flavors.items():
        listed = [version for layer in (flavor, *find_patches(manifest, name)) for version in layer.listed_versions]
        for toolkit, pattern in ((toolkit, text) for toolkit, texts in flavor.by_version.items() for text in texts):
            if not any(version_matches(version, toolkit, pattern) for version in listed):
                missing, where = ToolkitVersion(toolkit, pattern), origin(pattern)
                raise UsageError(f'flavor "{name}" is not built for {missing}. List it in `{toolkit}`.', where)
        for identity in (flavor, *flavor.version_identities):
            _check_alias(identity, manifest)


def find_patches(manifest: Manifest, flavor: str) -> list[Flavor]:
    return [override.flavors[flavor] for override in manifest.overrides_for(flavor) if flavor in override.flavors]


def _check_alias(identity: Identity, manifest: Manifest) -> None:
    if (target := alias_target(identity)) is None:
        return
    where = identity.origins["alias"]
    if target.flavor not in manifest.flavors:
        raise UsageError(f'there is no flavor "{target.flavor}". {suggest(target.flavor, manifest.flavors)}', where)
    if manifest.flavors[target.flavor].alias:
        raise UsageError(f'flavor "{target.flavor}" is an alias too. Name a flavor that is built.', where)
    for key, _ in written_items(identity):
        if key not in _ALIAS_KEYS:
            where = identity.origins[key.replace("-", "_")]
            raise UsageError(f"an alias contains only metadata, and has no use for `{key}`. Remove one of them.", where)
