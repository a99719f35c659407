"""Keeps current the files that a build writes without declaring them, such as the copies of a POST_BUILD command.

A build tool runs such a command only when its target is out of date, and never removes what it wrote. So when anything
that it may read has changed, the files that `build-files` names are removed, and the commands are made to run again.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from provisor.cmake.configure_inputs import list_files
from provisor.cmake.options import CMakeBuild
from provisor.cmake.tree import Tree
from provisor.registry import PACKAGE_KINDS
from provisor.support.files import display, walk_files
from provisor.support.ownership import remove_file, remove_if_empty
from provisor.support.state import Scan, StepRecord, compare_scans, make_key, scan_files, stamp_files

_TOOL_FILES = re.compile(
    r"CMakeFiles|cmake_install\.cmake|CTestTestfile\.cmake|Makefile|.+\.(dir|vcxproj(\.filters|\.user)?|slnx?)"
)
"""What CMake and the build tool keep in the tree's folder for a CMakeLists.txt."""
_STATEMENT = re.compile(r"^build ((?:[^$:\n]|\$.)+): (\S+).*\n((?:  .*\n)*)", re.M)
_COMMAND = re.compile(r"^  (?:COMMAND|PRE_LINK|POST_BUILD) = (?!:$|cd \.$)(.+)", re.M)
_WORD = re.compile(r'"([^"]+)"|([^\s"]+)')
_SOURCE = re.compile(r"\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|hxx|inc|inl|def|f|f90|s|asm)$", re.I)


def list_candidates(tree: Tree, path: str) -> list[Path]:
    """Return where a path may be. A multi-config generator puts a folder for the configuration somewhere in it."""
    parts = path.split("/")
    places = range(len(parts), -1, -1) if tree.configured and tree.configured.is_multi_config else ()
    return [*(tree.folder.joinpath(*parts[:at], tree.config, *parts[at:]) for at in places), tree.folder / path]


def list_tree_files(top: Path) -> list[Path]:
    """Return a file, or the files of a folder without those of CMake and the build tool."""
    if not top.is_dir():
        return [top] if os.path.lexists(top) else []
    paths = walk_files(top, with_bad_links=True)
    folders = [path.parent for path in paths if path.name == "cmake_install.cmake"]
    own = tuple(
        f"{item}{os.sep}" for folder in folders for item in folder.iterdir() if _TOOL_FILES.fullmatch(item.name)
    )
    return [
        path
        for path in paths
        if "__pycache__" not in path.parts[len(top.parts) :] and not f"{path}{os.sep}".startswith(own)
    ]


@dataclass(frozen=True)
class _Edge:
    """A Ninja build statement."""

    outputs: tuple[str, ...]
    rule: str
    command: str
    """The commands that the project gave it, if any."""


def _read_edges(tree: Path, config: str) -> Iterator[_Edge]:
    files = ("build.ninja", "CMakeFiles/common.ninja", f"CMakeFiles/impl-{config}.ninja")
    for names, rule, variables in _STATEMENT.findall("\n".join(_read_lossy(tree / name) for name in files)):
        words = re.findall(r"(?:[^$ ]|\$.)+", names.replace("${cmake_ninja_workdir}", ""))
        outputs = (os.path.normpath(tree / re.sub(r"\$(.)", r"\1", word)) for word in words if word != "|")
        command = re.sub(r"\$([$ :])", r"\1", " ".join(_COMMAND.findall(variables))).replace("\\", "/")
        # CMake moves a long command into a script.
        for script in re.findall(r"[^\s\"]*CMakeFiles/[^\s\"]+\.(?:sh|bat)\b", command):
            command += " " + _read_lossy(tree / script).replace("\\", "/")
        if rule != "phony":
            yield _Edge(tuple(dict.fromkeys(outputs)), rule, command)


