"""The rule about the NumPy versions that a wheel's extension modules can be imported with."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from packaging.version import Version

from provisor.audit.artifact import Artifact
from provisor.audit.findings import Severity
from provisor.audit.registry import Problem, rule
from provisor.platforms.table import PLATFORMS, Platform
from provisor.platforms.targets import Target

if TYPE_CHECKING:
    from packaging.requirements import Requirement

_FIRST_MINOR = 9  # NumPy 2.0 requires Python 3.9.
_LAST_MINOR = 12  # No release of NumPy 1 supports a later Python, so a marker need not provide for one.
_VARIANT = r"[_.-]?(?:numpy|npy?|v)?[_-]?[12]x?(?![0-9a-z])"
_FIX = "Build it against NumPy 2, which also runs with NumPy 1, or require numpy<2."


@rule("numpy-abi", Severity.ERROR, "wheel")
def modules_import_with_numpy_2(artifact: Artifact) -> Iterator[Problem]:
    """A binary was built against NumPy 1, and the wheel's requirement allows NumPy 2, with which it fails to import.
    It is a warning if NumPy is not required or only by an extra, if the binary is a plugin, or if the wheel also has
    binaries for NumPy 2 that may be used in its place. A wheel for a Python that NumPy 2 does not support is exempt."""
    for graph in artifact.link_graphs:
        old = [item for item in graph.loadable if item.binary.numpy_abi == 1]
        # A wheel that contains NumPy's own module does not use the installed one.
        if not old or any("PyInit__multiarray_umath" in item.binary.exports for item in graph.loadable):
            continue
        new = {re.sub(_VARIANT, "", item.module) for item in graph.loadable if item.binary.numpy_abi == 2}
        if allowed := _find_allowed(artifact, graph.target):
            cause, is_required = allowed
            for item in (item for item in old if re.sub(_VARIANT, "", item.module) not in new):
                severity = None if is_required and not new and item.member in graph.core else Severity.WARNING
                message = f"was built against NumPy 1 and cannot be imported with NumPy 2, {cause}"
                yield Problem(item.member, message, _FIX, severity, cause="NumPy 1")


def _find_allowed(artifact: Artifact, target: Target) -> tuple[str, bool] | None:
    """Return what lets NumPy 2 be installed, and whether a plain installation gets it."""
    listed = [item for item in artifact.requirements if item.name.lower() == "numpy"]
    found = None
    for minor in _list_minors(artifact):
        required = _select(listed, target, minor, "")
        if required and _allows_numpy_2(required):
            return f"which {_format(required)} allows", True
        if not required:
            optional = [chosen for extra in artifact.extras if (chosen := _select(listed, target, minor, extra))]
            if loose := next(filter(_allows_numpy_2, optional), None):
                found = f"which {_format(loose)} of an extra allows", False
            elif not optional:
                found = found or ("and no requirement excludes that", False)
    return found


def _list_minors(artifact: Artifact) -> list[int]:
    name, allowed = artifact.wheel_name, artifact.list_allowed_minors(_FIRST_MINOR)
    named = [int(match[1]) for tag in (name.pythons if name else ()) if (match := re.fullmatch(r"\D+3(\d{1,3})", tag))]
    if name and named and not name.is_stable_abi and not name.pythons[0].startswith("py"):
        return [minor for minor in allowed if minor in named]
    return [minor for minor in allowed if min(named, default=0) <= minor <= _LAST_MINOR]


def _select(listed: Sequence[Requirement], target: Target, minor: int, extra: str) -> list[Requirement]:
    environment = {
        **_describe_system(target),
        "python_version": f"3.{minor}",
        "python_full_version": f"3.{minor}.99",
        "extra": extra,
    }
    chosen = []
    for item in listed:
        with suppress(ValueError, LookupError):  # `metadata-invalid` reports a marker that cannot be evaluated.
            if item.marker is None or item.marker.evaluate(environment):
                chosen.append(item)
    return chosen


def _describe_system(target: Target) -> dict[str, str]:
    machines = (target.machine, target.machine.replace("aarch64", "arm64"))
    platforms = [item for item in map(Platform, PLATFORMS) if item.system == target.system]
    if exact := next((item for item in platforms if item.machine in machines), None):
        return exact.marker_values
    system = platforms[0].marker_values if platforms else {"sys_platform": target.system, "os_name": "posix"}
    return {"platform_system": target.system.title(), **system, "platform_machine": target.machine}


def _allows_numpy_2(requirements: Sequence[Requirement]) -> bool:
    """Try the first releases of NumPy 2 and the versions that the requirements name, since ranges end at those."""
    versions = [Version(f"2.{minor}.{patch}") for minor in range(10) for patch in range(3)]
    for text in (clause.version for item in requirements for clause in item.specifier):
        with suppress(ValueError):
            if (version := Version(text.removesuffix(".*"))).major > 1 and not version.is_prerelease:
                versions.append(version)
    return any(all(not item.url and version in item.specifier for item in requirements) for version in versions)


def _format(requirements: Sequence[Requirement]) -> str:
    return "numpy" + ",".join(filter(None, (str(item.specifier) for item in requirements)))
