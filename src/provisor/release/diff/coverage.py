"""The packages, platforms and Pythons that a release no longer serves. Names and tags are enough to tell."""

from collections.abc import Iterator, Sequence

from provisor.registry import PACKAGE_KINDS
from provisor.release.diff.model import Risk
from provisor.release.packages import ReleaseFile, pythons_of, supports_python

_KINDS = {name: kind.title for name, kind in PACKAGE_KINDS.items() if kind.flag_help}


def lost_between(old: Sequence[ReleaseFile], new: Sequence[ReleaseFile]) -> Iterator[Risk]:
    families = _families(new)
    for key, before in _families(old).items():
        if key in families:
            yield from lost_within(before, families[key])
        else:
            name, files = before[0].name or before[0].file, tuple(package.file for package in before)
            yield Risk("package", f"There is no {_KINDS[key[0]]} of {name} any more", (name,), files)


def lost_within(before: Sequence[ReleaseFile], after: Sequence[ReleaseFile]) -> Iterator[Risk]:
    """Both are the files of one package."""
    name, kind = min((package.name or package.file for package in before), key=len), before[0].kind
    offered = {platform for package in after for platform in package.platforms}
    for platform in dict.fromkeys(platform for package in before for platform in package.platforms):
        if platform not in offered and "any" not in offered:
            what = "every platform" if platform == "any" else platform
            files = tuple(package.file for package in before if platform in package.platforms)
            yield Risk("platform", f"The {_KINDS.get(kind, kind)} {name} no longer serves {what}", (platform,), files)

    lost: dict[tuple[int, bool], dict[str, str]] = {}
    for package in before:
        for platform in offered.intersection(package.platforms):
            wheels = [other.wheel for other in after if other.wheel and {platform, "any"} & set(other.platforms)]
            for python in pythons_of(package.wheel) if package.wheel else ():
                if not any(supports_python(wheel, *python) for wheel in wheels):
                    lost.setdefault(python, {})[platform] = package.file
    for (minor, free_threaded), places in sorted(lost.items()):
        version = f"3.{minor}{'t' * free_threaded}"
        message = f"{name} has no wheel for Python {version} on {', '.join(sorted(places))} any more"
        yield Risk("python", message, (version,), tuple(sorted(set(places.values()))))


def _families(packages: Sequence[ReleaseFile]) -> dict[tuple[str, str], list[ReleaseFile]]:
    """The package of one system's libraries counts with the meta-package over it."""
    names = {package.family for package in packages}
    families: dict[tuple[str, str], list[ReleaseFile]] = {}
    for package in (package for package in packages if package.kind in _KINDS):
        whole = (package.kind, PACKAGE_KINDS[package.kind].parent_name(package.family[1]))
        families.setdefault(whole if whole in names else package.family, []).append(package)
    return families