def _read_lossy(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(encoding="utf-8", errors="surrogateescape")
    return ""


@dataclass
class _State:
    configuration: str = ""
    """The paths and CMake's cache, as they were when `kept` was listed."""
    kept: list[str] = field(default_factory=list)
    """The files that configuring wrote, and the targets' own."""
    written: Scan = field(default_factory=dict)
    """The others, as the last complete build left them."""
    named: list[str] = field(default_factory=list)
    """Those of `written` whose names were in a command."""
    key: str | None = None
    """None from the removal of the files until a build has written them again."""
    sources: Scan = field(default_factory=dict)
    inputs: Scan = field(default_factory=dict)
    """The files outside the project's sources that the commands name."""
    targets: str = ""


class SideOutputs:
    def __init__(self, job: CMakeBuild, tree: Tree, variables: object) -> None:
        self._tree, self._key = tree, make_key([variables, job.timestamp, job.phases.clean])
        self._step_outputs = tuple(f"{tree.folder / name}{os.sep}" for step in job.cell.steps for name in step.outputs)
        # Every section's paths, so that packing one kind after another costs no link.
        sections = [kind.settings(job.cell.settings) for kind in PACKAGE_KINDS.values()] if job.contents else []
        is_used = job.phases.build and not tree.runner.dry_run and any(s.build_files for s in job.contents.values())
        self._paths = sorted(
            {path for section in sections for path in section.build_files.values() if path and is_used}
        )
        self._record = StepRecord(tree.folder / "provisor-side-outputs.json")
        try:
            self._state = _State(**self._record.load())
        except TypeError:
            self._state = _State()
        self._sources: Scan = {}
        self._left: set[str] = set()
        self._unconfigured: list[Path] = []
        self._built: set[str] | None = None

    def remove_stale(self) -> bool:
        """Before configuring, remove the files if they may be stale. Return whether CMake must then configure."""
        if not self._paths:
            return False
        state, tree = self._state, self._tree
        self._sources = scan_files(list_files(tree.project, set(map(str, tree.outputs))), state.sources)
        # After a configure step that was not seen here, its files cannot be told from the build's.
        is_unknown = state.configuration != self._describe_configuration()
        present = self._list_present() - set(state.kept)
        if (
            is_unknown
            or not self._is_ninja  # What its commands read is not known.
            or state.key != self._key
            or compare_scans(state.sources, self._sources)
            or compare_scans(state.inputs, scan_files(state.inputs, state.inputs))
            or compare_scans(state.written, scan_files(present, state.written))
        ):
            self._remove_written()
        self._left = self._list_present() - set(state.kept)
        return is_unknown

    def remove_configured(self) -> None:
        """Right before CMake configures, remove what it wrote last time, including links and its commands' files."""
        if self._paths:
            self._unconfigured = self._remove_undeclared(self._list_present() & set(self._state.kept))
            # A project may ask whether a folder exists before it fills it.
            for path in self._unconfigured:
                for folder in takewhile(self._tree.folder.__ne__, path.parents):
                    remove_if_empty(folder)

    def may_appear(self, path: str) -> bool:
        """Return False if a path is neither there after configuring, nor named by any rule of the build."""
        if not self._is_ninja or any(map(os.path.lexists, list_candidates(self._tree, path))):
            return True
        name = path.rpartition("/")[2]
        return any(name in text for edge in self._edges for text in (edge.command, *edge.outputs))

    def is_from_tests(self, path: Path) -> bool:
        return self._built is not None and str(path) not in self._built

    def build(self, targets: Sequence[str], jobs: int, *, for_install: bool) -> None:
        """Build the targets, and run again the commands whose files are gone or stale."""
        state, tree = self._state, self._tree
        if not (self._paths and tree.configured):
            tree.build(targets, jobs, for_install=for_install)
            return
        if (configuration := self._describe_configuration()) != state.configuration:
            state.configuration, state.kept = configuration, sorted(self._list_present() - self._left)
            self._record.save(vars(state))
        if state.key:
            tree.build(targets, jobs, for_install=for_install)
            if state.targets != self._describe_targets(targets) or compare_scans(
                state.inputs, scan_files(state.inputs, state.inputs)
            ):
                self._remove_written()
        if not state.key:
            self._write_again(targets, jobs)
        if lost := [path for path in self._unconfigured if not os.path.lexists(path)]:
            tree.runner.reporter.note(f"Configuring no longer writes {display(lost[0])}")
        self._finish(targets)

    def _write_again(self, targets: Sequence[str], jobs: int) -> None:
        tree = self._tree
        if self._is_ninja:
            self._invalidate(file for edge in self._likely_edges for file in edge.outputs)
        elif tree.configured:
            self._invalidate(str(target.file.resolve()) for target in tree.configured.target_files.values())
        tree.build(targets, jobs, for_install=True)
        if not self._list_lost():
            return
        # Some other command wrote them. This may compile again what such commands generate.
        if self._is_ninja:
            others = [edge for edge in self._edges if edge.command and edge not in self._likely_edges]
            self._invalidate(file for edge in others for file in edge.outputs)
        else:
            tree.build(["clean"], jobs)
        tree.build(targets, jobs, for_install=True)
        if lost := self._list_lost():
            tree.runner.reporter.note(f"The build no longer writes {display(Path(lost[0]))}")

    def _list_lost(self) -> list[str]:
        """Return the last build's files that have not come back, unless it is plain why."""
        state = self._state
        is_only_removed = self._sources.keys() <= state.sources.keys()
        deleted = {entry[0] for file, entry in state.sources.items() if is_only_removed and file not in self._sources}
        missing = state.written.keys() - state.named - self._list_present()
        tops = tuple(map(str, self._tops))
        return sorted(file for file in missing if file.startswith(tops) and state.written[file][0] not in deleted)

    def _finish(self, targets: Sequence[str]) -> None:
        state, configured = self._state, self._tree.configured
        assert configured is not None
        self._built = self._list_present()
        own = {str(path) for target in configured.target_files.values() for path in (target.file, *target.imports)}
        state.kept = sorted({*state.kept, *(self._built & {*own, *map(str, configured.inside_outputs)})})
        state.written = scan_files(self._built - set(state.kept), state.written)
        if not state.key:
            commands = " ".join(edge.command for edge in self._likely_edges)
            words = [quoted or plain for quoted, plain in _WORD.findall(commands)]
            names = {Path(word).name for word in (*words, *own)}
            state.named = [file for file in state.written if Path(file).name in names]
            inputs = set(self._list_inputs(words, own)) - self._built - self._sources.keys()
            state.inputs = scan_files(inputs, state.inputs)
        state.key, state.sources, state.targets = self._key, self._sources, self._describe_targets(targets)
        state.configuration = self._describe_configuration()
        self._record.save(vars(state))

    def _list_inputs(self, words: Sequence[str], own: Collection[str]) -> Iterator[str]:
        """Yield the files that the commands name, and those in the folders that they copy."""
        copies_folders = False
        for word in words:
            copies_folders = (
                word.startswith("copy_directory") or word in ("cp", "rsync") or (copies_folders and word != "&&")
            )
            if (path := Path(word)).is_absolute() and str(path) not in own:
                with suppress(OSError):
                    if path.is_file():
                        yield str(path)
                    elif copies_folders and not self._tree.folder.is_relative_to(path):
                        yield from map(str, list_tree_files(path))

    def _describe_configuration(self) -> str:
        return make_key([self._paths, stamp_files([self._tree.folder / "CMakeCache.txt"])])

    def _describe_targets(self, targets: Sequence[str]) -> str:
        """A command may copy another target's file, which it is not run again for."""
        files = self._tree.configured.target_files.values() if self._tree.configured else ()
        return make_key([targets, self._describe_configuration(), stamp_files(target.file for target in files)])

    @property
    def _is_ninja(self) -> bool:
        return (self._tree.folder / "build.ninja").is_file()

    @cached_property
    def _edges(self) -> list[_Edge]:
        return list(_read_edges(self._tree.folder, self._tree.config))

    @cached_property
    def _likely_edges(self) -> list[_Edge]:
        """The statements whose commands may write the files, and that can run again with no compiling."""
        names = [re.escape(part) for path in self._paths for part in (path, path.partition("/")[0])]
        mention = re.compile(rf"(?:{re.escape(self._tree.folder.as_posix())}/|[\s\"=])(?:{'|'.join(names)})(?![\w.-])")
        return [
            edge
            for edge in self._edges
            if edge.command and not any(map(_SOURCE.search, edge.outputs))
            if mention.search(edge.command) or re.search("_(SHARED|MODULE)_LIBRARY_LINKER", edge.rule)
        ]

    @cached_property
    def _tops(self) -> list[Path]:
        """Every place where a generator may put the paths."""
        folder, config = self._tree.folder, self._tree.config
        paths = [path.split("/") for path in self._paths]
        inserted = [
            folder.joinpath(*parts[:at], config, *parts[at:]) for parts in paths for at in range(len(parts) + 1)
        ]
        return [*(folder / path for path in self._paths), *inserted]

    def _list_present(self) -> set[str]:
        return {str(path) for top in self._tops for path in list_tree_files(top)}

    def _remove_written(self) -> None:
        self._state.key = None
        self._record.save(vars(self._state))
        self._remove_undeclared(self._list_present() - set(self._state.kept))

    def _remove_undeclared(self, files: set[str]) -> list[Path]:
        """Remove those of the files that no build statement and no step declares, and return what was removed."""
        folder, removed = self._tree.folder, []
        declared = {file for edge in _read_edges(folder, self._tree.config) for file in edge.outputs}
        for file in sorted(file for file in files - declared if not f"{file}{os.sep}".startswith(self._step_outputs)):
            path = Path(file)
            # A link to a folder is removed, and never what is behind it, which may be a source.
            path = next((item for item in reversed(path.parents) if folder in item.parents and item.is_symlink()), path)
            # FetchContent knows by its own stamps whether its downloads are there.
            if not re.match(r"_deps/[^/]+-src(/|$)", path.relative_to(folder).as_posix()):
                remove_file(path)
                removed.append(path)
        return removed

    def _invalidate(self, files: Iterable[str]) -> None:
        for path in map(Path, files):
            if path.is_relative_to(self._tree.folder) and not path.is_dir():
                remove_file(path)
            elif path.is_file():
                os.utime(path, ns=(1, 1))  # It is among the sources, where the user may have edited it.
