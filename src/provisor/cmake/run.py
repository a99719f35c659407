"""Runs the requested CMake phases for one cell in one configuration, and installs the result into a stage."""

import filecmp
import os
import re
import shutil
import stat
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from provisor.cmake.compiler_cache import StablePaths
from provisor.cmake.incremental import StageCache, list_compiler_inputs
from provisor.cmake.options import CMakeBuild, job_count
from provisor.cmake.tree import Tree, initial_environment
from provisor.cmake.variables import build_environment, cmake_variables, install_prefix, library_folders
from provisor.manifest.values import origin
from provisor.planning.model import Cell
from provisor.planning.stage import EVERYTHING, SYMBOLS, TREES, Stage
from provisor.support.environment import environ, with_environment
from provisor.support.errors import PrerequisiteError, UsageError, suggest
from provisor.support.files import empty_folder, sha256_of, walk_files
from provisor.support.process import Command, Runner, capture_output
from provisor.support.state import StepRecord, stamp_files
from provisor.toolchains.pythons import Python

_STRIPPED_CONFIGS = ("Release", "MinSizeRel")
_ARCHIVE_INDEX = b"!<arch>\n" + b"/".ljust(16)


def build_and_install(job: CMakeBuild, pythons: Sequence[Python], runner: Runner) -> dict[Python, Stage]:
    """Build for each Python in turn, in the job's one tree, and return the stages."""
    ninja, source = job.toolchain.ninja, (job.project / job.cell.settings.cmake.source).resolve()
    cache = None if runner.dry_run else StageCache(job.work / "stage")
    if len(pythons) < 2 or ninja is None or job.phases.clean or job.phases.reconfigure:
        cache = None
    stages = {}
    for python in sorted(pythons, key=lambda python: not (cache and cache.last_built_abi == python.abi_tag)):
        env = build_environment(job.toolchain, python, job.timestamp) | dict(job.env)
        tree = Tree(job.toolchain.cmake, source, job.work / "tree", job.config, env, runner, job.work / "build.log")
        tree.claim(job.phases.generator)
        stage_root = job.work / "stage" / python.abi_tag
        record = StepRecord(
            stage_root.with_name(f"{python.abi_tag}.json"),
            # The tree's links are left as they are for a Python that is not built.
            variables=cmake_variables(job, python, StablePaths(tree.folder, dry_run=True)),
            headers=stamp_files([Path(python.include, "patchlevel.h")]),
            components=job.components,
            settings=job.cell.settings.cmake,
            phases=replace(job.phases, jobs=None),
            environment=initial_environment(),
        )
        stage = cache.load(python.abi_tag, record) if cache else None
        if len(pythons) > 1:
            runner.reporter.note(f"Python {python.name}{' is up to date' if stage else ''}")
        if stage is None:
            variables = cmake_variables(job, python, StablePaths(tree.folder, runner.dry_run))
            stage = _run_phases(job, tree, variables, stage_root)
            if cache and stage and ninja and tree.configured:
                inputs = [*list_compiler_inputs(ninja, tree.folder), *tree.configured.inputs]
                cache.store(python.abi_tag, record, stage, inputs)
        if stage:
            search = dict.fromkeys([*stage.link_dirs, *library_folders(job.toolchain)])
            stages[python] = replace(stage, link_dirs=tuple(search))
        # The other Pythons must not undo the native build that they share.
        job = replace(job, phases=replace(job.phases, clean=False))
    if cache:
        cache.save()
    return {python: stages[python] for python in pythons if python in stages}


def _run_phases(job: CMakeBuild, tree: Tree, variables: Mapping[str, str], stage_root: Path) -> Stage | None:
    cell, phases, reporter, settings = job.cell, job.phases, tree.runner.reporter, job.cell.settings.cmake
    with reporter.step("Configure"):
        tree.configure(phases.generator, variables, job.defines, force=phases.reconfigure)
    _check_components(tree, job.components, cell)
    jobs = job_count(cell, phases, reporter)
    with tree.lock_outputs():
        if phases.clean:
            with reporter.step("Clean"):
                tree.build(["clean"], jobs)
        if phases.build:
            # A compiler cache may take the variable for a part of its key.
            toolkit = None if job.toolchain.launcher else cell.toolkit
            threads = toolkit.api.compiler.idle_cpu_environment(tree.folder, jobs, tree.env) if toolkit else {}
            with reporter.step(f"Build with {jobs} job{'s' * (jobs != 1)}"), with_environment(threads):
                tree.build(phases.targets or settings.targets, jobs)
        is_tested = phases.test and settings.test and tree.has_tests
        if is_tested and not job.toolchain.can_run:
            reporter.note(f"Not testing, since this machine cannot run executables for {cell.platform.name}")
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
                collect_symbols(tree, stage, cell.platform.system, copies.values())
            return stage


def _check_components(tree: Tree, components: Sequence[str], cell: Cell) -> None:
    """Raise for a mistyped component, for which CMake would install nothing and report success."""
    known = sorted(tree.configured.components if tree.configured else components)
    for name in components:
        if name not in (EVERYTHING, *known, *cell.settings.providers):
            raise UsageError(f'the project installs no component "{name}". {suggest(name, known)}', origin(name))


def is_stripped(cell: Cell, config: str) -> bool:
    chosen = cell.settings.cmake.strip
    return config in _STRIPPED_CONFIGS or cell.has_symbols if chosen is None else chosen


