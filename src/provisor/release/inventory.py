"""Holds a folder's files against the plan: nothing missing, nothing twice and nothing else."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from provisor.audit.findings import Finding, Severity
from provisor.audit.registry import listed
from provisor.planning.model import Plan
from provisor.release.index import is_inner_path
from provisor.release.packages import ReleaseFile, list_release_files
from provisor.release.slots import Slot, meta_slot
from provisor.support.files import display, walk_files
from provisor.support.globs import matcher


@dataclass(frozen=True)
class Inventory:
    filled: Mapping[Slot, tuple[ReleaseFile, ...]]
    """Every slot, with the files that fit it."""
    packages: tuple[ReleaseFile, ...]
    """Those that fill a slot."""
    extras: tuple[str, ...]
    findings: tuple[Finding, ...]

    def slots_with(self, file: str) -> list[Slot]:
        return [slot for slot, packages in self.filled.items() if any(package.file == file for package in packages)]


def take_inventory(
    folder: Path, plan: Plan, slots: Sequence[Slot], patterns: Sequence[str], sidecars: Collection[str]
) -> Inventory:
    """`patterns` are those of the extra files, and `sidecars` the files that signing has left."""
    present, version = list_release_files(folder), plan.context.version
    filled = {slot: tuple(filter(slot.takes, present)) for slot in slots}
    parted = {
        slot.cell.nuget_id: slot.cell
        for slot, found in filled.items()
        if slot.cell and slot.kind == "nuget" and any(len(item.name) > len(slot.cell.nuget_id) for item in found)
    }
    for slot in (meta_slot(cell, version) for cell in parted.values()):
        filled[slot] = tuple(filter(slot.takes, present))
    taken = {package.file for found in filled.values() for package in found}
    findings = [*_missing(folder, filled), *_doubled(folder, filled), *_other_runtimes(folder, filled)]

    others = [package for package in present if package.file not in taken and package.file not in sidecars]
    below = [path.relative_to(folder).as_posix() for path in walk_files(folder) if path.parent != folder]
    below = [file for file in below if "/." not in f"/{file}"]
    # A wheel or a NuGet package is never a mere extra, or a stale one would pass unchecked.
    candidates = [package.file for package in others if package.kind not in ("wheel", "nuget")] + below
    extras: set[str] = set()
    for pattern in (pattern.replace("{version}", str(version)) for pattern in patterns):
        matches = matcher([pattern.removeprefix("!")])
        found = {file for file in candidates if matches(file) and is_inner_path(file)}
        extras = extras - found if pattern.startswith("!") else extras | found
        if not found and not pattern.startswith("!"):
            message = f"lacks {pattern}, which release.extra-files calls for"
            findings.append(_error("release-missing", folder, message, "Put it there, or remove the pattern."))
    findings += (_unexpected(folder, package, plan) for package in others if package.file not in extras)
    for name in sorted({file.partition("/")[0] for file in below if file not in extras}):
        message, fix = "has files that are no part of the release", "Move them out, or add them to release.extra-files."
        findings.append(Finding("release-unexpected", Severity.WARNING, display(folder), f"{name}/", message, fix))
    packages = tuple(package for package in present if package.file in taken)
    return Inventory(filled, packages, tuple(sorted(extras)), tuple(findings))


def _error(rule: str, folder: Path, message: str, fix: str, member: str = "The folder") -> Finding:
    return Finding(rule, Severity.ERROR, display(folder), member, message, fix)


def _missing(folder: Path, filled: Mapping[Slot, Sequence[ReleaseFile]]) -> Iterator[Finding]:
    for slot in (slot for slot, found in filled.items() if not found and slot.need != "optional"):
        fix = "Build it and bring it here with `provisor merge`, or leave its cell out with --flavor or --platform."
        if slot.kind == "sdist":
            fix = "Make it with `provisor build --sdist`, or release without one by setting release.sdist to false."
        elif slot.cell is None:
            fix = "Build with --nuget where there is a dotnet, and gather the packages with `provisor merge`."
        severity = Severity.ERROR if slot.need == "required" else Severity.WARNING
        yield Finding("release-missing", severity, display(folder), "The folder", f"lacks {slot.what}", fix)


def _doubled(folder: Path, filled: Mapping[Slot, Sequence[ReleaseFile]]) -> Iterator[Finding]:
    for slot, found in filled.items():
        if slot.is_single and len(found) > 1:
            message = f"has {slot.what} {len(found)} times: {listed([package.file for package in found])}"
            yield _error("release-duplicate", folder, message, "Remove what an earlier build left.")


def _other_runtimes(folder: Path, filled: Mapping[Slot, Sequence[ReleaseFile]]) -> Iterator[Finding]:
    planned: dict[ReleaseFile, set[str]] = {}
    for slot, found in filled.items():
        for package in found if slot.kind == "nuget" and slot.cell else ():
            planned.setdefault(package, set()).update([slot.cell.platform.rid] if slot.cell else ())
    for package, rids in planned.items():
        if unplanned := sorted(set(package.platforms) - rids):
            message = f"has libraries for {listed(unplanned)}, which the plan does not"
            fix = "Merge only the plan's cells, or add the platform to the manifest."
            yield _error("release-unexpected", folder, message, fix, package.file)


def _unexpected(folder: Path, package: ReleaseFile, plan: Plan) -> Finding:
    planned, version = plan.context.version, package.parsed_version
    message = "is not in the plan"
    fix = "Remove it, or list it under release.extra-files."
    if version and version != planned:
        message = f"has version {version}, and the release is {planned}"
        is_nightly = version.is_devrelease and not planned.is_devrelease
        fix = "Add --nightly if this is a nightly." if is_nightly else "Remove what an earlier build left."
    elif package.kind in ("wheel", "nuget"):
        fix = "Remove it, or add its flavor, platform or Python to the manifest. If it is damaged, build it again."
    return _error("release-unexpected", folder, message, fix, package.file)
