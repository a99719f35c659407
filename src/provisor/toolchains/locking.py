"""`provisor lock`, and the check that a lock still answers its manifest."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from provisor.manifest.loader import LOCK_FILE, find_manifest, load_manifest
from provisor.manifest.model import Manifest
from provisor.manifest.values import origin, python_version
from provisor.planning.matrix import plan_all
from provisor.planning.model import Context, Selection
from provisor.platforms.table import Platform, host_platform, platform_name
from provisor.support.errors import Location, ProvisorError, UsageError, WorkError
from provisor.support.events import Reporter
from provisor.support.files import display
from provisor.support.process import Runner
from provisor.toolchains.cache import in_use
from provisor.toolchains.cross import CROSS_HOST, unsupported_reason
from provisor.toolchains.fetching import solve
from provisor.toolchains.lockfile import Lock, read_lock, write_lock
from provisor.toolchains.packages import LockedPackage, PackageRequest, UnavailableError
from provisor.toolchains.pythons import find_python
from provisor.toolchains.requirements import ToolRequirements


@dataclass(frozen=True)
class LockResult:
    lock: Lock
    changed: tuple[PackageRequest, ...]
    """What is pinned otherwise than before."""
    dropped: tuple[PackageRequest, ...] = ()


def lock_path(project: Path, manifest: Path | str | None) -> Path:
    return Path(manifest or find_manifest(project) or project / LOCK_FILE).with_name(LOCK_FILE)


def lock(
    project: Path | str = ".",
    *,
    manifest: Path | str | None = None,
    hosts: Sequence[str] = (),
    pythons: Sequence[str] = (),
    upgrade: bool = False,
    check: bool = False,
    reporter: Reporter | None = None,
) -> LockResult:
    """Writes provisor.lock beside the manifest. What it pins already stays, unless `upgrade` is set.

    With `check` it writes nothing and asks no index, and raises if the lock is stale.
    """
    folder, reporter = Path(project), reporter or Reporter()
    loaded = load_manifest(folder, Path(manifest) if manifest else None)
    path = lock_path(folder, manifest)
    old = read_lock(path)
    if check:
        if old is None:
            raise WorkError(f"there is no {display(path)}. Run `provisor lock`.")
        check_current(old, loaded, folder, WorkError)
        return LockResult(old, ())

    try:
        hosts, pythons = [platform_name(name) for name in hosts], [python_version(name) for name in pythons]
    except ValueError as error:
        raise UsageError(str(error)) from None
    hosts = hosts or (old.hosts if old else ()) or ([] if loaded.platforms else [host_platform()])
    pythons = pythons or (old.pythons if old else ()) or ([] if loaded.wheel.pythons else [find_python().name])
    new = Lock(path, tuple(dict.fromkeys(hosts)), tuple(dict.fromkeys(pythons)), {})
    wants = list(dict.fromkeys(_wants(new, loaded, folder)))
    kept = {} if old is None or upgrade else old.pins
    pins: dict[PackageRequest, Sequence[LockedPackage] | None] = {}
    refusals: dict[PackageRequest, UnavailableError] = {}
    with in_use(), reporter.step("Look for packages"):
        for done, want in enumerate(wants):
            reporter.progress(done, len(wants), f"{want.what} on {want.platform}")
            try:
                pins[want] = kept.get(want) or solve(want, Runner(reporter), for_this_machine=False)
            except UnavailableError as error:
                pins[want], refusals[want] = None, error
    # What no platform has is a slip in the manifest.
    obtainable = {want.specs for want, packages in pins.items() if packages is not None}
    for want, refusal in refusals.items():
        if want.specs not in obtainable and (want.platform == host_platform() or len(new.hosts) == 1):
            raise refusal
    for platform in dict.fromkeys(want.platform for want in refusals):
        names = ", ".join(want.what for want in refusals if want.platform == platform)
        reporter.warn(f"the indexes have no {names} for {platform}, so a machine must have its own.")
    write_lock(new := replace(new, pins=pins))

    def pinned(lock: Lock | None, want: PackageRequest) -> object:
        return list(lock.pins[want] or ()) if lock and want in lock.pins else None

    changed = tuple(want for want in wants if pinned(old, want) != pinned(new, want))
    return LockResult(new, changed, tuple(want for want in (old.pins if old else ()) if want not in pins))


def _wants(lock: Lock, manifest: Manifest, folder: Path) -> Iterator[PackageRequest]:
    """For each cell on its own platform, and on the one that can cross-build it."""
    manifest = replace(manifest, platforms=manifest.platforms or lock.hosts)
    context = Context(host=CROSS_HOST.name, version=Version("0"))
    pipelines = dict.fromkeys([None, *(name for override in manifest.overrides for name in override.when.pipeline)])
    for pipeline in pipelines:
        for cell in plan_all(manifest, Selection(pipeline=pipeline), context).cells:
            usual = [CROSS_HOST, *([] if cell.platform.is_custom else [cell.platform])]
            for host in dict.fromkeys(map(Platform, lock.hosts) if lock.hosts else usual):
                if unsupported_reason(cell, host) is None:
                    pythons = dict.fromkeys([*cell.settings.wheel.pythons, *lock.pythons])
                    yield from ToolRequirements(cell, host).everything(
                        folder / cell.settings.cmake.source, list(pythons)
                    )


def check_current(lock: Lock, manifest: Manifest, folder: Path, error: type[ProvisorError] = UsageError) -> None:
    current = dict.fromkeys(_wants(lock, manifest, folder))
    missing = [want for want in current if want not in lock.pins]
    if not missing:
        return
    # A new platform lacks everything, and then the line that added it says most.
    want = next((want for want in missing if want.where and not want.where.file.endswith("CMakeLists.txt")), missing[0])
    raise error(
        f"{display(lock.path)} is stale: {'this line' if want.where else 'the manifest'} needs {want.what} "
        f"({', '.join(want.specs)}) on {want.platform}, which it does not pin. Run `provisor lock`.",
        _changed_line(want, lock, current) or want.where,
    )


def _changed_line(want: PackageRequest, lock: Lock, current: Collection[PackageRequest]) -> Location | None:
    """Of a list of requirements, the first that was not in the list that the lock has in its place."""
    seen = {spec for other in lock.pins if other not in current for spec in other.specs}
    places = [where for spec in want.specs if spec not in seen and (where := origin(spec))]
    return min(places, key=lambda where: (where.line, where.column), default=None)
