"""Takes one cell in one configuration through the phases that were asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from provisor.cmake.compiler_cache import compiler_cache
from provisor.cmake.incremental import stamps
from provisor.cmake.install import find_copies, install, strip_copies
from provisor.cmake.jobs import affordable_jobs, memory_per_job, spare_threads
from provisor.cmake.stable_paths import StablePaths
from provisor.cmake.stage_cache import StageCache, compiler_inputs
from provisor.cmake.symbols import keep_symbols
from provisor.cmake.tree import Tree, initial_environment
from provisor.cmake.variables import build_environment, cmake_variables, install_prefix, library_folders
from provisor.manifest.values import origin
from provisor.planning.model import Cell
from provisor.planning.stage import EVERYTHING, Stage
from provisor.support.capacity import usable_cpus, usable_memory
from provisor.support.environment import with_environment
from provisor.support.errors import UsageError, suggest
from provisor.support.events import Reporter
from provisor.support.process import Runner
from provisor.toolchains.pythons import Python
from provisor.toolchains.toolchain import Toolchain

CONFIGS = ("Release", "Debug", "RelWithDebInfo", "MinSizeRel")
_STRIPPED_CONFIGS = ("Release", "MinSizeRel")


@dataclass(frozen=True, kw_only=True)
class Phases:
    """What to do to a tree. A tree that is not configured as it should be is always configured first."""

    reconfigure: bool = False
    clean: bool = False
    build: bool = True
    test: bool = True
    targets: tuple[str, ...] = ()
    generator: str = "Ninja"
    jobs: int | None = None
    nvcc_threads: int | None = None


@dataclass(frozen=True, kw_only=True)
class CMakeBuild:
    """One cell in one configuration."""

    cell: Cell
    toolchain: Toolchain
    config: str
    phases: Phases
    components: tuple[str, ...]
    """What to install. With none, there is no stage."""
    project: Path
    work: Path
    timestamp: int


def build_and_install(job: CMakeBuild, pythons: Sequence[Python], runner: Runner) -> dict[Python, Stage]:
    """Builds for each Python in turn, in the job's one tree, and returns the stages."""
    with compiler_cache(job.toolchain, job.project, job.work, runner):
        return _for_each(job, pythons, runner)


def _for_each(job: CMakeBuild, pythons: Sequence[Python], runner: Runner) -> dict[Python, Stage]:
    ninja, source = job.toolchain.ninja, (job.project / job.cell.settings.cmake.source).resolve()
    shelf = None if runner.dry_run else StageCache(job.work / "stage" / "shelf.json")
    if len(pythons) < 2 or ninja is None or job.phases.clean or job.phases.reconfigure:
        shelf = None
    stages = {}
    for python in sorted(pythons, key=lambda python: not (shelf and shelf.left_with == python.abi_tag)):
        env = build_environment(job.toolchain, python, job.timestamp) | dict(job.cell.env)
        tree = Tree(job.toolchain.cmake, source, job.work / "tree", job.config, env, runner, job.work / "build.log")
        tree.claim(job.phases.generator)
        settings = (job.cell, job.toolchain, python, job.config, job.project)
        # The mounts are left as they are for a Python that is not built.
        real_paths = cmake_variables(*settings, StablePaths(tree.folder, dry_run=True), job.phases.nvcc_threads)
        headers = stamps([Path(python.include, "patchlevel.h")])
        recipe = repr(
            [
                real_paths,
                headers,
                job.components,
                job.cell.settings.cmake,
                replace(job.phases, jobs=None),
                initial_environment(),
            ]
        )
        stage = shelf.take(python.abi_tag, recipe) if shelf else None
        if len(pythons) > 1:
            runner.reporter.note(f"Python {python.name}{' is up to date' if stage else ''}")
        if stage is None:
            variables = cmake_variables(*settings, StablePaths(tree.folder, runner.dry_run), job.phases.nvcc_threads)
            stage = _run_phases(job, tree, variables, job.work / "stage" / python.abi_tag)
            if shelf and stage and ninja and tree.configured:
                shelf.put(
                    python.abi_tag, recipe, stage, [*compiler_inputs(ninja, tree.folder), *tree.configured.inputs]
                )
        if stage:
            search = dict.fromkeys([*stage.link_dirs, *library_folders(job.toolchain)])
            stages[python] = replace(stage, link_dirs=tuple(search))
        # The other Pythons must not undo the native build that they share.
        job = replace(job, phases=replace(job.phases, clean=False))
    if shelf:
        shelf.save()
    return {python: stages[python] for python in pythons if python in stages}


