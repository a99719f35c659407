"""What goes into the wheel, as far as the project's build backend has not said."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path, PurePosixPath

from provisor.adopt.cmake_project import LISTS, CMakeCommand, CMakeProject
from provisor.adopt.draft import Draft, DraftEntry, key_of
from provisor.adopt.metadata import COMPUTED
from provisor.adopt.reading import Table, module_name, table_at, texts
from provisor.adopt.scikit_build import matching
from provisor.adopt.tools import put_cmake_arguments
from provisor.project.contents import python_packages
from provisor.support.files import matcher

_PARENTS = ("src", "python", ".", "python/src", "src/python", "bindings/python", "python-package")
_NOT_SHIPPED = re.compile(r"tests?|testing|docs?|examples?|samples?|bench\w*|scripts|tools|ci|cmake|build|third.?party")
_MODULE_COMMANDS = re.compile(
    r"python3?_add_library|(pybind11|nanobind)_add_module|python_extension_module|swig_add_library"
)
_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu", ".pyx")
_BINDERS = ("pybind11", "nanobind")
_LICENSES = ["LICEN[CS]E*", "COPYING*", "NOTICE*"]


def put_packages(draft: Draft, folder: Path, name: str, setup: Table, *, is_scikit_build: bool) -> list[str]:
    """Returns the packages' paths."""
    if draft.has("wheel.packages"):
        return list(draft.get("wheel.packages"))
    to, module = draft.about("the Python packages"), module_name(name)
    # scikit-build-core looks for nothing but the project's name, and leaves the rest to CMake.
    spellings = [module] if is_scikit_build else [module, module.lower()]
    named = [f"{parent}/{spelling}" for parent in _PARENTS[: 3 if is_scikit_build else None] for spelling in spellings]
    found = _listed_in_setup(folder, setup) or _packages_among(folder, named)[:1]
    for parent in () if is_scikit_build else _PARENTS:
        paths = sorted((folder / parent).glob("*/__init__.py"))
        found = found or [
            path.parent.relative_to(folder).as_posix()
            for path in paths
            if path.parent.name.isidentifier() and not _NOT_SHIPPED.fullmatch(path.parent.name)
        ]
    if not found and "." in name:
        inner = name.replace("-", "_").replace(".", "/")
        for path in _packages_among(folder, [f"{parent}/{inner}" for parent in _PARENTS[:3]])[:1]:
            to.put(key_of("wheel.files", inner), path)
    if found:
        to.put("wheel.packages", found)
    return found


def _packages_among(folder: Path, paths: Sequence[str]) -> list[str]:
    marks = ("__init__.py", "__init__.pyi")
    return [str(PurePosixPath(path)) for path in paths if any(os.path.isfile(folder / path / mark) for mark in marks)]  # noqa: PTH113


def _listed_in_setup(folder: Path, setup: Table) -> list[str]:
    homes = table_at(setup.get("package_dir"))
    tops = dict.fromkeys(name.partition(".")[0] for text in texts(setup.get("packages")) for name in text.split())
    paths = [str(homes.get(top, f"{homes.get('') or '.'}/{top}")) for top in tops]
    return _packages_among(
        folder, [path for top, path in zip(tops, paths, strict=True) if PurePosixPath(path).name == top]
    )


def follow_scikit_build(draft: Draft, folder: Path, pyproject: Table, packages: Sequence[str]) -> None:
    """States the defaults of scikit-build-core that are not Provisor's."""
    to = draft.about("tool.scikit-build")
    has_licenses = draft.has("project.license-files") or "license-files" in table_at(pyproject, "project")
    if not has_licenses and matching(folder, ["AUTHORS*"]):
        to.put("project.license-files", matching(folder, [*_LICENSES, "AUTHORS*"]))
    # It keeps out of a package what the sdist would lack, and matches wheel.exclude from inside each package too.
    is_unsourced, is_sourced, is_excluded = (
        matcher(draft.get(key, [])) for key in ("sdist.exclude", "sdist.include", "wheel.exclude")
    )
    dropped = []
    for member, path in python_packages(folder, packages, "").items():
        source = Path(os.path.relpath(path, folder)).as_posix()
        is_dropped = (is_unsourced(source) and not is_sourced(source)) or is_excluded(member.partition("/")[2])
        if is_dropped and not is_excluded(member):
            dropped.append(f"/{member}")
    to.extend("wheel.exclude", dropped)
    # There, include wins over exclude.
    samples = {pattern: pattern.replace("*", "x").strip("/") for pattern in draft.get("sdist.include", [])}
    hidden = [pattern for pattern, path in samples.items() if is_unsourced(path) or is_unsourced(f"{path}/")]
    to.extend("sdist.exclude", [f"!{pattern}" for pattern in hidden if not pattern.startswith("!")])


