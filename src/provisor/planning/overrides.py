"""Apply the manifest's overrides to its sections and its flavors."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from provisor.manifest.model import CellSettings, Flavor, Manifest, Override, When
from provisor.manifest.section import keys_of, merge, written_fields
from provisor.manifest.toolkits import ToolkitVersion, match_versions
from provisor.manifest.values import dashed
from provisor.platforms.table import platform_matches


@dataclass(frozen=True)
class OverrideContext:
    """The values that an override's conditions are matched against."""

    flavor: str
    platform: str
    toolkit: ToolkitVersion | None
    pipeline: str | None

    def meets(self, when: When) -> bool:
        conditions = (
            [platform_matches(self.platform, pattern) for pattern in when.platform],
            [fnmatchcase(self.flavor, pattern) for pattern in when.flavor],
            match_versions(self.toolkit, when.versions),
            [self.pipeline == name for name in when.pipeline],
        )
        return all(any(results) for results in conditions if results)


def settings_at(manifest: Manifest, target: OverrideContext) -> CellSettings:
    keys = keys_of(CellSettings)
    sections = {item.attribute: getattr(manifest, item.attribute) for item in keys.values()}
    origins = {name: where for name, where in manifest.origins.items() if dashed(name) in keys}
    for override in manifest.overrides_for(target.flavor):
        if (names := sections.keys() & written_fields(override)) and target.meets(override.when):
            sections |= {name: merge(sections[name], getattr(override, name)) for name in names}
            origins |= {name: where for name, where in override.origins.items() if dashed(name) in keys}
    return CellSettings(origins=origins, **sections)


def flavor_overrides(manifest: Manifest, target: OverrideContext) -> list[Override]:
    return [
        item
        for item in manifest.overrides_for(target.flavor)
        if target.flavor in item.flavors and target.meets(item.when)
    ]


def flavor_at(manifest: Manifest, flavor: Flavor, target: OverrideContext) -> Flavor:
    """Apply the overrides to a flavor. With no toolkit in `target`, the result says which versions the platform has."""
    for override in flavor_overrides(manifest, target):
        flavor = merge(flavor, override.flavors[target.flavor])
    return flavor
