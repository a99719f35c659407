"""Runs `--resolve` and `--install`, and provides what each package kind's installer needs to load binaries."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from provisor.audit.artifact import Artifact, DependencyLibraries, DependencyLibrary, InstallFailure, InstallPhase
from provisor.audit.findings import Checks
from provisor.audit.link_graph import InstalledBinary, LinkGraph
from provisor.audit.members import get_symbol_prefixes
from provisor.audit.reader import InstallJob
from provisor.formats.archive import FormatError
from provisor.formats.binaries import read_binary
from provisor.formats.elf_stub import can_stub
from provisor.platforms.systems import is_driver_component, is_vendor_library
from provisor.platforms.table import is_shared_library
from provisor.registry import TOOLKITS
from provisor.support.events import Reporter
from provisor.support.files import cache_dir
from provisor.support.process import Runner
from provisor.toolchains.cache import in_use

LOAD_SECONDS = 300


def run_install_checks(artifact: Artifact, release: Sequence[Artifact], checks: Checks, reporter: Reporter) -> Artifact:
    """Return the artifact with the results of `--resolve` and `--install` added."""
    if not (artifact.api.is_installable and artifact.name):
        return artifact
    # In the cache, since gigabytes of GPU libraries would fill a /tmp that is in memory.
    (cache_dir() / "trials").mkdir(parents=True, exist_ok=True)
    with in_use(), TemporaryDirectory(dir=cache_dir() / "trials", ignore_cleanup_errors=True) as folder:
        job = InstallJob(release, Path(folder), Runner(reporter), checks.install, checks.tools.get(artifact.kind))
        installer = artifact.reader.installer(artifact, job)
        if checks.resolve:
            with reporter.step(f"Resolve {artifact.name}"):
                libraries = installer.resolve() if installer else DependencyLibraries()
                artifact = replace(artifact, dependency_libraries=libraries)
        if checks.install and installer:
            with reporter.step(f"Install {artifact.name}"):
                artifact = replace(artifact, install_failures=tuple(installer.install()))
    return artifact


def create_stub_drivers(graph: LinkGraph | None, folder: Path) -> dict[str, str]:
    """Return an environment in which the GPU drivers are stubs, and the caller's own search path is gone."""
    folder.mkdir(parents=True, exist_ok=True)
    if graph and graph.target.system == "linux" and can_stub(graph.target.machine):
        for toolkit in TOOLKITS.values():
            toolkit.auditor.write_stub_driver(graph, folder)
    return {"LD_LIBRARY_PATH": str(folder), "DYLD_LIBRARY_PATH": str(folder)}


def needs_real_driver(item: InstalledBinary, graph: LinkGraph) -> bool:
    """Return whether a binary needs a GPU driver that cannot be stubbed; the stub is an ELF file."""
    required = (need.name for need in item.binary.needs if not need.optional)
    return graph.target.system != "linux" and any(map(is_driver_component, required))


def parse_missing_library(message: str) -> str | None:
    match = re.search(
        r"([\w.+-]+): cannot open shared object|Library not loaded: '?([^\s']+)|loading shared library (\S+):", message
    )
    return match[match.lastindex or 0].rpartition("/")[2] if match else None


def classify_load_failure(
    artifact: Artifact, item: InstalledBinary, is_core: bool, message: str, *, crashed: bool, scratch: Sequence[Path]
) -> InstallFailure:
    for folder in scratch:
        message = message.replace(f"{folder}/", "")
    missing = parse_missing_library(message)
    is_planned = any(
        cell.platform.is_library(item.name, library)
        for cell in artifact.cells
        for provider in cell.providers.values()
        for library in provider.libraries
    )
    fix = None
    if missing and is_vendor_library(missing):
        is_certain, fix = False, "Depend on the vendor's package for it, or tell users to install it."
    elif item.is_extension and not is_core:
        is_certain, fix = False, "The package does without this module. If users should have it, supply what it lacks."
    else:
        is_certain = is_core or is_planned or not (missing or crashed)
    phase = InstallPhase.IMPORT if item.is_extension else InstallPhase.PLUGIN
    reason = " ".join(message.split()).rstrip(".")
    return InstallFailure(phase, item.member, f"cannot be loaded: {reason}", is_certain, fix, missing)


def add_libraries(
    libraries: dict[str, list[DependencyLibrary]], package: str, files: Iterable[Path], extra: str | None = None
) -> None:
    for path in files:
        if path.is_file() and (is_shared_library(path.name) or path.suffix in (".so", "")):
            with suppress(FormatError), path.open("rb") as file:
                for binary in read_binary(file, get_symbol_prefixes()):
                    for name in {path.name, (binary.soname or path.name).rpartition("/")[2]}:
                        libraries.setdefault(name.lower(), []).append(DependencyLibrary(package, binary, extra))
