"""Binaries against a wheel's tags: each fault beside its healthy twin, from real compilers."""

import pytest

from kit import linux_only
from kit.compilers import compile_c, import_library, universal
from kit.packages import LINUX, MODULE, errors, found, said, warnings, wheel

pytestmark = linux_only
THREADS = "#include <pthread.h>\nint start(pthread_t *t) { return pthread_create(t, 0, 0, 0); }\n"


def test_pure(cc, tmp_path):
    files = {"demo/ext.so": cc("ext.so", source=MODULE)}
    assert found(wheel(tmp_path, files)) == errors("tag-pure")
    assert found(wheel(tmp_path, files, tag=f"cp312-cp312-{LINUX}")) == set()
    assert found(wheel(tmp_path, {"demo/libfor_ctypes.so": cc("libfor_ctypes.so")})) == set()


@pytest.mark.parametrize(("name", "source"), [("ext.so", MODULE), ("libfor_ctypes.so", "int f;")])
def test_arch(name, source, cc, tmp_path):
    files = {f"demo/{name}": cc(name, "-nostdlib", source=source, target="x86_64-linux-gnu")}
    assert found(wheel(tmp_path, files, tag="cp312-cp312-manylinux_2_28_aarch64")) == errors("tag-arch")
    assert found(wheel(tmp_path, files, tag="cp312-cp312-win_amd64")) == errors("tag-arch")
    assert found(wheel(tmp_path, files, tag="cp312-cp312-manylinux_2_28_x86_64")) == set()


def test_foreign_binaries_beside_a_module_that_fits(cc, tmp_path):
    files = {"demo/ext.so": cc("ext.so", source=MODULE)}
    helper = compile_c(tmp_path / "helper", "void _start(void) {}", "aarch64-linux-gnu", "-nostdlib", "-static")
    for luggage in (cc("liba.dylib", target="aarch64-macos.12.0"), helper):
        assert found(
            wheel(tmp_path, files | {f"demo/{luggage.name}": luggage}, tag=f"cp312-cp312-{LINUX}")
        ) == warnings("foreign-binary")


def test_glibc(cc, tmp_path):
    files = {"demo/ext.so": cc("ext.so", source=THREADS + MODULE)}
    old = wheel(tmp_path, files, tag="cp312-cp312-manylinux_2_34_x86_64.manylinux2014_x86_64")
    assert found(old) == errors("tag-glibc")
    assert "needs GLIBC_2.34, which manylinux2014_x86_64 does not have" in said("tag-glibc", old)
    assert found(wheel(tmp_path, files, tag="cp312-cp312-manylinux_2_34_x86_64")) == set()
    assert found(wheel(tmp_path, files, tag="cp312-cp312-musllinux_1_2_x86_64")) == errors("tag-glibc")


def test_musl(cc, tmp_path):
    files = {"demo/ext.so": cc("ext.so", source=THREADS + MODULE, target="x86_64-linux-musl")}
    assert found(wheel(tmp_path, files, tag="cp312-cp312-musllinux_1_2_x86_64")) == set()
    assert found(wheel(tmp_path, files, tag=f"cp312-cp312-{LINUX}")) == errors("tag-glibc")


def test_only_versions_from_outside_the_package_count(cc, tmp_path):
    (tmp_path / "map").write_text("GLIBCXX_3.4.30 { global: f; };")
    runtime = cc("libstdc++.so.6", f"-Wl,--version-script={tmp_path / 'map'}", "-nostdlib")
    module = cc(
        "ext.so",
        "-nostdlib",
        "-Wl,-rpath,$ORIGIN",
        source="int f(void); int g(void) { return f(); }" + MODULE,
        needs=[runtime],
    )
    tag = "cp312-cp312-manylinux_2_28_x86_64"
    assert "GLIBCXX_3.4.30" in said("tag-glibc", wheel(tmp_path, {"demo/ext.so": module}, tag=tag))
    assert found(wheel(tmp_path, {"demo/ext.so": module, "demo/libstdc++.so.6": runtime}, tag=tag)) == set()


@pytest.mark.parametrize(
    ("targets", "tag", "expected"),
    [
        (["aarch64-macos.12.0"], "11_0_arm64", errors("tag-macos")),
        (["aarch64-macos.12.0"], "12_0_arm64", set()),
        (["aarch64-macos.12.3"], "12_0_arm64", warnings("tag-macos")),
        (["aarch64-macos.11.0"], "11_0_universal2", errors("tag-macos")),
        (["aarch64-macos.11.0"], "11_0_x86_64", errors("tag-arch")),
        (["x86_64-macos.10.13", "aarch64-macos.11.0"], "10_13_universal2", set()),
        (["x86_64-macos.10.15", "aarch64-macos.11.0"], "10_13_universal2", errors("tag-macos")),
    ],
)
def test_macos(targets, tag, expected, cc, tmp_path):
    slices = [cc("ext.so", source=MODULE, target=target) for target in targets]
    module = universal(tmp_path / "ext.so", *slices) if slices[1:] else slices[0]
    assert found(wheel(tmp_path, {"demo/ext.so": module}, tag=f"cp312-cp312-macosx_{tag}")) == expected


