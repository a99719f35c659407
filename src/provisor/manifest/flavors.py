"""What flavors say about each other and about CUDA, and whether it holds together."""

from provisor.manifest.model import AliasTarget, Flavor, Identity, Manifest
from provisor.manifest.section import given
from provisor.manifest.values import origin
from provisor.support.errors import UsageError, suggest

_OF_AN_ALIAS = ("alias", "wheel-name", "readme")


def cuda_matches(version: str | None, pattern: str) -> bool:
    return version is not None and pattern in (version, version.partition(".")[0])


def alias_target(identity: Identity) -> AliasTarget | None:
    return AliasTarget(flavor=identity.alias) if isinstance(identity.alias, str) else identity.alias


def check_flavors(manifest: Manifest) -> None:
    for override in manifest.overrides:
        for name, patch in override.flavors.items():
            if name not in manifest.flavors:
                raise UsageError(f'there is no flavor "{name}". {suggest(name, manifest.flavors)}', origin(name))
            fixed = {"platforms", "alias", "by_cuda", *(["cuda"] if override.when.cuda else [])}
            for field in fixed & patch.origins.keys():
                raise UsageError(
                    f'"{field.replace("_", "-")}" decides which packages exist, so this override cannot change it. '
                    f"Move it to flavors.{name}.",
                    patch.origins[field],
                )
    for name, flavor in manifest.flavors.items():
        listed = [*flavor.cuda, *(text for patch in patches_of(manifest, name) for text in patch.cuda)]
        for pattern in flavor.by_cuda:
            if not any(cuda_matches(version, pattern) for version in listed):
                raise UsageError(
                    f'flavor "{name}" is not built for CUDA {pattern}. List it in `cuda`.', origin(pattern)
                )
        for identity in (flavor, *flavor.by_cuda.values()):
            _check_alias(identity, manifest)


def patches_of(manifest: Manifest, flavor: str) -> list[Flavor]:
    return [override.flavors[flavor] for override in manifest.overrides_for(flavor) if flavor in override.flavors]


def _check_alias(identity: Identity, manifest: Manifest) -> None:
    if (target := alias_target(identity)) is None:
        return
    where = identity.origins["alias"]
    if target.flavor not in manifest.flavors:
        raise UsageError(f'there is no flavor "{target.flavor}". {suggest(target.flavor, manifest.flavors)}', where)
    if manifest.flavors[target.flavor].alias:
        raise UsageError(f'flavor "{target.flavor}" is an alias too. Name a flavor that is built.', where)
    for key, _ in given(identity):
        if key not in _OF_AN_ALIAS:
            raise UsageError(
                f"an alias holds only metadata, and has no use for `{key}`. Remove one of the two.",
                identity.origins[key.replace("-", "_")],
            )
