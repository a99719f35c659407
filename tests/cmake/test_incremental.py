"""A package from an incremental build equals one from a clean build, and what is still valid is not compiled again."""

import os
import random
import re
import shutil

import pytest

from kit import commit, git, linux_only, members, only, provisor, write

pytestmark = linux_only
MANIFEST = """
    format: 1
    project: {name: demo, version: 1.0.0}
    wheel: {packages: [demo], abi: none, install-dir: demo}
    providers:
      npu: {defines: {WITH_NPU: true}}
    flavors: {cpu: {}, npu: {providers: [npu]}}
"""
CMAKE = """
    cmake_minimum_required(VERSION 3.24)
    project(demo C)
    set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/out)
    option(FAST "" OFF)
    file(GLOB sources src/*.c)
    add_library(core SHARED ${sources})
    target_include_directories(core PRIVATE ${CMAKE_BINARY_DIR}/generated first include)
    file(STRINGS number.txt number)
    file(STRINGS ${CMAKE_SOURCE_DIR}/../outside.txt outside)
    set(cached ${number} CACHE STRING "")
    file(WRITE ${CMAKE_BINARY_DIR}/generated/settings.h
         "#define SETTINGS \\"${FAST} ${cached} ${outside} ${FLAG} $ENV{DEMO_MODE}\\"\\n")
    add_custom_command(OUTPUT table.c COMMAND cp ${CMAKE_SOURCE_DIR}/table.in table.c DEPENDS table.in)
    target_sources(core PRIVATE table.c)
    add_library(other SHARED other.c)
    add_library(tool SHARED EXCLUDE_FROM_ALL other.c)
    install(TARGETS core DESTINATION lib)
    install(DIRECTORY ${CMAKE_BINARY_DIR}/out ${CMAKE_BINARY_DIR}/generated DESTINATION .)
    if(WITH_NPU)
      add_library(installed SHARED other.c)
      install(TARGETS installed DESTINATION ${CMAKE_SOURCE_DIR}/demo)
      add_library(linked SHARED other.c)
      set_target_properties(linked PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_SOURCE_DIR}/demo)
      add_library(copied SHARED other.c)
      add_custom_command(TARGET copied POST_BUILD COMMAND cp $<TARGET_FILE:copied> ${CMAKE_SOURCE_DIR}/demo)
    endif()
"""
FILES = {
    "provisor.yaml": MANIFEST,
    "CMakeLists.txt": CMAKE,
    ".gitignore": "build\ndist\n*.so\n",
    "demo/__init__.py": "",
    "src/one.c": '#include "value.h"\n#include "settings.h"\nconst char *one = SETTINGS VALUE "0";\n',
    "src/two.c": 'const char *two = "0";\n',
    "src/date.c": "const char *date = __DATE__;\n",
    "include/value.h": '#define VALUE "0"\n',
    "table.in": 'const char *table = "0";\n',
    "other.c": 'const char *other = "0";\n',
    "number.txt": "0\n",
}
TAG = """
execute_process(COMMAND git describe --tags --always WORKING_DIRECTORY ${CMAKE_SOURCE_DIR} OUTPUT_VARIABLE tag)
file(WRITE ${CMAKE_BINARY_DIR}/generated/tag.txt "${tag}")
"""


