"""Restores a NuGet package into a small program, to see its dependencies and to load its libraries."""

import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from provisor.audit import smoke_test
from provisor.audit.artifact import Artifact, DependencyLibraries, DependencyLibrary, InstallFailure, InstallPhase
from provisor.audit.smoke_test import add_libraries
from provisor.packages.nuget import dotnet
from provisor.packages.nuget.nupkg import normal_version
from provisor.platforms.table import Platform, host_platform
from provisor.support.errors import PrerequisiteError
from provisor.support.files import walk_files
from provisor.support.process import Command, Outcome, Runner
from provisor.support.templates import Templates


class Consumer:
    """A project in `folder` that references the package. `release` has the packages that ship with it."""

    def __init__(
        self, artifact: Artifact, release: Sequence[Artifact], folder: Path, runner: Runner, program: Path
    ) -> None:
        self._artifact, self._folder, self._runner, self._dotnet = artifact, folder, runner, program
        self._env = {**dotnet.QUIET, "NUGET_PACKAGES": str(folder / "packages")}
        (folder / "feed").mkdir(parents=True)
        (folder / "app").mkdir()
        local = {
            (other.name or "").lower(): other for other in (*release, artifact) if other.kind == "nuget" and other.name
        }
        for name, other in local.items():
            if re.fullmatch(r"[\w.-]+", name) and (version := normal_version(other.version or "")):
                _link(other.path, folder / "feed" / f"{name}.{version}.nupkg")
        wanted, seen = [(artifact.name or "").lower()], set()
        while wanted:
            seen.add(name := wanted.pop())
            wanted += {
                other.lower() for other, _, _ in (local[name].declared.dependencies if name in local else ())
            } - seen
        values = {
            "id": artifact.name,
            "version": artifact.version,
            "feed": folder / "feed",
            "offline": seen <= local.keys(),
        }
        for template, file in (
            ("consumer.csproj", "consumer.csproj"),
            ("consumer.config", "nuget.config"),
            ("consumer.cs", "Program.cs"),
        ):
            (folder / "app" / file).write_bytes(Templates("packaging").render(template, **values))

    def _dotnet_run(self, *arguments: str) -> Outcome:
        return self._runner.run(
            Command([self._dotnet, *arguments, "--disable-build-servers"], self._env, self._folder / "app")
        )

    def _reason(self, outcome: Outcome) -> str:
        errors = re.findall(r"error (\w+ ?: .*?)(?: \[[^\]]*\])?$", outcome.tail, re.MULTILINE)
        reason = str(errors[0] if errors else outcome.tail[-300:]).replace(f"{self._folder}/", "").rstrip(".")
        if reason.startswith("NU1301"):
            raise PrerequisiteError(f"could not fetch dependencies: {reason}. Check the connection and nuget.config.")
        return reason

    def resolve(self) -> DependencyLibraries:
        outcome = self._dotnet_run("restore")
        if not outcome.ok:
            reason = self._reason(outcome)
            # NU1101 to NU1103: no such package or version. Anything else is about this consumer's framework.
            is_certain = reason.startswith(("NU1101", "NU1102", "NU1103"))
            return DependencyLibraries(
                {},
                False,
                (InstallFailure(InstallPhase.RESOLVE, None, f"cannot get its dependencies: {reason}", is_certain),),
            )
        libraries: dict[str, list[DependencyLibrary]] = {}
        for package in sorted(self._folder.glob("packages/*/*")):
            if package.parent.name != (self._artifact.name or "").lower():
                add_libraries(libraries, f"{package.parent.name} {package.name}", walk_files(package / "runtimes"))
        return DependencyLibraries(libraries)

    def install(self) -> Iterator[InstallFailure]:
        artifact, out = self._artifact, self._folder / "out"
        outcome = self._dotnet_run("build", "--output", str(out))
        if not outcome.ok:
            reason = self._reason(outcome)
            if reason.startswith(("NU1202", "NU1212", "NU1213")):
                yield InstallFailure(
                    InstallPhase.SKIPPED,
                    None,
                    f"is not for a .NET console program: {reason}",
                    fix="Try it in a project of its own kind.",
                )
            else:
                yield InstallFailure(InstallPhase.INSTALL, None, f"does not restore and build: {reason}")
            return
        rid = Platform(host_platform()).rid
        view = next((view for view in artifact.views if view.target.label == rid), None)
        if artifact.views and view is None:
            yield InstallFailure(
                InstallPhase.SKIPPED, None, f"has no libraries for {rid}, so none was loaded on this machine"
            )
        env = {**self._env, **smoke_test.stub_driver(view, self._folder / "driver")}

        def load(kind: str, path: Path) -> tuple[str | None, bool]:
            # A process each, so that no library is helped by another that happens to be loaded.
            command = Command([self._dotnet, out / "consumer.dll", kind, path], env, self._folder)
            done = self._runner.run(command, timeout=smoke_test.LOAD_SECONDS)
            crashed = done.code not in (0, 1)
            return (None if done.ok else f"the process {done.ending}" if crashed else done.tail), crashed

        for image in view.images if view else ():
            if view and image.binary.kind == "library" and not smoke_test.needs_real_driver(image, view):
                message, crashed = load("native", out / image.member)
                if message:
                    # .NET puts advice first, and the loader's own words last.
                    is_core = image.member in view.core or not artifact.cells
                    yield smoke_test.load_setback(
                        artifact, image, is_core, message.splitlines()[-1], crashed=crashed, scratch=[out]
                    )
        assemblies = {
            member.name: member
            for member in artifact.members
            if member.path.startswith("lib/") and member.name.endswith(".dll")
        }
        for name, member in assemblies.items():
            if (out / name).is_file() and (message := load("managed", out / name)[0]):
                yield InstallFailure(
                    InstallPhase.IMPORT, member.path, f"cannot be loaded: {' '.join(message.split()).rstrip('.')}"
                )


def _link(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source.resolve())
    except OSError:
        shutil.copyfile(source, target)
