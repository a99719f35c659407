"""A clean environment that holds a cell's packages as a user would have them, and a suite's command in it."""

import os
import shutil
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from provisor.formats.archive import FormatError
from provisor.formats.binaries import read_binary
from provisor.manifest.suites import Suite
from provisor.manifest.values import origin
from provisor.planning.suites import PLACEHOLDER, command_of
from provisor.platforms.table import is_shared_library
from provisor.support.errors import PrerequisiteError, UsageError, WorkError, suggest
from provisor.support.files import walk_files
from provisor.support.process import LIBRARY_PATH, Command, Runner, prepended
from provisor.testing.built_packages import BuiltPackages, extras_of
from provisor.testing.exported_files import unpack
from provisor.toolchains.environments import Environment, environment_at, uv_command, uv_install
from provisor.toolchains.pythons import Python

_INSTALLED_FIRST = """\
import sys
from importlib.machinery import PathFinder


class InstalledFirst:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return PathFinder.find_spec(name, [{site!r}]) if name in {names!r} else None


sys.meta_path.insert(0, InstalledFirst)
"""


@dataclass(frozen=True)
class TestEnvironment:
    """Everything is below `folder`, which the caller makes and removes."""

    folder: Path
    suite: Suite
    shipped: BuiltPackages
    python: Python
    runner: Runner

    @property
    def files(self) -> Path:
        return self.folder / "files"

    def prepare(self, kinds: Sequence[str], project: Path) -> Command:
        cell = self.shipped.cell
        environment = self._environment(self.shipped.for_python(self.python.name) if "wheel" in kinds else [])
        sdk = self._sdk(self.shipped.sdk) if "sdk" in kinds and self.shipped.sdk else None
        words = command_of(self.suite)
        places = {"project": project, "files": self.files, "packages": self.folder / "packages", "sdk": sdk}

        def filled(text: str) -> str:
            if "{sdk}" in text and sdk is None:
                raise UsageError(
                    '{sdk} is not unpacked. Add "install: [sdk]" to the suite.', self.suite.origins["command"]
                )
            if "{packages}" in text:
                self._copy_packages()
            return PLACEHOLDER.sub(lambda match: str(places[match[1]]), text)

        env = {
            "VIRTUAL_ENV": str(environment.root),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONUNBUFFERED": "1",
            "PROVISOR_CELL": cell.id,
            "PROVISOR_FLAVOR": cell.flavor,
            "PROVISOR_PROVIDERS": ";".join(cell.providers),
            **prepended("PATH", [environment.scripts]),
            **prepended("CMAKE_PREFIX_PATH", [sdk] if sdk else []),
        }
        # A program from the build tree has no way of its own to the installed libraries. Python has, and must use it.
        if self.suite.files or sdk:
            files = [path for root in filter(None, [sdk, environment.site]) for path in walk_files(root)]
            libraries = [path for path in files if is_shared_library(path.name)]
            _link_sonames(libraries)
            env |= prepended(LIBRARY_PATH, list(dict.fromkeys(path.parent for path in libraries)), env)
        env |= {name: filled(value) for name, value in self.suite.env.items()}
        program, *arguments = map(filled, words)
        return Command([self._program(program, project, env["PATH"]), *arguments], env, project)

    def _program(self, name: str, project: Path, path: str) -> str:
        # Windows would search Provisor's own PATH, and not the one that the command gets.
        candidate = str(project / name) if "/" in name or os.sep in name else name
        found = shutil.which(candidate, path=path) or shutil.which(f"{candidate}.exe", path=path)
        if found is None:
            raise PrerequisiteError(
                f'there is no program "{name}". Correct the command, or add what has it to `dependencies` or `files`.',
                self.suite.origins["command"],
            )
        return found

    def _environment(self, wheels: Sequence[Path]) -> Environment:
        environment = environment_at(self.folder / "env", self.python.name)
        made = uv_command(
            "venv", "--quiet", "--no-project", "--python", self.python.executable, environment.root, cwd=self.folder
        )
        commands = [made]
        # By their files, so that no index can answer in their place.
        extras = {path: ",".join(self._extras(path, is_main=path == wheels[0])) for path in wheels}
        requirements = [f"{self.shipped.wheels[path].name}[{extras[path]}] @ {path.as_uri()}" for path in wheels]
        requirements += map(self.shipped.cell.filled, self.suite.dependencies)
        if requirements:
            commands.append(
                uv_install("--quiet", "--python", environment.program("python"), "--", *requirements, cwd=self.folder)
            )
        for command in commands:
            if not (outcome := self.runner.run(command)).ok:
                raise WorkError(f"could not install the packages and the suite's dependencies:\n{outcome.tail}")
        if wheels:
            _put_installed_first(environment.site, wheels)
        return environment

    def _extras(self, wheel: Path, *, is_main: bool) -> list[str]:
        cell, offered = self.shipped.cell, extras_of(wheel)
        if self.suite.extras is None:
            own = [plugin.extra for plugin in cell.split.plugins] if cell.split else []
            return [extra for extra in offered if extra in (*map(canonicalize_name, cell.providers), *own)]
        for extra in self.suite.extras if is_main else ():
            if canonicalize_name(extra) not in offered:
                raise UsageError(f'{wheel.name} has no extra "{extra}". {suggest(extra, offered)}', origin(extra))
        return list(self.suite.extras) if is_main else []

    def _sdk(self, archive: Path) -> Path:
        unpack(archive, self.folder / "sdk")
        return next((self.folder / "sdk").glob("*"), self.folder / "sdk")

    def _copy_packages(self) -> None:
        (self.folder / "packages").mkdir(exist_ok=True)
        for path in self.shipped.files:
            shutil.copyfile(path, self.folder / "packages" / path.name)


def _link_sonames(libraries: Sequence[Path]) -> None:
    """A wheel holds a library under one name, and a program may have been linked against another."""
    for path in libraries if os.name == "posix" else ():
        with suppress(FormatError, FileExistsError), path.open("rb") as file:
            for binary in read_binary(file):
                path.with_name((binary.soname or path.name).rpartition("/")[2]).symlink_to(path.name)


def _put_installed_first(site: Path, wheels: Sequence[Path]) -> None:
    """The tests run in the project's folder, where the sources of a package would hide the installed one."""
    names = set()
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            tops = [name.removesuffix("/__init__.py").removesuffix(".py") for name in archive.namelist()]
        names |= set(filter(str.isidentifier, tops))
    (site / "_installed_first.py").write_text(_INSTALLED_FIRST.format(site=str(site), names=sorted(names)), "utf-8")
    (site / "_installed_first.pth").write_text("import _installed_first\n", "utf-8")