class Project:
    def __init__(self, folder):
        self.folder = write(write(folder, {"outside.txt": "0\n"}) / "project", FILES)
        self.flags, self.env, self.number = {}, {}, 0
        commit(self.folder)

    def edit(self, name, *, is_dated_earlier=False):
        """Change the file's last number, and keep its size."""
        self.number = self.number % 9 + 1
        path = self.folder / name
        text, status = path.read_text(), path.stat()
        path.write_text(re.sub(r"\d(?=\D*$)", lambda old: str((int(old[0]) + self.number) % 10), text))
        if is_dated_earlier:
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns - (self.number % 2) * 10**12))

    def toggle_file(self, name, text):
        (self.folder / name).unlink() if (self.folder / name).exists() else write(self.folder, {name: text})

    def toggle_text(self, one, other):
        path = self.folder / "CMakeLists.txt"
        text = path.read_text()
        path.write_text(text.replace(other, one) if other in text else text.replace(one, other))

    def toggle_cmake(self, text):
        self.toggle_text("if(WITH_NPU)", f"{text}\nif(WITH_NPU)") if text not in self.cmake else self.remove_cmake(text)

    def remove_cmake(self, text):
        (self.folder / "CMakeLists.txt").write_text(self.cmake.replace(f"{text}\n", ""))

    @property
    def cmake(self):
        return (self.folder / "CMakeLists.txt").read_text()

    def toggle_flag(self, flag, value):
        self.flags.pop(flag) if flag in self.flags else self.flags.update({flag: value})

    def commit(self):
        self.number = self.number % 9 + 1
        commit(self.folder, date=f"2026-12-0{self.number}T10:00:00Z")

    def build(self, *more, folder=None):
        folder = folder or self.folder
        shutil.rmtree(folder / "dist", ignore_errors=True)
        flags = [f"{flag}={value}" for flag, value in self.flags.items()]
        provisor("build", folder, "--wheel", *flags, *more, env=self.env)
        return only(folder, "dist/*.whl")

    def build_clean(self):
        """Build a copy that no build has touched."""
        copy = self.folder.with_name("pristine")
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(self.folder, copy, ignore=shutil.ignore_patterns("build", "dist", "*.so"))
        return self.build(folder=copy)

    def list_compiled(self):
        return sorted(
            re.findall(r"Building C object \S+/(\S+)\.o", only(self.folder, "build/*/*/build.log").read_text())
        )


CHANGES = {
    "source": lambda project: project.edit("src/two.c"),
    "older source": lambda project: project.edit("src/two.c", is_dated_earlier=True),
    "older header": lambda project: project.edit("include/value.h", is_dated_earlier=True),
    "older input of a command": lambda project: project.edit("table.in", is_dated_earlier=True),
    "other library": lambda project: project.edit("other.c", is_dated_earlier=True),
    "file that is read": lambda project: project.edit("number.txt", is_dated_earlier=True),
    "file outside that is read": lambda project: project.edit("../outside.txt", is_dated_earlier=True),
    "globbed source": lambda project: project.toggle_file("src/three.c", "int three = 3;\n"),
    "earlier header": lambda project: project.toggle_file("first/value.h", '#define VALUE "first"\n'),
    "option's default": lambda project: project.toggle_text('"" OFF', '"" ON'),
    "target": lambda project: project.toggle_cmake("add_library(extra SHARED other.c)"),
    "generated file": lambda project: project.toggle_cmake("configure_file(number.txt generated/number.txt)"),
    "command": lambda project: project.toggle_cmake(TAG),
    "commit": Project.commit,
    "tag": lambda project: git(project.folder, "tag", "--force", f"t{project.number}"),
    "variable": lambda project: project.env.update(DEMO_MODE=project.env.get("DEMO_MODE", "") + "x"),
    "define": lambda project: project.toggle_flag("--cmake_extra_defines", "FLAG=1"),
    "flavor": lambda project: project.toggle_flag("--flavor", "npu"),
    "--target": lambda project: project.toggle_flag("--target", "tool"),
}


def check_sequence(project, names):
    project.build()
    for count, name in enumerate(names, 1):
        CHANGES[name](project)
        incremental, clean = project.build(), project.build_clean()
        assert members(incremental) == members(clean), names[:count]
        assert incremental.read_bytes() == clean.read_bytes(), names[:count]


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 9))])
def test_after_random_changes_the_wheel_is_that_of_a_clean_build(seed, tmp_path):
    """Each change is made once, and those that can be undone a second time."""
    names = [*CHANGES, "globbed source", "earlier header", "target", "generated file", "flavor", "--target"]
    random.Random(seed).shuffle(names)
    check_sequence(Project(tmp_path), names)


def test_a_tag_reaches_a_project_that_asks_git(tmp_path):
    check_sequence(Project(tmp_path), ["command", "tag"])


def test_only_what_a_change_affects_is_compiled(tmp_path):
    project = Project(tmp_path)
    project.build()
    for name, compiled in [
        ("source", ["two.c"]),
        ("older source", ["two.c"]),
        ("older header", ["one.c"]),
        ("command", []),
        ("source", ["two.c"]),
        ("target", ["other.c"]),
        ("target", []),
        ("target", []),
        ("commit", ["date.c"]),
    ]:
        CHANGES[name](project)
        project.build()
        assert project.list_compiled() == compiled, name


def test_editing_a_source_does_not_configure_again(tmp_path):
    project = Project(tmp_path)
    project.build()
    project.edit("src/two.c")
    project.build()
    assert "Configuring done" not in only(project.folder, "build/*/*/build.log").read_text()


