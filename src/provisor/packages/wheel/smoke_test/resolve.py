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

# The newest of each system that uv can name, so that no dependency is skipped for needing a newer one.
_UV_PLATFORMS = {
    ("linux", "glibc"): "{}-manylinux_2_40",
    ("linux", "musl"): "{}-unknown-linux-musl",
    ("macos", None): "{}-apple-darwin",
    ("windows", None): "{}-pc-windows-msvc",
}
_NEWEST_MACOS = {"MACOSX_DEPLOYMENT_TARGET": "26.0"}
_HOST_ERRORS = "Failed to fetch|error sending request|dns error|[Nn]etwork (was|connectivity is) disabled|No space left"


def python_minors(artifact: Artifact) -> list[int]:
    """Return the minor versions of Python 3 that the wheel installs on, the nearest to the running one first."""
    name = artifact.wheel_name
    tagged = name.minors if name else []
    is_exact = name and tagged and not name.is_stable_abi
    minors = tagged if is_exact else artifact.list_allowed_minors(min(tagged, default=OLDEST_MINOR))
    running = sys.version_info.minor
    return sorted(minors or [running], key=lambda minor: (abs(minor - running), -minor))


def parse_uv_error(outcome: Outcome) -> str:
    """Return uv's error as one line. Raise if the cause is the connection or the disk, and not the package."""
    lines = [line.strip(" \t×╰├│─▶") for line in outcome.tail.splitlines()]  # noqa: RUF001
    start = next((index for index, line in enumerate(lines) if re.match("error|No solution|Failed", line)), 0)
    text = " ".join(" ".join(lines[start:]).split()).removeprefix("error: ").rstrip(".")
    if re.search(_HOST_ERRORS, text):
        raise PrerequisiteError(f"could not fetch dependencies: {text}. Check the connection, or set UV_DEFAULT_INDEX.")
    return text


def lacks_only_wheels(reason: str) -> bool:
    return bool(
        re.search(r"no usable wheels|[Ww]heels are required|no wheels with a matching|building from source", reason)
    )


def resolve_wheel(artifact: Artifact, find_links: Sequence[Path], scratch: Path, runner: Runner) -> DependencyLibraries:
    """Fetch the dependencies and list their libraries. `find_links` has the release's wheels, which no index has."""
    targets: list[Target | None] = [graph.target for graph in artifact.link_graphs] or [None]
    libraries: dict[str, list[DependencyLibrary]] = {}
    failures: list[InstallFailure] = []
    by_url = [item.name for item in artifact.requirements if item.url and not artifact.is_optional(item)]
    if by_url:
        message = f"requires {', '.join(by_url)} by URL, which is not fetched, since it may have to be built"
        failures.append(InstallFailure(InstallPhase.SKIPPED, None, message, fix="Require it by name, from an index."))
    is_complete = not by_url
    needed, native = _external_names(artifact), native_extras(artifact)
    for number, target in enumerate(targets if artifact.requirements else ()):
        platform = _uv_platform(target) if target else []
        if platform is None:
            message = f"is for {target.label if target else ''}, for which dependencies cannot be fetched"
            failure = InstallFailure(InstallPhase.SKIPPED, None, message, fix="Check them with pip on that platform.")
            return DependencyLibraries({}, False, (failure,))
        # Extras are fetched only while a library is still missing, and those meant for native code first.
        for extra in (None, *native, *(name for name in artifact.extras if name not in native)):
            missing = [name for name in needed if target and not DependencyLibraries(libraries).find(name, target)]
            if extra and not any(extra in native or not is_vendor_library(name) for name in missing):
                continue
            site = scratch / f"site-{number}-{len(list(scratch.iterdir()))}"
            reason = _fetch(artifact, extra, platform, find_links, site, runner)
            if reason:
                what = f'the extra "{extra}"' if extra else "its dependencies"
                certain = extra is None and not lacks_only_wheels(reason)
                failures.append(InstallFailure(InstallPhase.RESOLVE, None, f"cannot get {what}: {reason}", certain))
                if extra is None:
                    is_complete = False
                    break
            for package in distributions(path=[str(site)]):
                if package.name != artifact.name:
                    files = (site / path for path in package.files or ())
                    add_libraries(libraries, f"{package.name} {package.version}", files, extra)
    return DependencyLibraries(libraries, is_complete, tuple(failures))


def _uv_platform(target: Target) -> list[str] | None:
    pattern = _UV_PLATFORMS[target.system, target.libc or ("glibc" if target.system == "linux" else None)]
    known = ("x86_64", "aarch64", *(["i686"] if target.system == "windows" else []))
    return ["--python-platform", pattern.format(target.machine)] if target.machine in known else None


def _fetch(
    artifact: Artifact, extra: str | None, platform: list[str], find_links: Sequence[Path], site: Path, runner: Runner
) -> str | None:
    """Install the requirements, with one extra's, into `site`. Return the error if that fails."""
    # Make the extra's marker true, and leave the other markers for uv to evaluate.
    chosen = [item for item in artifact.requirements if not artifact.is_optional(item)]
    chosen += artifact.extras.get(extra or "", ())
    texts = [re.sub(r'extra == "[^"]*"', 'os_name != ""', str(item)) for item in chosen if not item.url]
    if not texts:
        site.mkdir()
        return None
    arguments: list[str | Path] = [
        *("--python", sys.executable, "--target", site, "--only-binary", ":all:"),
        *("--python-version", f"3.{python_minors(artifact)[0]}", *platform),
    ]
    outcome = runner.run(
        uv_install(*arguments, "--", *texts, find_links=find_links, cwd=site.parent, env=_NEWEST_MACOS)
    )
    return None if outcome.ok else parse_uv_error(outcome)


def _external_names(artifact: Artifact) -> set[str]:
    """Return the libraries that the wheel needs and that neither it, the system nor a GPU driver provides."""
    inside = {binary.name for binary in artifact.loadable}
    names = {
        edge.need.name.rpartition("/")[2]
        for graph in artifact.link_graphs
        for edge in graph.external
        if not is_system_library(edge.need.name, graph.target)
    }
    return {name for name in names - inside if not is_driver_component(name)}


def native_extras(artifact: Artifact) -> list[str]:
    """Return the extras that serve native code: those named after a provider, or with a GPU runtime that it needs."""
    providers = {canonicalize_name(name) for cell in artifact.cells for name in cell.providers}
    is_mixed = {extra: False for extra in artifact.extras if extra in providers}
    for toolkit in TOOLKITS.values():
        for extra, wheels in toolkit.auditor.runtime_extras(artifact, _external_names(artifact)).items():
            is_mixed.setdefault(extra, wheels < len(artifact.extras[extra]))
    # An extra such as "all" would install much else, so it is tried only when there is no leaner one.
    return sorted(extra for extra, mixed in is_mixed.items() if mixed == min(is_mixed.values()))