@pytest.mark.parametrize(
    ("suffixes", "tag", "expected"),
    [
        (["cpython-311"], "cp312-cp312", errors("tag-abi")),
        (["cpython-312"], "cp312-cp312", set()),
        (["cpython-311", "cpython-312"], "cp312-cp312", set()),
        (["cpython-313"], "cp313-cp313t", errors("tag-abi")),
        (["abi3"], "cp313-cp313t", errors("tag-abi")),
        (["cpython-311"], "cp311-abi3", errors("tag-abi")),
        (["cpython-311"], "py3-none", errors("tag-abi")),
        (["cpython-311"], "cp311-none", set()),
    ],
)
def test_abi_in_the_name(suffixes, tag, expected, cc, tmp_path):
    module = cc("ext.so", source=MODULE)
    files = {f"demo/ext.{suffix}{'' if suffix == 'abi3' else '-x86_64-linux-gnu'}.so": module for suffix in suffixes}
    assert found(wheel(tmp_path, files, tag=f"{tag}-{LINUX}")) == expected


@pytest.mark.parametrize(
    ("symbol", "tag", "expected"),
    [
        ("PyLong_FromLong", "cp38", set()),
        ("PyCode_NewEmpty", "cp38", errors("tag-abi")),
        ("PyType_GetName", "cp38", errors("tag-abi")),
        ("PyType_GetName", "cp311", set()),
    ],
)
def test_stable_abi(symbol, tag, expected, cc, tmp_path):
    module = cc("ext.so", source=f"void *{symbol}(void); void *PyInit_ext(void) {{ return {symbol}(); }}")
    assert found(wheel(tmp_path, {"demo/ext.abi3.so": module}, tag=f"{tag}-abi3-{LINUX}")) == expected


@pytest.mark.parametrize(("dll", "expected"), [("python3.dll", set()), ("python311.dll", errors("tag-abi"))])
def test_stable_abi_on_windows(dll, expected, cc, tmp_path):
    source = "void *PyLong_FromLong(long); __declspec(dllexport) void *PyInit_ext(void) { return PyLong_FromLong(1); }"
    module = cc("ext.dll", import_library(tmp_path, dll, "PyLong_FromLong"), source=source, target="x86_64-windows-gnu")
    assert found(wheel(tmp_path, {"demo/ext.pyd": module}, tag="cp311-abi3-win_amd64")) == expected


def test_cpu_level_and_forbidden_symbols(cc, tmp_path):
    tag = f"py3-none-{LINUX}"
    assert found(wheel(tmp_path, {"demo/liba.so": cc("liba.so", "-Wl,-z,x86-64-v3")}, tag=tag)) == warnings(
        "tag-cpu-level"
    )
    assert found(wheel(tmp_path, {"demo/liba.so": cc("liba.so")}, tag=tag)) == set()
    zlib = cc("libz.so.1", source="void _tr_align(void) {} void deflate(void) {}")
    for function, expected in (("_tr_align", warnings("tag-symbol") | errors("symbol-undefined")), ("deflate", set())):
        library = cc("liba.so", source=f"void {function}(void); void g(void) {{ {function}(); }}", needs=[zlib])
        assert found(wheel(tmp_path, {"demo/liba.so": library}, tag="py3-none-manylinux_2_28_x86_64")) == expected


def test_retagged_and_local_wheels(tmp_path):
    local = wheel(tmp_path, tag="py3-none-linux_x86_64")
    assert "PyPI refuses" in said("tag-local", local)
    renamed = local.rename(tmp_path / f"demo-1.0-py3-none-{LINUX}.whl")
    assert (found(renamed), said("tag-local", renamed)) == (warnings("tag-mismatch"), "")


@pytest.mark.parametrize(
    ("suffix", "tag", "is_imported"),
    [
        ("cpython-312-x86_64-linux-gnu.so", f"cp312-cp312-{LINUX}", True),
        ("cpython-312-aarch64-linux-gnu.so", f"cp312-cp312-{LINUX}", False),
        ("cpython-312-darwin.so", f"cp312-cp312-{LINUX}", False),
        ("pyd", f"cp312-cp312-{LINUX}", False),
        ("cpython-312-x86_64-linux-musl.so", "cp312-cp312-musllinux_1_2_x86_64", True),
        ("cpython-312-x86_64-linux-gnu.so", "cp312-cp312-musllinux_1_2_x86_64", False),
        ("cpython-310-x86_64-linux-gnu.so", "cp310-cp310-musllinux_1_2_x86_64", True),
        ("abi3-x86_64-linux-gnu.so", f"cp315-abi3-{LINUX}", True),
        ("abi3-x86_64-linux-gnu.so", f"cp312-abi3-{LINUX}", False),
    ],
)
def test_platform_in_the_name(suffix, tag, is_imported, cc, tmp_path):
    files = {f"demo/ext.{suffix}": cc("ext.so", "-nostdlib", source=MODULE)}
    assert found(wheel(tmp_path, files, tag=tag)) == (set() if is_imported else errors("tag-abi"))


@pytest.mark.parametrize(("dll", "is_pythons"), [("python3.dll", True), ("bindings.abi3.dll", False)])
def test_only_symbols_from_python_must_be_stable(dll, is_pythons, cc, tmp_path):
    source = "void *PyCode_NewEmpty(void); __declspec(dllexport) void *PyInit_ext(void) { return PyCode_NewEmpty(); }"
    module = cc("ext.dll", import_library(tmp_path, dll, "PyCode_NewEmpty"), source=source, target="x86_64-windows-gnu")
    assert bool(said("tag-abi", wheel(tmp_path, {"demo/ext.pyd": module}, tag="cp311-abi3-win_amd64"))) == is_pythons