def test_another_generator_notices_an_older_file_too(tmp_path):
    project = Project(tmp_path)
    project.flags["--cmake_generator"] = "Unix Makefiles"
    check_sequence(project, ["older header", "target", "target", "--target", "--target"])


def test_each_flavor_gets_only_its_own_files_from_the_source_package(tmp_path):
    project = Project(tmp_path)
    own = {f"demo/lib{name}.so" for name in ("installed", "linked", "copied")}
    for flavor, expected in [("npu", own), ("cpu", set()), ("npu", own)]:
        assert own & members(project.build("--flavor", flavor)).keys() == expected
    assert not (project.folder / "demo/libinstalled.so").exists()
    (project.folder / "demo/libcopied.so").write_text("the user's own")
    project.build("--flavor", "cpu")
    assert (project.folder / "demo/libcopied.so").read_text() == "the user's own"


def test_an_absolute_destination_is_not_written(tmp_path):
    project = Project(tmp_path)
    project.toggle_cmake(
        "get_filename_component(bin ${PROVISOR_PYTHON} DIRECTORY)\n"
        "install(FILES number.txt DESTINATION ${bin})\n"
        'install(CODE "file(COPY_FILE \\${CMAKE_INSTALL_PREFIX}/lib/libcore.so \\${CMAKE_INSTALL_PREFIX}/copy.bin)")'
    )
    told = provisor("build", project.folder, "--wheel").stderr
    assert not os.path.lexists(re.search(r"(/\S+/number.txt) is outside the prefix", told)[1])
    assert "demo/copy.bin" in members(only(project.folder, "dist/*.whl"))


def test_a_users_copy_of_a_built_library_is_kept(tmp_path):
    project = Project(tmp_path)
    project.build()
    write(project.folder, {"keep/libcore.so": only(project.folder, "build/*/*/tree/out/libcore.so").read_bytes()})
    shutil.rmtree(project.folder / "build")
    project.build()
    project.build("--config", "Debug")
    assert (project.folder / "keep/libcore.so").exists()


@pytest.mark.parametrize(
    ("cmake", "member"),
    [
        (
            "if(NOT EXISTS ${CMAKE_BINARY_DIR}/data)\nfile(COPY data DESTINATION .)\nendif()\n"
            "install(DIRECTORY ${CMAKE_BINARY_DIR}/data DESTINATION .)",
            "demo/data/one.txt",
        ),
        (
            "include(FetchContent)\nexecute_process(COMMAND tar cf ${CMAKE_BINARY_DIR}/d.tar -C ${CMAKE_SOURCE_DIR} data)\n"
            "FetchContent_Declare(d URL ${CMAKE_BINARY_DIR}/d.tar SOURCE_DIR ${CMAKE_BINARY_DIR}/fetched)\n"
            "FetchContent_MakeAvailable(d)",
            "demo/one.txt",
        ),
        (
            "add_custom_command(TARGET core POST_BUILD COMMAND cp ${CMAKE_SOURCE_DIR}/data/one.txt out BYPRODUCTS out/one.txt)\n"
            "set_target_properties(core PROPERTIES VERSION 1.2 SOVERSION 1)",
            "demo/out/one.txt",
        ),
        (
            "install(FILES data/one.txt DESTINATION ${CMAKE_BINARY_DIR}/staging)\n"
            "install(DIRECTORY ${CMAKE_BINARY_DIR}/staging DESTINATION .)",
            "demo/staging/one.txt",
        ),
        (
            'install(CODE "file(INSTALL ${CMAKE_SOURCE_DIR}/data DESTINATION \\$ENV{DESTDIR}\\${CMAKE_INSTALL_PREFIX})")',
            "demo/data/one.txt",
        ),
        ('install(CODE "file(WRITE \\$ENV{DESTDIR}${CMAKE_SOURCE_DIR}/demo/one.txt 1)")', "demo/one.txt"),
    ],
    ids=["guarded copy", "fetched", "byproduct", "staged in the tree", "DESTDIR twice", "script"],
)
def test_a_file_that_is_made_indirectly_stays_in_the_wheel(cmake, member, tmp_path):
    project = Project(tmp_path)
    write(project.folder, {"data/one.txt": "1", "data/CMakeLists.txt": "install(FILES one.txt DESTINATION .)"})
    project.toggle_cmake(cmake)
    assert member in members(project.build("--target", "core"))
    write(project.folder, {"NOTES.txt": ""})
    assert member in members(project.build())
