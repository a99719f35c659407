"""Installs a wheel in a clean environment, imports it and opens its plugins."""

import json
import os
import platform
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.tags import platform_tags

from provisor.audit import smoke_test
from provisor.audit.artifact import OLDEST_MINOR, Artifact, DependencyLibraries, InstallFailure, InstallPhase
from provisor.audit.link_graph import InstalledBinary, LinkGraph, site_path
from provisor.audit.reader import InstallJob
from provisor.formats.wheel import escaped
from provisor.packages.wheel.smoke_test.resolve import (
    complaint,
    lacks_only_wheels,
    native_extras,
    python_minors,
    resolve_wheel,
)
from provisor.platforms.python_abi import Interpreter, interpreters_of
from provisor.platforms.systems import is_vendor_library
from provisor.support.errors import PrerequisiteError
from provisor.support.process import Command, Runner
from provisor.toolchains.environments import environment_at, uv_install
from provisor.toolchains.pypi import make_environment
from provisor.toolchains.pythons import Python, find_python

_NOT_LIBRARIES = ("test", "tests", "doc", "docs", "example", "examples", "benchmarks", "setup", "conftest")
_PYTHONS_TRIED = 6


class WheelInstaller:
    def __init__(self, artifact: Artifact, job: InstallJob) -> None:
        folders = dict.fromkeys(other.path.absolute().parent for other in job.release if other.kind == "wheel")
        self._arguments = (artifact, list(folders), job.scratch, job.runner)

    def resolve(self) -> DependencyLibraries:
        return resolve_wheel(*self._arguments)

    def install(self) -> list[InstallFailure]:
        return _install_and_load(*self._arguments)


def _install_and_load(
    artifact: Artifact, beside: Sequence[Path], scratch: Path, runner: Runner
) -> list[InstallFailure]:
    name = artifact.wheel_name
    if name is None:
        return []
    if not {"any", *platform_tags()} & set(name.platforms):
        return [
            InstallFailure(
                InstallPhase.SKIPPED, None, f"is for {name.platforms[0]}, so it was not installed on this machine"
            )
        ]
    python = _python_for(artifact)
    if python is None:
        message = f"is for {name.pythons[0]}-{name.abis[0]}, and no such Python was found to install it in"
        return [
            InstallFailure(
                InstallPhase.SKIPPED, None, message, fix="Install that Python, for one with `uv python install`."
            )
        ]

    environment = environment_at(scratch / "env", python.name)
    program = environment.program("python")
    make_environment(str(python.executable), environment.root, runner)
    setbacks = []
    for extra in (None, *native_extras(artifact)):
        requirement = f"{name.name}{f'[{extra}]' if extra else ''} @ {artifact.path.absolute().as_uri()}"
        command = uv_install("--python", program, "--", requirement, find_links=beside, cwd=scratch)
        outcome = runner.run(command)
        if not outcome.ok:
            reason = complaint(outcome)
            what = f'does not install with the extra "{extra}"' if extra else "does not install"
            setbacks.append(
                InstallFailure(
                    InstallPhase.INSTALL, None, f"{what}: {reason}", extra is None and not lacks_only_wheels(reason)
                )
            )
            if extra is None:
                return setbacks
    machine = {"arm64": "aarch64", "amd64": "x86_64"}.get(platform.machine().lower(), platform.machine())
    view = next((view for view in artifact.views if view.target.machine == machine), None)
    return [*setbacks, *_load_everything(artifact, view, python, program, environment.site, scratch, runner)]


def _python_for(artifact: Artifact) -> Python | None:
    name = artifact.wheel_name
    if name is None or not any(tag.startswith(("cp3", "py3")) for tag in name.pythons):
        return None
    threading = "t" * all(abi.endswith("t") for abi in name.abis)
    for minor in python_minors(artifact)[:_PYTHONS_TRIED]:
        with suppress(PrerequisiteError):
            if minor >= OLDEST_MINOR:
                return find_python(f"3.{minor}{threading}")
    return None


def _top_modules(artifact: Artifact) -> dict[str, str]:
    """The outermost packages and modules, looking through namespace packages, each with its member."""
    extensions = {image.member for image in artifact.images if image.is_extension}
    paths = {path: member for member in artifact.files if (path := site_path(member))}
    modules = {}
    for path, member in paths.items():
        *folders, file = path.split("/")
        parents = ["/".join([*folders[:depth], "__init__.py"]) for depth in range(1, len(folders) + 1)]
        is_inside = any(parent in paths and parent != path for parent in parents)
        is_module = file.endswith(".py") or member in extensions
        if is_module and not is_inside and (file == "__init__.py" or not folders or member in extensions):
            parts = folders if file == "__init__.py" else [*folders, file.partition(".")[0]]
            if parts and all(map(str.isidentifier, parts)) and parts[0] not in (*_NOT_LIBRARIES, "__main__"):
                modules[".".join(parts)] = member
    return dict(sorted(modules.items(), key=lambda item: (item[0].startswith("_"), item[0])))


