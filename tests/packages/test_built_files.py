"""Packages take targets and folders of the build tree with no install() rule, and lay their files out by `move`."""

import shutil
import sysconfig
import tarfile

from kit import linux_only, members, only, provisor, run, write

pytestmark = linux_only
HEAD = "format: 1\nproject: {name: demo, version: 1.0.0}\n"
CMAKE = """
    cmake_minimum_required(VERSION 3.24)
    project(demo C)
    add_library(base SHARED base.c)
    set_target_properties(base PROPERTIES VERSION 1.2.3 SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY deep)
    add_library(core SHARED core.c)
    target_link_libraries(core base)
    add_executable(tool EXCLUDE_FROM_ALL tool.c)
    target_link_libraries(tool core)
    add_custom_target(docs)
"""
COPIES = """
    file(GLOB modules py/*.py)
    configure_file(configured.in ${CMAKE_BINARY_DIR}/pkg/configured.txt)
    add_custom_command(TARGET core POST_BUILD
      COMMAND ${CMAKE_COMMAND} -E copy ${modules} $<TARGET_FILE:core> ${CMAKE_BINARY_DIR}/pkg
      COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_SOURCE_DIR}/../outside.txt ${CMAKE_BINARY_DIR}/pkg
      COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_SOURCE_DIR}/data ${CMAKE_BINARY_DIR}/pkg/data)
    add_custom_command(OUTPUT stamp COMMAND sh ${CMAKE_SOURCE_DIR}/script.sh COMMAND touch stamp)
    add_custom_target(scripted ALL DEPENDS stamp)
"""
FILES = {
    "base.c": "int base(void) { return 40; }\n",
    "core.c": "int base(void);\nint answer(void) { return base() + 2; }\n",
    "tool.c": "int answer(void);\nint main(void) { return answer(); }\n",
    "include/demo/c/demo.h": "int answer(void);\n",
    "py/__init__.py": "",
    "py/old.py": "",
    "data/one.txt": "1",
    "data/two.txt": "2",
    "configured.in": "1",
    "script.sh": "mkdir -p pkg; echo 1 > pkg/scripted.txt\n",
}


def make_project(folder, manifest, cmake=""):
    write(folder, {"outside.txt": "1"})
    return write(folder / "project", {"provisor.yaml": HEAD + manifest, "CMakeLists.txt": CMAKE + cmake, **FILES})


def test_targets_go_into_every_kind_of_package(tmp_path):
    manifest = """
providers: {npu: {libraries: [plugin]}}
wheel:
  abi: none
  packages: []
  targets: {core: demo, base: demo/libs, plugin: demo}
  generate: {demo/__init__.py: "FLAVOR = '{flavor}'"}
nuget:
  targets: {core: ., base: .}
  files: {build/native/include: include}
  move: {"build/native/include/**": build/native/include/}
sdk:
  name: "{name}-{rid}-{version}"
  format: tgz
  targets: {core: lib, base: lib, tool: bin}
  files: {include: include}
  move: {include/demo/c: include, bin/tool: bin/demo}
"""
    project = make_project(tmp_path, manifest)
    provisor("build", "--wheel", "--nuget", "--sdk", cwd=project)
    wheel = members(only(project / "dist", "*.whl"))
    assert {name for name in wheel if ".so" in name} == {"demo/libcore.so", "demo/libs/libbase.so"}
    assert wheel["demo/__init__.py"] == b"FLAVOR = 'cpu'"
    library = write(tmp_path, {"libcore.so": wheel["demo/libcore.so"]}) / "libcore.so"
    assert "[$ORIGIN/libs]" in run("readelf", "-d", library).stdout
    assert ".symtab" not in run("readelf", "-S", library).stdout

    rid = only(project / "dist", "*.tgz").name.removeprefix("demo-").removesuffix("-1.0.0.tgz")
    assert rid in ("linux-x64", "linux-arm64")
    nuget = members(only(project / "dist", "*.nupkg"))
    assert {f"runtimes/{rid}/native/libcore.so", "build/native/include/demo.h"} <= nuget.keys()

    with tarfile.open(only(project / "dist", "*.tgz")) as archive:
        archive.extractall(tmp_path, filter="data")
    top = tmp_path / f"demo-{rid}-1.0.0"
    assert (top / "include/demo.h").is_file()
    assert [(top / "lib" / name).is_symlink() for name in ("libbase.so", "libbase.so.1")] == [True, True]
    shutil.rmtree(project / "build")
    run(top / "bin/demo", code=42)

    with (project / "provisor.yaml").open("a") as file:
        file.write("  require: [share/absent]\n")
    assert (
        "lacks share/absent" in provisor("validate", "dist", "--manifest", "provisor.yaml", cwd=project, code=1).stdout
    )