def find_copies(tree: Tree, stage: Stage) -> dict[Path, tuple[Path, ...]]:
    """Map each binary that was installed as a plain file, which `--strip` skips, to its target's files in the tree.

    They are matched by content, since they are often renamed. A prebuilt library matches none, and is not stripped.
    """
    built = [files for files in (tree.configured.binaries if tree.configured else ()) if files[0].is_file()]
    sizes = {files[0].stat().st_size for files in built}
    return {
        path: files
        for path in sorted(set().union(*stage.by_component.values()))
        if stat.S_ISREG((status := path.lstat()).st_mode) and status.st_size in sizes
        for files in built
        if filecmp.cmp(path, files[0], shallow=False)
    }


def strip_copies(tree: Tree, paths: Iterable[Path], system: str) -> None:
    strip = tree.configured.cache.get("CMAKE_STRIP", "") if tree.configured else ""
    if strip and not strip.endswith("NOTFOUND"):
        for path in paths:
            tree.run("Stripping", Command([strip, *(["-x"] if system == "macos" else []), path], tree.env))


def install(tree: Tree, scratch: Path, prefix: Path, root: Path, components: Sequence[str], *, strip: bool) -> Stage:
    """Install `components` under `scratch`, the folder that the tree knows, and then move that to `root`."""
    dry_run = tree.runner.dry_run
    if not dry_run:
        empty_folder(scratch)
        for name in TREES:
            (scratch / name).mkdir()
    # Either of these would send the files somewhere else, or leave links where files should be.
    env = {**tree.env, **{name: "" for name in ("DESTDIR", "CMAKE_INSTALL_MODE") if environ().get(name)}}
    by_component: dict[str, frozenset[Path]] = {}
    present: set[Path] = set()
    for component in sorted(components, key=lambda name: name == EVERYTHING):
        arguments = [*(["--component", component] if component else []), *(["--strip"] if strip else [])]
        command = Command(
            [tree.cmake, "--install", tree.folder, "--config", tree.config, "--prefix", prefix, *arguments], env
        )
        listing = tree.folder / (f"install_manifest_{component}.txt" if component else "install_manifest.txt")
        if not dry_run:
            listing.unlink(missing_ok=True)
        tree.run("Installing", command)
        if dry_run:
            continue
        # CMake's list has the files that several components share, and lacks those that install(CODE) writes.
        listed = os.fsdecode(listing.read_bytes()).splitlines() if listing.is_file() else []
        now = set(walk_files(scratch))
        own = (now - present) | (now & {Path(os.path.normpath(line)) for line in listed})
        by_component[component] = frozenset(root / path.relative_to(scratch) for path in own)
        present = now
        for line in listed:
            if not Path(os.path.normpath(line)).is_relative_to(scratch):
                tree.runner.reporter.warn(f"{line} was installed outside the prefix, and will be in no package.")
    if not dry_run:
        for path in present:
            _clear_timestamp(path)
        empty_folder(root).rmdir()
        scratch.rename(root)
    link_dirs, tools = (tree.configured.link_dirs, tree.configured.tools) if tree.configured else ((), {})
    return Stage(root, root / prefix.relative_to(scratch), by_component, link_dirs, tools)


def _clear_timestamp(path: Path) -> None:
    """Zero the time in an import library's index, which GNU ld always writes and no linker reads."""
    if path.suffix in (".lib", ".a") and not path.is_symlink() and os.access(path, os.W_OK):
        with path.open("r+b") as file:
            if file.read(len(_ARCHIVE_INDEX)) == _ARCHIVE_INDEX:
                file.write(b"0".ljust(12))


def collect_symbols(tree: Tree, stage: Stage, system: str, copied: Iterable[tuple[Path, ...]] = ()) -> None:
    """Copy debug information into the stage: under the build id, where gdb looks, or else under name and hash."""
    if tree.configured is None:
        return
    cache, folder = tree.configured.cache, stage.root / SYMBOLS
    for files in dict.fromkeys([*tree.configured.installed_binaries, *copied]):
        binary = files[0]
        if not binary.is_file():
            continue  # Not among the targets that were built.
        notes = capture_output(cache.get("CMAKE_READELF", "readelf"), "--notes", binary) if system == "linux" else None
        if match := re.search(r"Build ID: (\w\w)(\w+)", notes or ""):
            target = folder / ".build-id" / match[1] / match[2]
        else:
            target = folder / binary.name / sha256_of(binary)[:16] / binary.name
        target.parent.mkdir(parents=True, exist_ok=True)
        if database := next((path for path in files if path.suffix == ".pdb" and path.is_file()), None):
            shutil.copyfile(database, target.with_name(database.name))
        else:
            tree.run(
                "Keeping debug symbols", _extraction_command(binary, target, system, cache.get("CMAKE_OBJCOPY", ""))
            )


def _extraction_command(binary: Path, target: Path, system: str, objcopy: str) -> Command:
    if system == "macos":
        return Command(["dsymutil", binary, "-o", f"{target}.dSYM"])
    if not objcopy or objcopy.endswith("NOTFOUND"):
        raise PrerequisiteError("`symbols` needs objcopy, which CMake did not find. Install binutils.")
    return Command([objcopy, "--only-keep-debug", binary, f"{target}.debug"])
