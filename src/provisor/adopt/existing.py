"""Drafts the manifest of a project that is there already."""

import os
from pathlib import Path

from provisor.adopt.cibuildwheel import carry_cibuildwheel
from provisor.adopt.cmake_project import LISTS, find_source, read_cmake
from provisor.adopt.draft import Draft
from provisor.adopt.metadata import put_fields, put_name
from provisor.adopt.providers import put_providers
from provisor.adopt.reading import module_name, read_pyproject, table_at, texts
from provisor.adopt.scikit_build import carry_scikit_build
from provisor.adopt.setuptools import setup_arguments
from provisor.adopt.versions import put_version
from provisor.adopt.wheels import follow_cmake, follow_scikit_build, follow_setuptools, put_packages
from provisor.support.errors import UsageError
from provisor.support.files import display


def draft_for(folder: Path, chosen_name: str | None) -> Draft:
    draft, pyproject, setup = Draft(), read_pyproject(folder), setup_arguments(folder)
    backend = str(table_at(pyproject, "build-system").get("build-backend", ""))
    is_scikit_build = backend == "scikit_build_core.build" or "scikit-build" in table_at(pyproject, "tool")
    carry_scikit_build(draft, folder, pyproject)
    cmake = read_cmake(folder, _source(draft, folder, texts(setup.get("cmake_source_dir"))))

    name = put_name(draft, folder, pyproject, setup, cmake, chosen_name)
    packages = put_packages(draft, folder, name, setup, is_scikit_build=is_scikit_build)
    put_version(draft, folder, pyproject, setup, cmake, packages)
    put_fields(draft, folder, pyproject, setup, cmake)
    if is_scikit_build:
        follow_scikit_build(draft, folder, pyproject, packages)
    else:
        follow_cmake(draft, pyproject, setup, cmake, Path(packages[0]).name if packages else module_name(name).lower())
        if "project" not in pyproject:  # With that table, setuptools takes data by default.
            follow_setuptools(draft, folder, setup, cmake, packages)
    carry_cibuildwheel(draft, pyproject)
    put_providers(draft, cmake, name)

    to = draft.about("the project's own build")
    if backend or (folder / "setup.py").is_file():
        to.put("wheel.build-info", False, "Provisor can add these two modules to the package.")
        to.put("wheel.loader", False)
        if any(command.name == "enable_testing" or command.arguments == ("CTest",) for command in cmake.commands):
            to.put("cmake.test", False, "The project's own wheel build does not run CTest.")
    if backend.startswith("hatchling") or "backend-path" in table_at(pyproject, "build-system"):
        to.about("build-system.build-backend").leave("Provisor does not run its hooks. See wheel.backend.")
    return draft


def _source(draft: Draft, folder: Path, in_setup: list[str]) -> Path:
    source = draft.get("cmake.source") or next(iter(in_setup), None) or find_source(folder)
    if source is None or not os.path.isfile(folder / source / LISTS):  # noqa: PTH113 - any text may be in the path.
        raise UsageError(
            f"there is no {LISTS} in {display(folder / source) if source else folder}. Run `provisor init` in a "
            "CMake project's folder, or in an empty folder to start a project."
        )
    if source != ".":
        draft.about("the source folder").put("cmake.source", source)
    return Path(os.path.normpath(folder / source))
