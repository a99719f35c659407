"""What a comparison finds."""

from dataclasses import asdict, dataclass
from typing import Any

from provisor.manifest.release import RiskKind


@dataclass(frozen=True)
class Risk:
    """A change that could break users."""

    kind: RiskKind
    message: str
    subjects: tuple[str, ...]
    """What was lost or raised, as a manifest names it to accept it."""
    packages: tuple[str, ...]


@dataclass(frozen=True)
class FileChange:
    path: str
    old_path: str
    old_size: int
    new_size: int
    diff: str | None
    """None unless both are UTF-8 text of a size that is worth reading."""


@dataclass(frozen=True)
class FieldChange:
    field: str
    removed: tuple[str, ...]
    added: tuple[str, ...]


@dataclass(frozen=True)
class DependencyChange:
    name: str
    old: str | None
    new: str | None


@dataclass(frozen=True)
class BinaryFacts:
    path: str
    size: int
    soname: str | None
    needs: tuple[str, ...]
    glibc: str | None
    macos: str | None
    sass: tuple[str, ...]
    ptx: tuple[str, ...]
    symbols: int | None
    """How many it exports, or None if they could not be read."""


@dataclass(frozen=True)
class BinaryChange:
    path: str
    old: BinaryFacts | None
    new: BinaryFacts | None
    lost_symbols: tuple[str, ...] = ()
    new_symbols: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class PackageDiff:
    """Two packages that stand for each other."""

    old: str
    new: str
    old_size: int
    new_size: int
    added: tuple[str, ...]
    removed: tuple[str, ...]
    changed: tuple[FileChange, ...]
    unchanged: int
    metadata: tuple[FieldChange, ...]
    dependencies: tuple[DependencyChange, ...]
    binaries: tuple[BinaryChange, ...]

    @property
    def differs(self) -> bool:
        return bool(self.added or self.removed or self.changed)


@dataclass(frozen=True, kw_only=True)
class Diff:
    old: str
    new: str
    risks: tuple[Risk, ...]
    packages: tuple[PackageDiff, ...]
    added: tuple[str, ...] = ()
    """Whole packages and other files that only the new release has."""
    removed: tuple[str, ...] = ()
    changed: tuple[FileChange, ...] = ()
    """Files of the releases that are not packages."""
    is_one_package: bool = False

    @property
    def differs(self) -> bool:
        parts = (self.risks, self.added, self.removed, self.changed)
        return any(parts) or any(package.differs for package in self.packages)

    def to_json(self) -> dict[str, Any]:
        """Between releases, a member's path starts with its package's file name."""
        added, removed, changed = list(self.added), list(self.removed), [asdict(item) for item in self.changed]
        details: dict[str, list[dict[str, Any]]] = {"metadata": [], "dependencies": [], "binaries": []}
        for package in self.packages:
            old, new = ("", "") if self.is_one_package else (f"{package.old}/", f"{package.new}/")
            added += [new + path for path in package.added]
            removed += [old + path for path in package.removed]
            changed += [
                asdict(item) | {"path": new + item.path, "old_path": old + item.old_path} for item in package.changed
            ]
            for name, entries in details.items():
                entries += [{"package": package.new, **asdict(item)} for item in getattr(package, name)]
        return {
            "format": 1,
            "old": self.old,
            "new": self.new,
            "differs": self.differs,
            "risks": [asdict(risk) for risk in self.risks],
            "packages": [
                {name: getattr(package, name) for name in ("old", "new", "old_size", "new_size", "unchanged")}
                for package in self.packages
            ],
            **details,
            "added": added,
            "removed": removed,
            "changed": changed,
        }
