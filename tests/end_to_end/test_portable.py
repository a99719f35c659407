"""--portable, compiling once, the shared compiler cache, and the same bytes from any folder."""

import re
import socket
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from kit import (
    clean_python,
    evaluate,
    git,
    linux_only,
    members,
    only,
    provisor,
    provisor_json,
    run,
    small_project,
    snapshot,
    write,
)
from kit.downloads import CACHE, from_conda_forge
from kit.tinyrt import ANSWER, CHECK, ONE_ARCHITECTURE, checkout

pytestmark = linux_only


def logging_launcher(folder):
    """A program that notes the source of each compiler call, and makes the call."""
    script = f'#!/bin/sh\nfor word; do case "$word" in *.c|*.cpp|*.cu) echo "$word";; esac; done >> "{folder}/calls"\nexec "$@"\n'
    (write(folder, {"launcher": script, "calls": ""}) / "launcher").chmod(0o755)
    return folder / "launcher"


def calls(folder):
    names = Counter(Path(line).name for line in (folder / "calls").read_text().splitlines())
    (folder / "calls").write_text("")
    return names


@pytest.fixture
def redis(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    programs = from_conda_forge("redis-server") / "bin"
    command = [
        programs / "redis-server",
        "--bind",
        "127.0.0.1",
        "--port",
        str(port),
        "--save",
        "",
        "--requirepass",
        "hunter2",
    ]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as server:
        while run(programs / "redis-cli", "-p", port, "ping", code=None).returncode and server.poll() is None:
            time.sleep(0.05)
        yield f"redis://default:hunter2@127.0.0.1:{port}"
        server.terminate()


@pytest.mark.parametrize(("glibc", "tag"), [("2.28", "manylinux_2_28"), ("2.17", "manylinux_2_17")])
def test_new_cpp_and_openmp_run_on_an_old_glibc(glibc, tag, tmp_path):
    source = """
        #include <filesystem>
        #include <format>
        #include <thread>
        extern "C" int answer() {
          int sum = 0;
        #pragma omp parallel for reduction(+ : sum)
          for (int i = 0; i < 40; ++i) sum += 1;
          std::thread([&] { sum += std::stoi(std::format("{}", int(std::filesystem::exists("/")))); }).join();
          try { throw std::runtime_error(__FILE__); } catch (const std::exception&) { return sum + 1; }
        }
    """
    cmake = """
        enable_language(CXX)
        find_package(OpenMP REQUIRED)
        find_package(Threads REQUIRED)
        target_sources(demo PRIVATE answer.cpp)
        target_compile_features(demo PRIVATE cxx_std_20)
        target_link_libraries(demo PRIVATE OpenMP::OpenMP_CXX Threads::Threads)
        find_library(OF_THIS_MACHINE NAMES z curl ssl)
        if(OF_THIS_MACHINE MATCHES "^(/usr)?/lib")
          message(FATAL_ERROR "found ${OF_THIS_MACHINE}")
        endif()
    """
    project = small_project(
        tmp_path / "p", f"toolchain: {{glibc: {glibc}}}", cmake, {"demo.c": "", "answer.cpp": source}
    )
    report = provisor_json("build", project, "--portable", "--wheel", "--nuget", "--sdk")
    assert [item["rule"] for item in report["findings"] if item["rule"] in ("rpath-absolute", "symbol-leak")] == []
    wheel = only(project, f"dist/*{tag}_x86_64.whl")
    run(sys.executable, "-m", "auditwheel", "repair", "--plat", f"{tag}_x86_64", "-w", tmp_path / "confirmed", wheel)
    assert evaluate(clean_python(tmp_path / "env", wheel), "import demo; print(demo.answer())") == "42"
    for package in (wheel, only(project, "dist/*.nupkg")):
        libraries = {name: content for name, content in members(package).items() if content.startswith(b"\x7fELF")}
        assert sorted(re.sub(r".*/|[-.].*", "", name) for name in libraries) == ["libdemo", "libgomp"]
        for content in libraries.values():
            assert (bytes(tmp_path) in content, bytes(CACHE) in content, b"GLIBCXX_3.4" in content) == (False,) * 3
            assert max(map(int, re.findall(rb"GLIBC_2\.(\d+)", content))) <= int(glibc[2:])


def test_a_promise_that_the_binaries_break_is_an_error(tmp_path):
    cmake = (
        "enable_language(CXX)\ntarget_sources(demo PRIVATE new.cpp)\nset_property(TARGET demo PROPERTY LINK_OPTIONS)"
    )
    source = "#include <filesystem>\n#include <sstream>\nstd::string text() { std::ostringstream s; s << std::filesystem::current_path(); return s.str(); }"
    project = small_project(tmp_path, "toolchain: {portable: true}", cmake, {"new.cpp": source})
    assert "toolchain.glibc promises 2.28" in provisor("build", project, "--wheel", code=1).stderr


def test_a_path_that_the_project_itself_embeds_is_pointed_out(tmp_path):
    cmake = 'target_compile_definitions(demo PRIVATE DATA="${PROJECT_SOURCE_DIR}/data")'
    project = small_project(tmp_path, cmake=cmake, files={"demo.c": "const char *data = DATA;"})
    assert (
        f"contains this machine's path '{tmp_path}/data'" in provisor("build", project, "--portable", "--wheel").stderr
    )
    write(project, {"demo.c": 'const char *data = "relative" DATA;'})
    assert "this machine's path" not in provisor("build", project, "--portable", "--wheel").stderr


def test_a_machine_with_no_compiler_gets_one(tmp_path):
    project = small_project(tmp_path / "p")
    provisor("build", project, "--wheel", env={"PATH": tmp_path / "nothing"})
    assert (
        evaluate(clean_python(tmp_path / "env", only(project, "dist/*")), "import demo; print(demo.answer())") == "42"
    )


def test_each_core_and_provider_source_is_compiled_once_for_all_pythons(cuda, tmp_path):
    project, launcher = checkout(tmp_path / "p"), logging_launcher(tmp_path)
    flags = [f"-DCMAKE_{language}_COMPILER_LAUNCHER={launcher}" for language in ("CXX", "CUDA")]
    pythons = {
        name: from_conda_forge(spec) for name, spec in (("3.12", "python=3.12"), ("3.14t", "python-freethreading=3.14"))
    }
    flags += [
        "--use_tensorrt",
        ONE_ARCHITECTURE,
        *(f"--python={name}" for name in pythons),
        f"--python={sys.executable}",
    ]
    provisor("build", project, "--wheel", *flags, env=cuda)
    compiled = calls(tmp_path)
    assert compiled.pop("extension.cpp") == len({*pythons, f"3.{sys.version_info.minor}"})
    assert set(compiled.values()) == {1}
    assert {"api.cpp", "dense.cu", "version_only.cpp"} < compiled.keys()
    for name, prefix in pythons.items():
        wheel = only(project, f"dist/*-cp{name.replace('.', '')}-manylinux*")
        python = clean_python(tmp_path / name, wheel, python=prefix / "bin/python3")
        assert evaluate(python, f"{CHECK}; import sys; print(getattr(sys, '_is_gil_enabled', list)() or '')") == ANSWER


def test_a_project_that_gives_every_target_pythons_paths_compiles_once_too(tmp_path):
    cmake = """
        find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
        find_path(BINDER pybind11/pybind11.h PATH_SUFFIXES pybind11/include REQUIRED)
        include_directories(${Python_INCLUDE_DIRS} ${BINDER})
        add_custom_command(OUTPUT made.c COMMAND ${Python_EXECUTABLE} -c "open('made.c', 'w').write('')" VERBATIM)
        target_sources(demo PRIVATE made.c)
        add_library(ext MODULE ext.c)
        set_target_properties(ext PROPERTIES PREFIX "")
        install(TARGETS ext DESTINATION .)
    """
    source = """
        #include <Python.h>
        static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "ext", PY_VERSION};
        PyMODINIT_FUNC PyInit_ext(void) { return PyModule_Create(&definition); }
    """
    manifest = "wheel: {install-dir: demo, pythons: [3.12, 3.13]}\ncmake: {requires: [pybind11==2.13.6]}"
    project = small_project(tmp_path / "p", manifest, cmake, {"ext.c": source})
    provisor("build", project, "--all", "--wheel", f"-DCMAKE_C_COMPILER_LAUNCHER={logging_launcher(tmp_path)}")
    assert calls(tmp_path) == {"demo.c": 1, "made.c": 1, "ext.c": 2}
    for minor in (12, 13):
        assert f"\x003.{minor}.".encode() in members(only(project, f"dist/*cp3{minor}*"))["demo/ext.so"]


def test_two_folders_give_the_same_bytes(cuda, dotnet, tmp_path):
    first = checkout(tmp_path / "a")
    git(tmp_path, "clone", first, second := tmp_path / "deeper/and longer é")
    flags = ["--use_tensorrt", ONE_ARCHITECTURE, "--wheel", "--nuget", "--sdk"]
    provisor("build", first, *flags, env=cuda | dotnet | {"TZ": "UTC"}, umask=0o022)
    provisor(
        "build",
        second,
        *flags,
        "--build-dir",
        tmp_path / "elsewhere",
        env=cuda | dotnet | {"TZ": "Asia/Tokyo"},
        umask=0o077,
    )
    ours, theirs = snapshot(first / "dist"), snapshot(second / "dist")
    assert (len(ours), [name for name in ours if ours[name] != theirs[name]]) == (4, [])


def test_another_machine_with_the_same_redis_compiles_nothing(redis, tmp_path):
    first = checkout(tmp_path / "a")
    git(tmp_path, "clone", first, second := tmp_path / "deeper/b é")
    flags = ["--use_tensorrt", "--cuda", "12.9", ONE_ARCHITECTURE, "--portable", "--use_cache", "--wheel", "--nuget"]
    # ccache runs CCACHE_PREFIX in front of the compiler only when it really compiles.
    env = {"PROVISOR_REMOTE_CACHE": redis, "CCACHE_PREFIX": logging_launcher(tmp_path), "DOTNET_ROOT": ""}
    (first / "provisor.yaml").write_text(text := re.sub(r"  managed:.*\n", "", (first / "provisor.yaml").read_text()))
    (second / "provisor.yaml").write_text(text)
    told = provisor("build", first, *flags, "-v", env=env | {"CCACHE_DIR": tmp_path / "objects"}).stderr
    assert {"api.cpp", "dense.cu", "extension.cpp"} < calls(tmp_path).keys()
    assert "hunter2" not in told
    # It has nothing of the first: its toolchains are fetched afresh, into another place.
    told = provisor("build", second, *flags, env=env | {"PROVISOR_CACHE_DIR": tmp_path / "its/own cache"}).stderr
    assert (calls(tmp_path), "8 from the cache, 0 compiled" in told) == ({}, True)
    assert snapshot(first / "dist") == snapshot(second / "dist")


def test_sccache_shares_objects_through_redis(redis, tmp_path):
    project = small_project(tmp_path / "p", "toolchain: {compiler-cache: sccache}")
    logs = []
    for name in ("first", "second"):
        env = {"SCCACHE_DIR": tmp_path / name, "PROVISOR_REMOTE_CACHE": redis}
        provisor("build", project, "--use_cache", "--clean", "--build", env=env)
        logs.append(
            re.findall(r"^Cache (?:hits|misses) +(\d+)", only(project, "build/*/*/build.log").read_text(), re.M)
        )
    assert logs == [["0", "1"], ["1", "0"]]


def test_a_remote_cache_that_is_down_is_a_warning(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = {
            "PROVISOR_REMOTE_CACHE": f"redis://127.0.0.1:{closed.getsockname()[1]}",
            "CCACHE_DIR": tmp_path / "objects",
        }
        assert (
            "the remote cache did not answer"
            in provisor("build", small_project(tmp_path / "p"), "--use_cache", env=env).stderr
        )
    assert list((tmp_path / "objects").iterdir())