def _load_everything(
    artifact: Artifact, view: LinkGraph | None, python: Python, program: Path, site: Path, scratch: Path, runner: Runner
) -> Iterator[InstallFailure]:
    modules = _top_modules(artifact)
    libraries = [
        image for image in (view.images if view else ()) if image.binary.kind == "library" and site_path(image.member)
    ]
    needed = {use.found.member for use in (view.uses if view else ()) if use.found}
    # What another binary needs is loaded through that one, with the search path that it then inherits.
    images = [
        image
        for image in libraries
        if (image.is_extension or image.member not in needed) and not _is_for_other_python(image, python)
    ]
    for image in [image for image in images if view and smoke_test.needs_real_driver(image, view)]:
        images.remove(image)
        yield InstallFailure(
            InstallPhase.SKIPPED, image.member, "needs the NVIDIA driver, which has no stub on this system"
        )
    images.sort(key=lambda image: not image.is_extension)

    installed = {
        path.name: str(path) for path in site.rglob("*") if ".so" in path.name or path.suffix in (".dll", ".dylib")
    }
    imports = [{"module": name} for name in modules]
    opens: list[dict[str, Any]] = [
        {"path": site_path(image.member), "helpers": _helpers(image, view, installed)} for image in images
    ]
    env = smoke_test.stub_driver(view, scratch / "driver")
    probe = Command([program, "-I", Path(__file__).with_name("probe.py")], env, scratch)
    results = _run_jobs(imports, opens, probe, runner)
    # A host may lend its plugins symbols that they do not link: try those again with every library's in reach.
    lenders = [site_path(image.member) for image in libraries]
    for index, (image, job) in enumerate(zip(images, opens, strict=True), len(imports)):
        lacks_symbol = "symbol" in (results[index][0] or "") and not image.is_extension
        if (
            lacks_symbol
            and not _run_jobs(imports, [{**job, "helpers": [*job["helpers"], *lenders]}], probe, runner)[-1][0]
        ):
            results[index] = (None, False)

    main = escaped(artifact.name or "")
    for (module, member), (message, _) in zip(modules.items(), results, strict=False):
        if message:
            missing = smoke_test.missing_library(message) or ""
            # Beside the package that bears the wheel's name, another may be a script or an optional part.
            is_main = module.lower() == main or main not in map(str.lower, modules)
            text = " ".join(message.replace(f"{site}{os.sep}", "").split()).rstrip(".")
            yield InstallFailure(
                InstallPhase.IMPORT,
                member,
                f"fails on `import {module}`: {text}",
                is_main and not is_vendor_library(missing),
            )
    for image, (message, crashed) in zip(images, results[len(imports) :], strict=True):
        if message:
            yield smoke_test.load_setback(artifact, image, image.is_extension, message, crashed=crashed, scratch=[site])


def _is_for_other_python(image: InstalledBinary, python: Python) -> bool:
    return not interpreters_of(image.name, image.binary) <= {Interpreter(python.minor, python.free_threaded)}


def _helpers(image: InstalledBinary, view: LinkGraph | None, installed: dict[str, str]) -> list[str]:
    """The installed libraries that a plugin needs by name. An extension module must find its own."""
    if image.is_extension or view is None:
        return []
    names = [use.need.name.rpartition("/")[2] for use in view.outside if use.user is image or not use.is_core]
    return [installed[name] for name in dict.fromkeys(names) if name in installed]


def _run_jobs(
    imports: list[dict[str, str]],
    opens: list[dict[str, Any]],
    probe: Command,
    runner: Runner,
) -> list[tuple[str | None, bool]]:
    """For each job, what went wrong and whether it was a crash. After a crash the rest go on in a new process."""
    folder = probe.cwd or Path()
    jobs: list[dict[str, Any]] = [*imports, *opens]
    results: list[tuple[str | None, bool]] = []
    while len(results) < len(jobs):
        redone = [job for job, (message, _) in zip(imports, results, strict=False) if message is None]
        order = [*redone, *jobs[len(results) :]]
        (folder / "jobs.json").write_text(json.dumps(order), encoding="utf-8")
        (folder / "results.json").write_text("", encoding="utf-8")
        outcome = runner.run(
            Command([*probe.args, "jobs.json", "results.json"], probe.env, folder), timeout=smoke_test.LOAD_SECONDS
        )
        lines = (folder / "results.json").read_text(encoding="utf-8").splitlines()[len(redone) :]
        results += [(json.loads(line), False) for line in lines]
        if len(results) < len(jobs):
            results.append((f"the process {outcome.ending}. {outcome.tail[-300:]}".strip(), True))
    return results
