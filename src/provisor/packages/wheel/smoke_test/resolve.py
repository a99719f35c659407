"""Fetches a wheel's dependencies for the platform that it is for, from any host, and runs none of them."""

import re
import sys
from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path

from packaging.utils import canonicalize_name

from provisor.audit.artifact import (
    OLDEST_MINOR,
    Artifact,
    DependencyLibraries,
    DependencyLibrary,
    InstallFailure,
    InstallPhase,
)
from provisor.audit.smoke_test import add_libraries
from provisor.platforms.systems import is_driver_component, is_system_library, is_vendor_library
from provisor.platforms.targets import Target
from provisor.registry import TOOLKITS
from provisor.support.errors import PrerequisiteError
from provisor.support.process import Outcome, Runner
from provisor.toolchains.environments import uv_install

# The newest of each system that uv can name, so that no dependency is passed over for its age.
_UV_PLATFORMS = {
    ("linux", "glibc"): "{}-manylinux_2_40",
    ("linux", "musl"): "{}-unknown-linux-musl",
    ("macos", None): "{}-apple-darwin",
    ("windows", None): "{}-pc-windows-msvc",
}
_NEWEST_MACOS = {"MACOSX_DEPLOYMENT_TARGET": "26.0"}


def python_minors(artifact: Artifact) -> list[int]:
    """The minor versions of Python 3 that the wheel installs on, the nearest to the running one first."""
    name = artifact.wheel_name
    tagged = name.minors if name else []
    minors = (
        tagged
        if name and tagged and not name.is_stable_abi
        else artifact.admitted_minors(min(tagged, default=OLDEST_MINOR))
    )
    running = sys.version_info.minor
    return sorted(minors or [running], key=lambda minor: (abs(minor - running), -minor))


def complaint(outcome: Outcome) -> str:
    """uv's reason, as one line. Raises if the trouble is the connection and not the package."""
    lines = [line.strip(" \t×╰├│─▶") for line in outcome.tail.splitlines()]  # noqa: RUF001
    start = next((index for index, line in enumerate(lines) if re.match("error|No solution|Failed", line)), 0)
    text = " ".join(" ".join(lines[start:]).split()).removeprefix("error: ").rstrip(".")
    if re.search(
        r"Failed to fetch|error sending request|dns error|[Nn]etwork (was|connectivity is) disabled|No space left", text
    ):
        raise PrerequisiteError(f"could not fetch dependencies: {text}. Check the connection, or set UV_DEFAULT_INDEX.")
    return text


def lacks_only_wheels(reason: str) -> bool:
    return bool(
        re.search(r"no usable wheels|[Ww]heels are required|no wheels with a matching|building from source", reason)
    )


def resolve_wheel(artifact: Artifact, beside: Sequence[Path], scratch: Path, runner: Runner) -> DependencyLibraries:
    """`beside` has folders of wheels that are released with this one, and so not yet on the index."""
    targets: list[Target | None] = [view.target for view in artifact.views] or [None]
    libraries: dict[str, list[DependencyLibrary]] = {}
    setbacks: list[InstallFailure] = []
    by_url = [item.name for item in artifact.requirements if item.url and not artifact.is_optional(item)]
    if by_url:
        message = f"requires {', '.join(by_url)} by URL, which is not fetched, since it may have to be built"
        setbacks.append(InstallFailure(InstallPhase.SKIPPED, None, message, fix="Require it by name, from an index."))
    is_complete = not by_url
    needed, native = outside_names(artifact), native_extras(artifact)
    for number, target in enumerate(targets if artifact.requirements else ()):
        platform = _uv_platform(target) if target else []
        if platform is None:
            message = f"is for {target.label if target else ''}, for which dependencies cannot be fetched"
            return DependencyLibraries(
                {},
                False,
                (InstallFailure(InstallPhase.SKIPPED, None, message, fix="Check them with pip on that platform."),),
            )
        # Extras are fetched only while something is still wanted, and those meant for native code first.
        for extra in (None, *native, *(name for name in artifact.extras if name not in native)):
            wanted = [name for name in needed if target and not DependencyLibraries(libraries).find(name, target)]
            if extra and not any(extra in native or not is_vendor_library(name) for name in wanted):
                continue
            site = scratch / f"site-{number}-{len(list(scratch.iterdir()))}"
            reason = _fetch(artifact, extra, platform, beside, site, runner)
            if reason:
                what = f'the extra "{extra}"' if extra else "its dependencies"
                certain = extra is None and not lacks_only_wheels(reason)
                setbacks.append(InstallFailure(InstallPhase.RESOLVE, None, f"cannot get {what}: {reason}", certain))
                if extra is None:
                    is_complete = False
                    break
            for package in distributions(path=[str(site)]):
                if package.name != artifact.name:
                    add_libraries(
                        libraries,
                        f"{package.name} {package.version}",
                        (site / path for path in package.files or ()),
                        extra,
                    )
    return DependencyLibraries(libraries, is_complete, tuple(setbacks))


def _uv_platform(target: Target) -> list[str] | None:
    pattern = _UV_PLATFORMS[target.system, target.libc or ("glibc" if target.system == "linux" else None)]
    known = ("x86_64", "aarch64", *(["i686"] if target.system == "windows" else []))
    return ["--python-platform", pattern.format(target.machine)] if target.machine in known else None


def _fetch(
    artifact: Artifact, extra: str | None, platform: list[str], beside: Sequence[Path], site: Path, runner: Runner
) -> str | None:
    """Returns why it could not."""
    # The requirements as they stand, with the extra's marker made true, so that uv judges the other markers.
    chosen = [item for item in artifact.requirements if not artifact.is_optional(item)] + list(
        artifact.extras.get(extra or "", ())
    )
    texts = [re.sub(r'extra == "[^"]*"', 'os_name != ""', str(item)) for item in chosen if not item.url]
    if not texts:
        site.mkdir()
        return None
    arguments: list[str | Path] = [
        *("--python", sys.executable, "--target", site, "--only-binary", ":all:"),
        *("--python-version", f"3.{python_minors(artifact)[0]}", *platform),
    ]
    outcome = runner.run(uv_install(*arguments, "--", *texts, find_links=beside, cwd=site.parent, env=_NEWEST_MACOS))
    return None if outcome.ok else complaint(outcome)


def outside_names(artifact: Artifact) -> set[str]:
    """The libraries that it needs and that neither it, the system nor a GPU driver has."""
    inside = {image.name for image in artifact.images}
    names = {
        use.need.name.rpartition("/")[2]
        for view in artifact.views
        for use in view.outside
        if not is_system_library(use.need.name, view.target)
    }
    return {name for name in names - inside if not is_driver_component(name)}


def native_extras(artifact: Artifact) -> list[str]:
    """Return the extras that serve native code: those named after a provider, or with a GPU runtime that it needs."""
    providers = {canonicalize_name(name) for cell in artifact.cells for name in cell.providers}
    is_mixed = {extra: False for extra in artifact.extras if extra in providers}
    for toolkit in TOOLKITS.values():
        for extra, wheels in toolkit.auditor.runtime_extras(artifact, outside_names(artifact)).items():
            is_mixed.setdefault(extra, wheels < len(artifact.extras[extra]))
    # An extra such as "all" would install much else, so it is tried only when there is no leaner one.
    return sorted(extra for extra, mixed in is_mixed.items() if mixed == min(is_mixed.values()))
