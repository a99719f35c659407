"""Rules about several packages that are released together."""

from collections.abc import Iterator
from itertools import combinations

from packaging.utils import canonicalize_name, canonicalize_version

from provisor.audit.artifact import Artifact
from provisor.audit.findings import Severity
from provisor.audit.link_graph import installed_path
from provisor.audit.registry import ArtifactSet, Problem, listed, release_rule


def _wheels_by_name(release: ArtifactSet) -> dict[str, list[Artifact]]:
    wheels: dict[str, list[Artifact]] = {}
    for artifact in release.artifacts:
        if artifact.kind == "wheel" and artifact.name:
            wheels.setdefault(canonicalize_name(artifact.name), []).append(artifact)
    return wheels


@release_rule("release-metadata", Severity.WARNING)
def wheels_of_one_version_require_the_same(release: ArtifactSet) -> Iterator[tuple[Artifact, Problem]]:
    """Two wheels of one name and version have different `Requires-Dist`. Resolvers such as uv and Poetry read one
    wheel's metadata and use it for all."""
    for wheels in _wheels_by_name(release).values():
        first: dict[str, Artifact] = {}
        for wheel in wheels:
            other = first.setdefault(canonicalize_version(wheel.version or ""), wheel)
            if different := sorted(map(str, set(wheel.requirements) ^ set(other.requirements))):
                message = f"and that of {other.path.name} differ in {listed(different)}"
                yield (
                    wheel,
                    Problem(
                        wheel.dist_info("METADATA"),
                        message,
                        "Give every wheel the same list, with environment markers.",
                    ),
                )


def _can_meet(first: Artifact, second: Artifact) -> bool:
    """Whether one environment could have both."""
    systems = [{(view.target.system, view.target.machine) for view in wheel.views} for wheel in (first, second)]
    abis = [
        {abi for abi in wheel.wheel_name.abis if abi.startswith("cp")} if wheel.wheel_name else set()
        for wheel in (first, second)
    ]
    return all(not one or not other or not one.isdisjoint(other) for one, other in (systems, abis))


@release_rule("release-overlap", Severity.WARNING)
def distributions_have_their_own_files(release: ArtifactSet) -> Iterator[tuple[Artifact, Problem]]:
    """Two distributions install the same file, so one writes over the other, and removing either breaks both.
    It is a note for the flavors of one manifest, which are meant to be installed one at a time."""
    by_name = _wheels_by_name(release)
    paths = {
        wheel.path: set(map(installed_path, wheel.files))
        for wheels in by_name.values()
        for wheel in wheels
        if len(by_name) > 1
    }
    for ours, theirs in combinations(by_name.values(), 2):
        pairs = ((one, other) for one in ours for other in theirs if _can_meet(one, other))
        for one, other in (pair for pair in pairs if paths[pair[0].path] & paths[pair[1].path]):
            shared = paths[one.path] & paths[other.path]
            example = next(path for path in sorted(other.files) if installed_path(path) in shared)
            are_flavors = bool(one.cells and other.cells)
            yield (
                other,
                Problem(
                    example,
                    f"is one of {len(shared)} of its {len(other.files)} files that {one.name} installs too",
                    "Tell users to install one flavor at a time."
                    if are_flavors
                    else "Move the shared files to one package that both depend on.",
                    Severity.NOTE if are_flavors else None,
                ),
            )
            break  # Once for each two distributions, however many wheels they have.
