"""The manifest while it is gathered: what each platform gets, and what could not be carried over."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from provisor.manifest.decode import decode
from provisor.manifest.model import FORMAT, CellSettings, Manifest
from provisor.manifest.nodes import parse_yaml
from provisor.manifest.section import keys_of
from provisor.platforms.table import PLATFORMS
from provisor.support.errors import UsageError
from provisor.support.yaml_text import inline

KeyPath = tuple[str, ...]
ByPlatform = dict[str, Any]


@dataclass(frozen=True)
class Leftover:
    """A setting of the project that the manifest lacks."""

    setting: str
    reason: str


@dataclass
class Draft:
    values: dict[KeyPath, ByPlatform] = field(default_factory=dict)
    in_pipelines: dict[KeyPath, ByPlatform] = field(default_factory=dict)
    """What only CI builds get, as with cibuildwheel's environment."""
    comments: dict[KeyPath, str] = field(default_factory=dict)
    leftovers: dict[Leftover, None] = field(default_factory=dict)

    def has(self, key: str, *names: str) -> bool:
        return key_of(key, *names) in self.values

    def get(self, key: str, default: Any = None) -> Any:
        """The value on the first platform that has one."""
        return next(iter(self.values.get(key_of(key), {}).values()), default)

    def about(self, setting: str) -> "DraftEntry":
        return DraftEntry(self, setting)


@dataclass(frozen=True)
class DraftEntry:
    """Writes into a draft for one of the project's settings."""

    draft: Draft
    setting: str
    platforms: tuple[str, ...] = PLATFORMS
    in_pipelines: bool = False

    def about(self, setting: str) -> "DraftEntry":
        return replace(self, setting=setting)

    def put(self, key: str | KeyPath, value: object, comment: str = "") -> bool:
        """A value that the manifest would refuse is left over, so the manifest always loads."""
        path = key_of(key) if isinstance(key, str) else key
        if problem := _refusal(inline(nested([(("format",), FORMAT), (path, value)]))):
            self.leave(problem)
            return False
        values = self.draft.in_pipelines if self.in_pipelines else self.draft.values
        # A section that is the same in every cell takes a platform's value for all.
        platforms = self.platforms if path[0] in keys_of(CellSettings) else PLATFORMS
        values.setdefault(path, {}).update(dict.fromkeys(platforms, value))
        if comment:
            self.draft.comments[path] = comment
        return True

    def extend(self, key: str, items: Iterable[str], comment: str = "") -> None:
        for platform in self.platforms:
            known = self.draft.values.get(key_of(key), {}).get(platform, [])
            if joined := list(dict.fromkeys([*known, *items])):
                replace(self, platforms=(platform,)).put(key, joined, comment)

    def leave(self, reason: str) -> None:
        self.draft.leftovers[Leftover(self.setting, reason)] = None


def by_reason(leftovers: Iterable[Leftover]) -> list[str]:
    """A line for each reason, with the settings that share it."""
    settings: dict[str, list[str]] = {}
    for item in leftovers:
        settings.setdefault(item.reason, []).append(item.setting)
    return [f"{', '.join(names)}: {reason}" for reason, names in settings.items()]


def key_of(dotted: str, *names: str) -> KeyPath:
    """`names` are the user's own, and may hold dots."""
    return (*dotted.split("."), *names)


def nested(pairs: Iterable[tuple[KeyPath, object]]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for (*parents, last), value in pairs:
        branch = tree
        for name in parents:
            branch = branch.setdefault(name, {})
        branch[last] = dict(value) if isinstance(value, Mapping) else value
    return tree


@lru_cache(maxsize=1024)
def _refusal(text: str) -> str | None:
    try:
        decode(parse_yaml(text, "provisor.yaml"), Manifest, "")
    except UsageError as error:
        return error.message
    return None