def _run_phases(job: CMakeBuild, tree: Tree, variables: Mapping[str, str], stage_root: Path) -> Stage | None:
    cell, phases, reporter, settings = job.cell, job.phases, tree.runner.reporter, job.cell.settings.cmake
    with reporter.step("Configure"):
        tree.configure(phases.generator, variables, cell.defines, force=phases.reconfigure)
    _check_components(tree, job.components, cell)
    jobs = job_count(cell, phases, reporter)
    with tree.owning_outputs():
        if phases.clean:
            with reporter.step("Clean"):
                tree.build(["clean"], jobs)
        if phases.build:
            # A compiler cache may take the variable for a part of its key.
            has_spare = cell.cuda and not job.toolchain.launcher and "NVCC_APPEND_FLAGS" not in tree.env
            threads = spare_threads(tree.folder / "compile_commands.json", jobs) if has_spare else {}
            with reporter.step(f"Build with {jobs} job{'s' * (jobs != 1)}"), with_environment(threads):
                tree.build(phases.targets or settings.targets, jobs)
        is_tested = phases.test and settings.test and tree.has_tests
        if is_tested and not job.toolchain.can_run:
            reporter.note(f"Not testing, since this machine cannot run programs for {cell.platform.name}")
        elif is_tested:
            with reporter.step("Test"):
                tree.test(library_folders(job.toolchain))
        if not phases.build or not job.components:
            return None
        with reporter.step("Install"):
            strip = is_stripped(cell, job.config)
            known = tree.configured.components if tree.configured else job.components
            present = [name for name in job.components if name in (EVERYTHING, *known)]
            scratch = job.work / "install"
            stage = install(tree, scratch, install_prefix(cell, scratch), stage_root, present, strip=strip)
            copies = find_copies(tree, stage) if (strip or cell.has_symbols) and not tree.runner.dry_run else {}
            if strip:
                strip_copies(tree, copies, cell.platform.system)
            if cell.has_symbols:
                keep_symbols(tree, stage, cell.platform.system, copies.values())
            return stage


def _check_components(tree: Tree, components: Sequence[str], cell: Cell) -> None:
    """CMake installs nothing for a mistyped component, and calls that a success."""
    known = sorted(tree.configured.components if tree.configured else components)
    for name in components:
        if name not in (EVERYTHING, *known, *cell.settings.providers):
            raise UsageError(f'the project installs no component "{name}". {suggest(name, known)}', origin(name))


def is_stripped(cell: Cell, config: str) -> bool:
    chosen = cell.settings.cmake.strip
    return config in _STRIPPED_CONFIGS or cell.has_symbols if chosen is None else chosen


def job_count(cell: Cell, phases: Phases, reporter: Reporter) -> int:
    cpus, memory = usable_cpus(), usable_memory()
    threads = 1 if phases.nvcc_threads is None else phases.nvcc_threads or cpus
    threads = min(threads, len(cell.architectures) or threads)
    per_job = memory_per_job(cell.settings.cmake.memory_per_job, bool(cell.cuda), threads)
    if not phases.jobs:
        return affordable_jobs(cpus, memory, per_job)
    if phases.jobs > (safe := affordable_jobs(phases.jobs, memory, per_job)):
        reporter.warn(f"{phases.jobs} jobs may not fit in {memory / 1024**3:.1f} GiB of memory; {safe} would.")
    return phases.jobs
