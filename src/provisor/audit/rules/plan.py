"""Rules that hold artifacts against the manifest's plan."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from provisor.audit.artifact import Artifact
from provisor.audit.findings import Severity
from provisor.audit.matching import is_without_libraries, sdk_version
from provisor.audit.registry import ArtifactSet, Problem, release_rule
from provisor.packages.nuget.nupkg import normal_version
from provisor.planning import libraries
from provisor.planning.versions import from_nuget, with_dev
from provisor.platforms.table import is_shared_library
from provisor.support.errors import suggest
from provisor.support.globs import matcher

if TYPE_CHECKING:
    from provisor.manifest.model import Contents
    from provisor.planning.model import Cell, Plan


def _each(release: ArtifactSet) -> Iterator[tuple[Artifact, Cell]]:
    return ((artifact, cell) for artifact in release.artifacts for cell in artifact.cells)


def _own_files(artifact: Artifact, cell: Cell) -> list[str]:
    """The members that this cell put there."""
    native = f"runtimes/{cell.platform.rid}/"
    return [path for path in artifact.files if artifact.kind != "nuget" or path.startswith(native)]


def _holding(paths: list[str], cell: Cell, library: str) -> list[str]:
    return [path for path in paths if cell.platform.is_library(path.rpartition("/")[2], library)]


def _from_prefix(artifact: Artifact, cell: Cell, pattern: str) -> list[str]:
    """The members that a pattern, which starts at the install prefix, matches."""
    paths = _own_files(artifact, cell)
    if artifact.kind == "nuget":
        # Its native files are all in one folder.
        matches = matcher([pattern.rpartition("/")[2] or "*"])
        return [path for path in paths if matches(path.rpartition("/")[2])]
    matches, prefix = matcher([pattern]), f"{cell.settings.wheel.install_dir}/"
    return [p for p in paths if matches(p.removeprefix(prefix) if artifact.kind == "wheel" else p.partition("/")[2])]


@release_rule("plan-missing", Severity.ERROR)
def planned_files_are_there(release: ArtifactSet) -> Iterator[tuple[Artifact, Problem]]:
    """With a manifest: a provider's library, or a file that the manifest requires, is not in the package."""
    for artifact, cell in _each(release):
        settings: Contents = getattr(cell.settings, artifact.kind)
        fix = f"Check that CMake installs it, and that `components` and `exclude` under `{artifact.kind}` let it in."
        owners = {library: f'provider "{name}"' for name, item in cell.providers.items() for library in item.libraries}
        if artifact.kind == "nuget":
            owners |= dict.fromkeys(cell.settings.nuget.libraries, "nuget.libraries")
        own = _own_files(artifact, cell)
        lacking = {
            cell.platform.library_file(name): owner for name, owner in owners.items() if not _holding(own, cell, name)
        }
        for name, provider in cell.providers.items():
            lacking |= {text: f'provider "{name}"' for text in provider.files if not _from_prefix(artifact, cell, text)}
        paths = [path.partition("/")[2] if artifact.kind == "sdk" else path for path in artifact.files]
        lacking |= {
            text: f"{artifact.kind}.require" for text in settings.require if not any(map(matcher([text]), paths))
        }
        for what, owner in lacking.items():
            yield artifact, Problem(None, f"lacks {what}, which {owner} calls for", fix)


@release_rule("plan-unexpected", Severity.ERROR)
def other_providers_stay_out(release: ArtifactSet) -> Iterator[tuple[Artifact, Problem]]:
    """With a manifest: a provider's library is in a flavor that does not have the provider."""
    for artifact, cell in _each(release):
        allowed = {
            *cell.settings.nuget.libraries,
            *(name for item in cell.providers.values() for name in item.libraries),
        }
        for name, provider in cell.absent_providers.items():
            for library in sorted(set(provider.libraries) - allowed):
                for path in _holding(_own_files(artifact, cell), cell, library):
                    message = f'belongs to provider "{name}", which flavor "{cell.flavor}" does not have'
                    fix = "Build it only when the provider's defines are set, and remove any copy among the sources."
                    yield artifact, Problem(path, message, fix)


@release_rule("plan-bundling", Severity.ERROR)
def packages_carry_what_is_declared(release: ArtifactSet) -> Iterator[tuple[Artifact, Problem]]:
    """With a manifest: a wheel or a NuGet package lacks a library in `repair.bundled`, or carries one in
    `repair.external`. A second copy of OpenMP in one process, for one, crashes it."""
    for artifact, cell in _each(release):
        own = _own_files(artifact, cell) if artifact.kind != "sdk" else None
        for library in libraries.bundled(cell) if own is not None else ():
            if not any(libraries.names(library, path, cell.platform) for path in own or ()):
                message = f"lacks {library}, which repair.bundled lists for {cell.platform.name}"
                yield artifact, Problem(None, message, "Build it with Provisor, or repair it without excluding that.")
        for path in own or ():
            if is_shared_library(path) and libraries.is_external(cell, path):
                message = f"is carried, and the manifest leaves it to the user's system on {cell.platform.name}"
                yield artifact, Problem(path, message, "Keep it out of CMake's install rules and of any other repair.")


