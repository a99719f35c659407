"""What starts each pipeline."""

from dataclasses import dataclass

from provisor.manifest.model import Manifest
from provisor.manifest.project import VersionSource
from provisor.manifest.values import origin
from provisor.support.errors import UsageError


@dataclass(frozen=True)
class Triggers:
    branches: tuple[str, ...]
    tags: tuple[str, ...]
    schedule: str

    @property
    def nightly_branch(self) -> str:
        return self.branches[0]


def triggers_of(manifest: Manifest) -> Triggers:
    ci, version = manifest.ci, manifest.project.version
    if not ci.branches:
        raise UsageError("the nightly needs a branch. List one, such as main.", ci.origins.get("branches"))
    prefix = version.tag_prefix if isinstance(version, VersionSource) else None
    if prefix and not ci.tags and not all(letter.isalnum() or letter in "._/-" for letter in prefix):
        raise UsageError("a trigger cannot hold this prefix. Give ci.tags a pattern for it.", origin(prefix))
    return Triggers(ci.branches, ci.tags or (f"{'v' if prefix is None else prefix}*",), ci.schedule)
