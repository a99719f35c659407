"""Rules that report what `--resolve` and `--install` found."""

from collections.abc import Iterator

from provisor.audit.artifact import Artifact, InstallPhase
from provisor.audit.findings import Severity
from provisor.audit.registry import Problem, rule


def _report_failures(artifact: Artifact, phase: InstallPhase, fix: str) -> Iterator[Problem]:
    resolved = artifact.dependency_libraries
    for failure in (*(resolved.failures if resolved else ()), *artifact.install_failures):
        if failure.phase is phase:
            severity = None if failure.is_certain else Severity.WARNING
            yield Problem(failure.member, failure.message, failure.fix or fix, severity, failure.cause)


@rule("requires-unresolvable", Severity.ERROR)
def dependencies_resolve(artifact: Artifact) -> Iterator[Problem]:
    """With `--resolve`: no set of packages on the index satisfies the dependencies. It is a warning for an extra, or
    when a dependency has only a source distribution, which Provisor does not build."""
    return _report_failures(artifact, InstallPhase.RESOLVE, "Correct the requirement, or publish the dependency first.")


@rule("install-failed", Severity.ERROR)
def package_installs(artifact: Artifact) -> Iterator[Problem]:
    """With `--install`: the wheel does not install in a clean environment, or the NuGet package does not restore."""
    return _report_failures(artifact, InstallPhase.INSTALL, "Fix what the installer reports.")


@rule("install-import", Severity.ERROR)
def package_imports(artifact: Artifact) -> Iterator[Problem]:
    """With `--install`: importing a top-level package or one of its extension modules fails, crashes or hangs, or .NET
    cannot load an assembly. It is a warning when an NVIDIA library that no dependency provides is the cause, and
    for an extension module that the package imports only where it catches the failure and continues."""
    fix = "Declare or bundle what it lacks; the build machine had it, and a clean one does not."
    return _report_failures(artifact, InstallPhase.IMPORT, fix)


@rule("install-plugin", Severity.ERROR)
def plugins_open(artifact: Artifact) -> Iterator[Problem]:
    """With `--install`: a plugin, a library for ctypes or a NuGet package's native library cannot be opened, with a
    stub in place of the NVIDIA driver. It is a warning when a plugin crashes outside its host, or lacks a library that
    may be left to the user's system."""
    fix = "Link it with -Wl,--no-undefined, and bundle or declare what it needs."
    return _report_failures(artifact, InstallPhase.PLUGIN, fix)


@rule("proof-skipped", Severity.NOTE)
def install_checks_were_run(artifact: Artifact) -> Iterator[Problem]:
    """`--resolve` or `--install` was asked for and cannot be done for this package on this machine, so that check
    was skipped."""
    return _report_failures(artifact, InstallPhase.SKIPPED, "Run this on a machine that the package is for.")
