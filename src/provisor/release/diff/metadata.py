"""Changes in what a package says of itself, and in what it depends on."""

from collections.abc import Iterator
from contextlib import suppress
from email.parser import HeaderParser

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from provisor.release.diff.contents import PackageContents
from provisor.release.diff.model import DependencyChange, FieldChange

Fields = dict[str, list[str]]
_LONGEST = 200


def compare_fields(old: PackageContents, new: PackageContents) -> Iterator[FieldChange]:
    before, after = _fields(old), _fields(new)
    for name in dict.fromkeys([*after, *before]):
        was, now = dict.fromkeys(before.get(name, ())), dict.fromkeys(after.get(name, ()))
        if was.keys() != now.keys() and name != "Requires-Dist":
            removed, added = (value for value in was if value not in now), (value for value in now if value not in was)
            yield FieldChange(name, tuple(map(_short, removed)), tuple(map(_short, added)))


def compare_dependencies(old: PackageContents, new: PackageContents) -> Iterator[DependencyChange]:
    before, after = _dependencies(old), _dependencies(new)
    for name, condition in sorted(before.keys() | after.keys()):
        was, now = (" and ".join(sorted(side.get((name, condition), ()))) or None for side in (before, after))
        if was != now:
            yield DependencyChange(name, was, now)


def _short(value: str) -> str:
    """The whole is in the file's own diff."""
    return value if len(value) <= _LONGEST else f"{value[:_LONGEST]}…"


def _fields(contents: PackageContents) -> Fields:
    artifact = contents.artifact
    pairs = list(artifact.reader.metadata_fields(artifact))
    described = [artifact.dist_info("METADATA"), artifact.dist_info("WHEEL")]
    described += [path for path in artifact.files if artifact.kind == "sdist" and path.partition("/")[2] == "PKG-INFO"]
    for path in (path for path in described if path in artifact.files):
        headers = HeaderParser().parsestr((contents.text(path) or b"").decode(errors="replace"))
        pairs += [(name.title(), str(value)) for name, value in headers.items()]
    fields: Fields = {}
    for name, value in pairs:
        fields.setdefault(name, []).append(" ".join(value.split()))
    return fields


def _dependencies(contents: PackageContents) -> dict[tuple[str, str], set[str]]:
    """By name and by when they apply, each in one spelling."""
    found: dict[tuple[str, str], set[str]] = {}
    for name, versions, condition in contents.artifact.declared.dependencies:
        text = f"{name} {versions}".strip() + (f" ({condition})" if condition else "")
        found.setdefault((name.lower(), condition), set()).add(text)
    for text in _fields(contents).get("Requires-Dist", ()):
        key = (text, "")
        with suppress(ValueError, RecursionError):
            requirement = Requirement(text)
            requirement.name = canonicalize_name(requirement.name)
            key, text = (requirement.name, str(requirement.marker or "")), str(requirement)
        found.setdefault(key, set()).add(text)
    return found