@release_rule("plan-requirement", Severity.ERROR)
def other_providers_requirements_stay_out(release: ArtifactSet) -> Iterator[tuple[Artifact, Problem]]:
    """With a manifest: a wheel requires a provider's run-time library, such as NCCL, and its flavor does not have
    the provider or list that in its own `dependencies`."""
    for artifact, cell in _each(release):
        # These load the manifest's model, which a check without a manifest can spare itself.
        from packaging.requirements import Requirement

        from provisor.manifest.model import BASE_PROVIDER
        from provisor.planning.requirements import owner_of, required

        # A plugin's wheel is held against that provider alone, though it needs what the providers under it do.
        if artifact.kind != "wheel" or not release.plan or (cell.split and BASE_PROVIDER not in cell.providers):
            continue
        planned = {
            canonicalize_name(Requirement(text).name) for text in required(cell, release.plan.project.dependencies)
        }
        for item in artifact.requirements:
            is_planned = artifact.is_optional(item) or canonicalize_name(item.name) in planned
            if not is_planned and (owner := owner_of(cell, str(item))):
                message = f'requires {item.name} of provider "{owner}", which flavor "{cell.flavor}" does not have'
                fix = "Build it with Provisor, or list the requirement in the flavor's `dependencies`."
                yield artifact, Problem(artifact.dist_info("METADATA"), message, fix)


def _is_alias(artifact: Artifact, plan: Plan) -> bool:
    names = (canonicalize_name(alias.name) for cell in plan.cells for alias in cell.aliases)
    return artifact.kind == "wheel" and canonicalize_name(artifact.name or "") in names


@release_rule("plan-unknown", Severity.WARNING)
def packages_are_in_the_plan(release: ArtifactSet) -> Iterator[tuple[Artifact, Problem]]:
    """With a manifest: no flavor ships a package of this name, so its contents were held against nothing."""
    for artifact in release.artifacts:
        if not (release.plan and artifact.name) or artifact.cells or _is_alias(artifact, release.plan):
            continue
        if not is_without_libraries(artifact, release.plan):
            cells = release.plan.cells
            names = [
                name for cell in cells for name in (cell.wheel_names if artifact.kind == "wheel" else [cell.nuget_id])
            ]
            fix = f"Keep it out of the release, or add its flavor to the manifest. {suggest(artifact.name, names)}"
            yield artifact, Problem(None, f'is "{artifact.name}", which no flavor ships', fix)


def _claims(artifact: Artifact, plan: Plan) -> Iterator[tuple[str | None, str, Version | None]]:
    """Each place where the artifact states its version: the member, the text and its meaning."""

    def meaning(text: str) -> Version | None:
        with suppress(InvalidVersion):
            return Version(text)
        return None

    cells = artifact.cells
    if artifact.kind == "nuget" and artifact.version and (cells or is_without_libraries(artifact, plan)):
        yield None, artifact.version, from_nuget(normal_version(artifact.version) or "")
    if artifact.version and _is_alias(artifact, plan):
        yield None, artifact.version, meaning(artifact.version)
    for cell in cells[:1] if artifact.kind != "nuget" else ():
        if text := artifact.version or sdk_version(artifact, cell):
            yield None, text, meaning(text)
        module = f"/{cell.settings.wheel.build_info.replace('.', '/')}.py"
        for member in artifact.members:
            match = re.search(rb"^__version__\s*=\s*['\"](.*?)['\"]", member.text or b"", re.M)
            if match and member.path.endswith(module):
                yield (
                    member.path,
                    match[1].decode(errors="replace"),
                    meaning(match[1].decode(errors="replace")),
                )


@release_rule("release-version", Severity.ERROR)
def versions_agree(release: ArtifactSet) -> Iterator[tuple[Artifact, Problem]]:
    """With a manifest: the wheels, the NuGet packages, the SDK archives and the generated `__version__` do
    not all have one version, or it is neither the project's version nor a nightly of it."""
    if release.plan is None:
        return
    claims = [(artifact, *claim) for artifact in release.artifacts for claim in _claims(artifact, release.plan)]
    context = release.plan.context
    planned = context.version

    def fits(version: Version) -> bool:
        is_nightly = version.dev is not None and with_dev(version, None) == with_dev(planned, None)
        return version == planned or is_nightly or not context.has_version

    votes = Counter(version for *_, version in claims if version and fits(version))
    agreed = max(votes, key=lambda version: (votes[version], version == planned), default=planned)
    for artifact, member, text, version in claims:
        if version != agreed:
            fix = "Remove what an earlier build left, and build every package from one commit with the same flags."
            yield artifact, Problem(member, f"has version {text}, and the release is {agreed}", fix)
