"""What a package's file name says of it, and which package of one release stands for which of another."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from provisor.formats.archive import FormatError
from provisor.formats.wheel import WheelName, parse_name
from provisor.formats.zip_reader import ZipReader
from provisor.packages.nuget.nupkg import parse_nuspec
from provisor.planning.versions import from_nuget
from provisor.platforms.targets import wheel_targets
from provisor.release.index import OWN_FILES

_ARCHIVE = re.compile(r"(.+?)-(\d+(?:[.!][^-]*)?)(?:-(.+?))??(-symbols)?\.(?:tar\.gz|zip)")
_NUGET = re.compile(r"(.+?)\.(\d+\.\d+\.\d+(?:\.\d+)?(?:[-+].+)?)\.nupkg", re.IGNORECASE)
_MAX_NUSPEC = 1024 * 1024


@dataclass(frozen=True, kw_only=True)
class ReleaseFile:
    """One file of a release. It may still be on an index, and then `fetch` downloads it."""

    file: str
    kind: str
    """wheel, sdist, nuget, sdk, symbols or extra."""
    fetch: Callable[[], Path]
    name: str = ""
    version: str = ""
    platforms: tuple[str, ...] = ()
    """Systems and processors, with no version of either. A wheel for every system has "any"."""
    wheel: WheelName | None = None

    @property
    def family(self) -> tuple[str, str]:
        return self.kind, canonicalize_name(self.name) if self.name else self.file

    @property
    def parsed_version(self) -> Version | None:
        """Its version as PEP 440 has it, whatever its ecosystem."""
        return from_nuget(self.version) if self.kind == "nuget" else try_version(self.version)


def try_version(text: str) -> Version | None:
    with suppress(InvalidVersion):
        return Version(text)
    return None


def last_before(versions: Iterable[Version | None], limit: Version) -> Version | None:
    """The last final version, or with none the last pre-release."""
    earlier = (version for version in versions if version and version < limit)
    return max(earlier, key=lambda version: (not version.is_prerelease, version), default=None)


def parse_filename(file: str, fetch: Callable[[], Path]) -> ReleaseFile:
    package = ReleaseFile(file=file, kind="extra", fetch=fetch)
    if file.endswith(".whl"):
        try:
            wheel = parse_name(file)
        except FormatError:
            return replace(package, kind="wheel")
        platforms = [
            f"{target.system}{'-musl' * (target.libc == 'musl')}-{target.machine}"
            for target in wheel_targets(wheel.platforms)
        ]
        unique = tuple(dict.fromkeys(platforms or wheel.platforms))
        return replace(package, kind="wheel", name=wheel.name, version=wheel.version, platforms=unique, wheel=wheel)
    if file.lower().endswith(".nupkg"):
        match = _NUGET.fullmatch(file)
        return replace(package, kind="nuget", name=match[1] if match else "", version=match[2] if match else "")
    if match := _ARCHIVE.fullmatch(file):
        kind = "symbols" if match[4] else "sdk" if match[3] else "sdist"
        return replace(package, kind=kind, name=match[1], version=match[2], platforms=(match[3],) if match[3] else ())
    return package


def read_release_file(path: Path, file: str | None = None) -> ReleaseFile:
    """A NuGet package is opened, since only its members tell its platforms."""
    package = parse_filename(file or path.name, lambda: path)
    if package.kind != "nuget":
        return package
    with suppress(FormatError), path.open("rb") as opened:
        entries = ZipReader(opened).entries
        rids = {match[1] for entry in entries if (match := re.fullmatch(r"runtimes/([^/]+)/.*[^/]", entry.name))}
        package = replace(package, platforms=tuple(sorted(rids)))
        for entry in entries:
            if re.fullmatch(r"[^/]+\.nuspec", entry.name) and entry.size < _MAX_NUSPEC:
                nuspec = parse_nuspec(b"".join(entry.chunks()))
                return replace(package, name=nuspec.id, version=nuspec.version)
    return package


def list_release_files(folder: Path) -> list[ReleaseFile]:
    """Without hidden files, subfolders and what `provisor release` wrote."""
    paths = (path for path in sorted(folder.iterdir()) if path.name[0] != "." and path.name not in OWN_FILES)
    return [read_release_file(path) for path in paths if path.is_file()]


def supports_python(wheel: WheelName, minor: int, free_threaded: bool) -> bool:
    """Whether its tags let that CPython 3 install it."""
    if f"cp3{minor}{'t' * free_threaded}" in {abi.removesuffix("m") for abi in wheel.abis}:
        return True
    if ("abi3t" if free_threaded else "abi3") in wheel.abis:
        return any(floor <= minor for floor in wheel.minors)
    floors = [int(match[1] or 0) for tag in wheel.pythons if (match := re.fullmatch(r"py3(\d{1,3})?", tag))]
    return "none" in wheel.abis and (minor in wheel.minors or any(floor <= minor for floor in floors))


def pythons_of(wheel: WheelName) -> list[tuple[int, bool]]:
    """The CPythons that it names: their minor versions, and whether they are free-threaded."""
    return [(minor, f"cp3{minor}t" in wheel.abis) for minor in wheel.minors]


def match_score(old: ReleaseFile, new: ReleaseFile) -> tuple[int, ...] | None:
    """How well one stands for the other, whatever their names; None if it cannot."""
    shared = set(old.platforms) & set(new.platforms)
    if old.kind != new.kind or (old.kind != "nuget" and old.platforms and not shared and "any" not in old.platforms):
        return None
    if not (old.wheel and new.wheel):
        return (len(shared),)
    same_python = (old.wheel.pythons, old.wheel.abis) == (new.wheel.pythons, new.wheel.abis)
    overlap = any(supports_python(new.wheel, *python) for python in pythons_of(old.wheel)) or any(
        supports_python(old.wheel, *python) for python in pythons_of(new.wheel)
    )
    # Two Pythons' wheels are the last resort: with no Python in common, the libraries must still be compared.
    return (same_python, overlap, old.wheel.platforms == new.wheel.platforms, len(shared))


def pair_up(old: Sequence[ReleaseFile], new: Sequence[ReleaseFile]) -> list[tuple[ReleaseFile, ReleaseFile]]:
    """In the order of `new`. No package is in two pairs."""
    versions = {package.version for package in (*old, *new) if package.version}
    relatives: dict[tuple[str, str], list[ReleaseFile]] = {}
    for package in old:
        relatives.setdefault(_key(package, versions), []).append(package)
    candidates = [
        (score, one, other)
        for other in new
        for one in relatives.get(_key(other, versions), ())
        if (score := match_score(one, other)) is not None
    ]
    partners: dict[str, ReleaseFile] = {}
    taken: set[str] = set()
    compared: set[tuple[tuple[str, str], tuple[str, ...]]] = set()
    for score, one, other in sorted(candidates, key=lambda item: item[0], reverse=True):
        is_last_resort = other.wheel is not None and not any(score[:2])
        place = (other.family, other.platforms)
        if other.file not in partners and one.file not in taken and not (is_last_resort and place in compared):
            partners[other.file] = one
            taken.add(one.file)
            compared.add(place)
    return [(partners[package.file], package) for package in new if package.file in partners]


def _key(package: ReleaseFile, versions: Iterable[str]) -> tuple[str, str]:
    if package.name:
        return package.family
    file = package.file
    for version in sorted(versions, key=len, reverse=True):
        file = without_version(file, version)
    return package.kind, file


def without_version(text: str, version: str) -> str:
    """With a mark where the version stands as a whole."""
    if not version or version not in text:
        return text
    return re.sub(rf"(?<!\d)(?<!\d\.){re.escape(version)}(?!\.?\d)", "\0", text)
