"""`--builder cibuildwheel`.

cibuildwheel is given a small package of Provisor's making, whose backend runs `provisor build` on the project. So
the project may name any backend or none. On Linux that happens in a container, on a copy of the sources.
"""

import os
import re
import shutil
import sys
import textwrap
from collections import deque
from collections.abc import Sequence
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from provisor.builder.cibuildwheel.package import (
    PACKAGE,
    container_files,
    copy_files,
    values_in_container,
    values_on_host,
)
from provisor.builder.cibuildwheel.settings import configuration, identifiers, pyproject
from provisor.builder.options import BuildOptions
from provisor.packages.context import PackContext
from provisor.support.errors import PrerequisiteError, UsageError, WorkError
from provisor.support.files import deliver, display, empty_folder, write_text
from provisor.support.process import Command, Runner, capture_output

_CONTAINER_SYSTEMS = ("linux",)
_BACKEND = "provisor_door"
_FAILURE = "Provisor ended with exit code"
_SHOWN_LINES = 40


def build_with_cibuildwheel(
    product: PackContext, manifest_file: Path, config: str, options: BuildOptions, work: Path, runner: Runner
) -> list[Path]:
    """Builds the cell's wheels, and returns them. They are left in `work / "pack"`."""
    _check_options(options)
    cell, reporter, own = product.cell, runner.reporter, work / "cibuildwheel"
    if not (cell.wheel_names or cell.aliases):
        return []  # In the split layout, earlier cells pack all that this one has.
    in_container = cell.platform.system in _CONTAINER_SYSTEMS
    project = own / "project" if in_container else product.folder
    package, wheels = (project if in_container else own) / PACKAGE, own / "wheels"
    builds = identifiers(cell, options.toolchain_options)
    settings = pyproject(_BACKEND, configuration(cell, builds, reporter))
    values = (
        values_in_container(product, manifest_file, config, options)
        if in_container
        else values_on_host(product, manifest_file, config, options, own, wheels)
    )
    program: list[str | Path] = [
        sys.executable,
        "-P",
        "-m",
        "cibuildwheel",
        package,
        "--platform",
        cell.platform.system,
    ]
    command = Command([*program, "--output-dir", wheels], {"PYTHONUTF8": "1"}, project)
    _check_machine(runner, in_container=in_container)
    if runner.dry_run:
        inner = Command(["provisor", "build", *values["arguments"]], values["environment"])
        reporter.note(f"{display(package / 'pyproject.toml')} would hold:\n{settings}\nIts backend would run:\n{inner}")
        runner.run(command)
        return []

    with reporter.step("Prepare cibuildwheel"):
        empty_folder(wheels)
        empty_folder(project if in_container else package)
        if in_container:
            copy_files(container_files(product, manifest_file, nightly=options.nightly), project)
        backend = product.templates.render("cibuildwheel_backend.py", **values, failure=_FAILURE)
        write_text(package / f"{_BACKEND}.py", backend.decode())
        write_text(package / "pyproject.toml", settings)
        _check_identifiers(program, builds, project)
    with reporter.step("Build with cibuildwheel"):
        _run(command, builds, runner, work / "build.log")
    moves = {path: work / "pack" / path.name for path in sorted(wheels.glob("*.whl"))}
    deliver(moves.items())
    return list(moves.values())


def _check_options(options: BuildOptions) -> None:
    if "wheel" not in options.cell_options.kinds:
        raise UsageError("cibuildwheel builds wheels. Add --wheel, or leave out --builder.")
    if options.offline:
        raise UsageError("cibuildwheel fetches images and Pythons, which --offline forbids. Leave out one of the two.")
    if options.selection.wheel_name:
        raise UsageError("only the native builder can give a wheel another name. Leave out the builder.")


def _check_machine(runner: Runner, *, in_container: bool) -> None:
    engines = [os.environ.get(f"CIBW_CONTAINER_ENGINE{end}") for end in ("", "_LINUX")]
    lacking = None
    if find_spec("cibuildwheel") is None:
        lacking = "--builder cibuildwheel needs Provisor's extra of that name. Install provisor[cibuildwheel]."
    elif in_container and not any([*engines, *map(shutil.which, ("docker", "podman"))]):
        lacking = "cibuildwheel needs Docker or Podman for Linux. Install one, or use --portable, which needs neither."
    if lacking and not runner.dry_run:
        raise PrerequisiteError(lacking)
    if lacking:
        runner.reporter.warn(lacking)


def _check_identifiers(program: Sequence[str | Path], builds: Sequence[str], project: Path) -> None:
    """cibuildwheel passes over a Python that it does not know, and a release would lack that wheel."""
    if any(re.fullmatch(r"CIBW_(BUILD|SKIP|ARCHS\w*)", name) and value for name, value in os.environ.items()):
        return
    known = capture_output(*program, "--print-build-identifiers", cwd=project)
    if known is not None and (missing := [name for name in builds if name not in known.split()]):
        raise PrerequisiteError(
            f"cibuildwheel {metadata.version('cibuildwheel')} does not build {', '.join(missing)}. "
            "Install a release that does, switch it on with CIBW_ENABLE, or name other Pythons with --python."
        )


def _run(command: Command, builds: Sequence[str], runner: Runner, log: Path) -> None:
    """When Provisor fails inside, its message is shown, and not the pages that pip and cibuildwheel add to it."""
    recent: deque[str] = deque(maxlen=_SHOWN_LINES)
    failures: list[tuple[int, str]] = []
    started: list[str] = []

    def follow(line: str) -> None:
        if match := re.search(rf"{_FAILURE} (-?\d+)", line):
            failures.append((int(match[1]), textwrap.dedent("\n".join(recent))))
        if match := re.search(r"Building (cp\S+) wheel", line):
            started.append(match[1])
        recent.append(line)
        runner.reporter.progress(max(len(started) - 1, 0), max(len(builds), len(started)), line.strip())

    outcome = runner.run(command, follow)
    if not outcome.ok:
        code, shown = failures[0] if failures else (WorkError.exit_code, outcome.tail)
        kind = next((kind for kind in (UsageError, PrerequisiteError) if kind.exit_code == code), WorkError)
        raise kind(f"cibuildwheel {outcome.ending}:\n{shown}\nAll that it printed is in {display(log)}.")
