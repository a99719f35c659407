import sys

import pytest

from kit import linux_only, only, provisor, run, small_project, write
from kit.compilers import KERNEL
from provisor.cmake.native_flags import CommandWatcher, find_native_flag

pytestmark = linux_only

LOOP = "void scale(float *a, int n) { while (n--) a[n] = a[n] * 3 + 1; }"
PARTS = {"part.c": "int part(void) { return 1; }"}


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("-O3 -march=native", "-march=native"),
        ("-march=x86-64 -march=native", "-march=native"),
        ("-march=native -march=x86-64", None),
        ("-mtune=native -DNAME=native -arch=native", None),
        ("-mcpu=native+nosve", "-mcpu=native+nosve"),
        ("-march=armv8-a -mcpu=native", None),
        ("-Xcompiler=-fPIC,-march=native", "-march=native"),
        ("-Xcompiler=-march=native", "-march=native"),
        ('-Xcompiler "-O2 -march=native"', "-march=native"),
        ("-xHost -x c++", "-xHost"),
        ("/QxHost", "/QxHost"),
        ("-xHost -xSSE2", None),
        ("-C target-cpu=native", "target-cpu=native"),
        ("@outer.rsp", "-march=native"),
        ("@outer.rsp -march=x86-64", None),
        ("--options-file inner.rsp", "-march=native"),
        ("@loop.rsp @absent.rsp", None),
    ],
)
def test_the_last_flag_counts(tmp_path, command, flag):
    write(tmp_path, {"outer.rsp": "-O2\n@inner.rsp", "inner.rsp": "-march=native\n", "loop.rsp": "@loop.rsp"})
    assert find_native_flag(command, tmp_path) == flag


def test_packing_fails_after_an_early_warning_and_a_waiver_or_a_local_build_passes(tmp_path):
    small_project(tmp_path, cmake="target_compile_options(demo PRIVATE -march=native -O3)", files={"demo.c": LOOP})
    assert "native" not in provisor("build", tmp_path).stderr
    for _ in range(2):  # The second time, the packages and their report are reused.
        done = provisor("build", tmp_path, "--wheel", code=1)
        assert "warning: demo.c" in done.stderr
        assert 'demo/lib/libdemo.so may not run on another processor, since demo.c of target "demo"' in done.stdout
        assert done.stdout.count("libdemo.so") == 1
        assert not (tmp_path / "dist").exists()
    done = provisor("build", tmp_path, "--wheel", "--strict", "--waive", "cpu-baseline:libdemo.so=For one cluster.")
    assert "will fail" not in done.stderr
    code = "import provisor.backend as b; b.build_editable('editable', {'build-dir': 'build'})"
    run(sys.executable, "-c", code, cwd=tmp_path)
    assert only(tmp_path, "editable/*.whl")


@pytest.mark.parametrize(
    ("cmake", "subject"),
    [
        ("add_library(part STATIC part.c)\ntarget_link_libraries(demo part)", 'part.c of target "part"'),
        ("add_library(part OBJECT part.c)\ntarget_link_libraries(demo part)", 'part.c of target "part"'),
        ("add_library(part MODULE part.c)\ninstall(FILES $<TARGET_FILE:part> DESTINATION . RENAME x.so)", "x.so may"),
        ("add_library(part STATIC part.c)\nadd_dependencies(demo part)", None),
        ("add_library(part SHARED part.c)", None),
    ],
)
def test_only_code_that_is_packed_counts(tmp_path, cmake, subject):
    cmake += "\nset_source_files_properties(part.c PROPERTIES COMPILE_OPTIONS -march=native)"
    small_project(tmp_path, cmake=cmake, files=PARTS)
    done = provisor("build", tmp_path, "--wheel", code=int(bool(subject)))
    assert subject in done.stdout if subject else "native" not in done.stdout + done.stderr


def test_a_library_that_the_wheel_excludes_is_no_fault(tmp_path):
    cmake = "add_library(part SHARED part.c)\ntarget_compile_options(part PRIVATE -march=native)\ninstall(TARGETS part)"
    small_project(tmp_path, "wheel: {abi: none, install-dir: demo, exclude: [libpart.so]}", cmake, PARTS)
    assert "cpu-baseline" not in provisor("build", tmp_path, "--wheel").stdout


@pytest.mark.parametrize("env", [{"CFLAGS": "-march=native"}, {"CC": "cc -march=native"}])
def test_flags_from_the_environment(tmp_path, env):
    assert "cpu-baseline" in provisor("build", small_project(tmp_path), "--sdk", env=env, code=1).stdout
    small_project(tmp_path, cmake="target_compile_options(demo PRIVATE -march=x86-64)")
    provisor("build", tmp_path, "--sdk", env=env)


def test_a_declared_baseline_allows_its_own_sets_only(tmp_path):
    cmake = "target_compile_options(demo PRIVATE -march=x86-64-v3 -O3)"
    for declared, code in (("[x86-64-v3, armv8-a]", 0), ("x86-64-v2", 1)):
        small_project(tmp_path, f"cpu-baseline: {declared}", cmake, {"demo.c": LOOP})
        done = provisor("build", tmp_path, "--wheel", "--strict", code=code)
    assert "above x86-64-v2" in done.stdout
    small_project(tmp_path, "cpu-baseline: haswell")
    assert "x86-64-v3" in provisor("plan", tmp_path, code=2).stderr


def test_a_backends_commands_win_over_its_environment(tmp_path):
    watcher = CommandWatcher(tmp_path, {"CFLAGS": "-march=native"})
    assert watcher.find_flag() == ("-march=native", "the code that gets CFLAGS")
    watcher("gcc -march=native -c ext.c -o ext.o -march=x86-64")
    assert watcher.find_flag() is None


def test_a_flag_in_setup_py(tmp_path):
    setup = """
        from setuptools import Extension, setup
        setup(name="demo", version="1.0.0", ext_modules=[Extension("ext", ["ext.c"], extra_compile_args=["-march=native"])])
    """
    files = {"py/setup.py": setup, "py/ext.c": "void *PyInit_ext(void) { return 0; }"}
    small_project(tmp_path, "wheel: {backend: {source: py}}", files=files)
    for _ in range(2):  # The second time, the backend's wheel is reused.
        assert "since ext.c in `wheel.backend` is compiled" in provisor("build", tmp_path, "--wheel", code=1).stdout


def test_a_declared_baseline_covers_the_level_that_a_binary_states(tmp_path):
    small_project(tmp_path, "cpu-baseline: x86-64-v3", "target_link_options(demo PRIVATE -Wl,-z,x86-64-v3)")
    assert "tag-cpu-level" not in provisor("build", tmp_path, "--wheel").stdout
    assert ["manylinux" in path.name for path in tmp_path.glob("dist/*.whl")] == [True]


def test_a_flag_that_nvcc_adds_itself_and_passes_on(tmp_path, cuda):
    cmake = "enable_language(CUDA)\ntarget_sources(demo PRIVATE kernel.cu)"
    manifest = "flavors: {gpu: {providers: [cuda]}}\nproviders: {cuda: {architectures: [80]}}"
    small_project(tmp_path, manifest, cmake, {"kernel.cu": KERNEL})
    done = provisor("build", tmp_path, "--sdk", env={**cuda, "NVCC_APPEND_FLAGS": "-Xcompiler=-march=native"}, code=1)
    assert 'kernel.cu of target "demo" is compiled with -march=native' in done.stdout