def test_a_folder_of_the_build_tree_is_never_stale(tmp_path):
    manifest = """
wheel:
  packages: []
  build-files: {demo: pkg}
  move: {demo/libcore.so: "demo/_core{ext_suffix}"}
"""
    project = make_project(tmp_path, manifest, COPIES)
    write(project, {"core.c": FILES["core.c"] + "void PyInit__core(void) {}\n", "data/.env": "TOKEN=1\n"})

    def build():
        done = provisor("build", "--wheel", cwd=project)
        return members(only(project / "dist", "*.whl")), done.stderr

    def stamp(pattern):
        return {path: path.stat().st_mtime_ns for path in project.glob(f"build/*/Release/tree/**/{pattern}")}

    first, messages = build()
    assert f"demo/_core{sysconfig.get_config_var('EXT_SUFFIX')}" in first
    assert "demo/data/.env" not in first
    assert "so it is left out" in messages
    objects, libraries = stamp("*.c.o"), stamp("libcore.so")
    assert objects
    assert build()[0] == first
    assert stamp("libcore.so") == libraries

    write(tmp_path, {"outside.txt": "2"})
    assert build()[0]["demo/outside.txt"] == b"2"
    write(project, {"py/__init__.py": "a = 1\n", "script.sh": FILES["script.sh"].replace("1", "2")})
    (project / "py/old.py").unlink()
    (project / "data/two.txt").unlink()
    last = build()[0]
    assert first.keys() - last.keys() == {"demo/old.py", "demo/data/two.txt"}
    assert (last["demo/__init__.py"], last["demo/scripted.txt"]) == (b"a = 1\n", b"2\n")
    assert stamp("*.c.o") == objects
    shutil.rmtree(project / "build")
    assert build()[0] == last


def test_what_configuring_wrote_goes_with_its_flag(tmp_path):
    manifest = """
flags: {more: {defines: {MORE: true}}}
steps: {link: {command: "ln -s {project}/py {build}/pkg/step", outputs: [pkg/step]}}
sdk: {build-files: {share: pkg}}
"""
    cmake = """
    set(pkg ${CMAKE_BINARY_DIR}/pkg)
    if(NOT EXISTS ${pkg}/once)
      execute_process(COMMAND cp -r ${CMAKE_SOURCE_DIR}/data ${pkg}/once)
    endif()
    if(MORE)
      execute_process(COMMAND touch ${pkg}/touched)
      file(CREATE_LINK ${CMAKE_SOURCE_DIR}/data ${pkg}/linked SYMBOLIC)
    endif()
    """
    project = make_project(tmp_path, manifest, cmake)

    def build(*flags):
        provisor("build", "--sdk", *flags, cwd=project)
        with tarfile.open(only(project / "dist", "*.tar.gz")) as archive:
            return {member.name.partition("/share/")[2] for member in archive if not member.isdir()}

    usual = {"once/one.txt", "once/two.txt", "step/__init__.py", "step/old.py"}
    assert build("--more") == {*usual, "touched", "linked/one.txt", "linked/two.txt"}
    assert build() == usual
    assert (project / "data/one.txt").is_file()


def test_a_multi_config_tree_is_searched_below_the_configuration(tmp_path):
    project = make_project(tmp_path, "sdk: {build-files: {lib: deep, share: sub}}", "add_subdirectory(sub)")
    write(project, {"sub/CMakeLists.txt": 'file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/sample/Makefile "")'})
    provisor("build", "--sdk", "--cmake_generator", "Ninja Multi-Config", cwd=project)
    with tarfile.open(only(project / "dist", "*.tar.gz")) as archive:
        names = {member.name.partition("/")[2] for member in archive if not member.isdir()}
    assert names == {"lib/libbase.so", "lib/libbase.so.1", "lib/libbase.so.1.2.3", "share/sample/Makefile"}


def test_mistakes_are_reported_before_compiling(tmp_path):
    project = make_project(tmp_path, "")
    for section, code, message in (
        ("wheel: {}", 1, "would install nothing for the wheel"),
        ("wheel: {targets: {cor: demo}}", 2, 'no target "cor". Did you mean "core"?'),
        ("wheel: {targets: {docs: demo}}", 2, "not a library or an executable"),
    ):
        write(project, {"provisor.yaml": HEAD + section})
        assert message in provisor("build", "--wheel", cwd=project, code=code).stderr
    assert not list(project.glob("build/*/Release/tree/CMakeFiles/core.dir/*.o"))
    write(project, {"provisor.yaml": HEAD + "wheel: {build-files: {demo: dep}}"})
    output = provisor("build", "--wheel", cwd=project, code=1).stderr
    assert "no build command names it" in output
    assert 'Did you mean "deep"?' in output
