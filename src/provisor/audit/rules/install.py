"""Rules that report what `--resolve` and `--install` found."""

from collections.abc import Iterator

from provisor.audit.artifact import Artifact, InstallPhase
from provisor.audit.findings import Severity
from provisor.audit.registry import Problem, rule


def _setbacks(artifact: Artifact, stage: InstallPhase, fix: str) -> Iterator[Problem]:
    for setback in (*(artifact.supply.setbacks if artifact.supply else ()), *artifact.trial):
        if setback.stage is stage:
            yield Problem(
                setback.member, setback.message, setback.fix or fix, None if setback.is_certain else Severity.WARNING
            )


@rule("requires-unresolvable", Severity.ERROR)
def dependencies_can_be_had(artifact: Artifact) -> Iterator[Problem]:
    """With `--resolve`: no set of packages on the index satisfies the dependencies. It is a warning for an extra, or
    when a dependency has only a source distribution, which Provisor does not build."""
    return _setbacks(artifact, InstallPhase.RESOLVE, "Correct the requirement, or publish the dependency first.")


@rule("install-failed", Severity.ERROR)
def package_installs(artifact: Artifact) -> Iterator[Problem]:
    """With `--install`: the wheel does not install in a clean environment, or the NuGet package does not restore."""
    return _setbacks(artifact, InstallPhase.INSTALL, "Mend what the installer reports.")


@rule("install-import", Severity.ERROR)
def package_imports(artifact: Artifact) -> Iterator[Problem]:
    """With `--install`: importing a top-level package or one of its extension modules fails, crashes or hangs, or .NET
    cannot load an assembly. It is a warning when an NVIDIA library that no dependency supplies is the cause."""
    return _setbacks(
        artifact,
        InstallPhase.IMPORT,
        "Declare or bundle what it lacks; the build machine had it, and a clean one does not.",
    )


@rule("install-plugin", Severity.ERROR)
def plugins_open(artifact: Artifact) -> Iterator[Problem]:
    """With `--install`: a plugin or a NuGet package's native library cannot be opened, with a stub standing in for the
    NVIDIA driver. It is a warning when a plugin crashes outside its host, or lacks a library that may be left to the
    user's system."""
    return _setbacks(
        artifact, InstallPhase.PLUGIN, "Link it with -Wl,--no-undefined, and bundle or declare what it needs."
    )


@rule("proof-skipped", Severity.NOTE)
def proofs_were_run(artifact: Artifact) -> Iterator[Problem]:
    """`--resolve` or `--install` was asked for and cannot be done for this package on this machine, so it proved
    nothing about it."""
    return _setbacks(artifact, InstallPhase.SKIPPED, "Run this on a machine that the package is for.")