def follow_cmake(draft: Draft, pyproject: Table, setup: Table, cmake: CMakeProject, home: str) -> None:
    """Works out from CMake's commands what scikit-build-core's settings would have said. `home` is the package."""
    to = draft.about("CMakeLists.txt")
    _follow_setup(draft.about("setup.py"), setup)
    modules = list(filter(_is_module, cmake.commands))
    if modules:
        _switch_on_bindings(to, cmake, modules[0])
        requires = texts(table_at(pyproject, "build-system").get("requires"))
        wanted = [name for call in cmake.calls("find_package") if (name := call.arguments[0].lower()) in _BINDERS]
        if missing := [name for name in wanted if not any(text.lower().startswith(name) for text in requires)]:
            to.extend("cmake.requires", [*requires, *missing])
    elif not any(
        word.startswith(("Development", "PythonLibs"))
        for call in cmake.calls("find_package")
        for word in call.arguments
    ):
        to.put("wheel.abi", "none", "No extension module was found, so one wheel serves every Python.")
        kinds = [set(call.arguments[1:2]) for call in cmake.calls("add_library")]
        if {"SHARED"} not in kinds and any(
            not kind & {"STATIC", "MODULE", "OBJECT", "INTERFACE", "ALIAS"} for kind in kinds
        ):
            to.put(key_of("cmake.defines", "BUILD_SHARED_LIBS"), True)
    if not any("install" in command.name for command in cmake.commands):
        to.leave("It has no install() rule, and packages hold only what CMake installs. Add one for each target.")
    is_lone_module = bool(modules) and not draft.has("wheel.packages")
    if not draft.has("wheel.install-dir") and not _installs_into_site(cmake, home, is_lone_module):
        to.put("wheel.install-dir", home, "CMake's install prefix, in the wheel.")


def follow_setuptools(draft: Draft, folder: Path, setup: Table, cmake: CMakeProject, packages: Sequence[str]) -> None:
    """Unless it is told of data, setuptools packs only modules, and not the C sources that lie beside them."""
    if "packages" not in setup or setup.keys() & {"package_data", "include_package_data"}:
        return
    # The patterns would also hit what CMake installs.
    installed = {"lib", "lib64", "bin", "include", *(part for parts in _destinations(cmake) for part in parts)}
    paths = python_packages(folder, packages, "")
    patterns = []
    for member in map(PurePosixPath, paths):
        plain = [parent for parent in member.parents[:-2] if f"{parent}/__init__.py" not in paths]
        if plain and plain[-1].name not in installed:
            patterns.append(f"/{plain[-1]}/")
        elif member.name == LISTS or member.suffix in _COMPILED:
            patterns.append(f"/{member.parent}/{LISTS if member.name == LISTS else f'*{member.suffix}'}")
    draft.about("setup(packages=...)").extend("wheel.exclude", patterns, "setuptools leaves these out too.")


def _is_module(command: CMakeCommand) -> bool:
    return bool(_MODULE_COMMANDS.fullmatch(command.name)) and not re.search(r"(^|/)(tests?|examples?)/", command.place)


def _follow_setup(to: DraftEntry, setup: Table) -> None:
    for path in filter(None, texts(setup.get("cmake_install_dir"))):
        # It starts at the project's folder, where a package may lie below src/.
        to.put("wheel.install-dir", path.removeprefix(f"{table_at(setup.get('package_dir')).get('')}/"))
    put_cmake_arguments(to.about("setup(cmake_args=...)"), texts(setup.get("cmake_args")))
    if setup.get("cmake_args") is COMPUTED or setup.keys() & {"cmdclass", "ext_modules"}:
        to.leave("Provisor does not run it. Put the -D options that it passes to CMake in cmake.defines.")


def _switch_on_bindings(to: DraftEntry, cmake: CMakeProject, module: CMakeCommand) -> None:
    for option in cmake.options():
        if (
            option.name in module.guards
            and not option.default
            and re.search("PYTHON|PYBIND|BINDING", option.name.upper())
        ):
            to.put(key_of("cmake.defines", option.name), True, f"The extension module, {module.place}.")


def _destinations(cmake: CMakeProject) -> list[tuple[str, ...]]:
    return [
        PurePosixPath(choice).parts
        for command in cmake.commands
        for word, text in pairwise(command.arguments)
        if word == "DESTINATION" and "install" in command.name
        for choice in cmake.expanded(text)
    ]


def _installs_into_site(cmake: CMakeProject, home: str, is_lone_module: bool) -> bool:
    """Whether the install rules were written with site-packages as the prefix."""
    starts = {parts[:1] for parts in _destinations(cmake)}
    return bool(starts & {(home,), ("${SKBUILD_PROJECT_NAME}",)}) or (is_lone_module and () in starts)
