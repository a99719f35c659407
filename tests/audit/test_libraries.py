"""Library resolution and the rules about single binaries."""

import sys

import pytest

from kit import linux_only, members, run, write
from kit.compilers import import_library, link_dll
from kit.packages import LINUX, MODULE, errors, found, nupkg, said, warnings, wheel

pytestmark = linux_only
TAG = f"cp312-cp312-{LINUX}"
RPATH, RUNPATH = "-Wl,--disable-new-dtags,-rpath,", "-Wl,--enable-new-dtags,-rpath,"


@pytest.mark.parametrize(
    ("module_flag", "near_flag"),
    [
        ("-O1", "-O1"),
        (RPATH + "$ORIGIN/../demo.libs", "-O1"),
        (RUNPATH + "$ORIGIN/../demo.libs", "-O1"),
        (RUNPATH + "${ORIGIN}/../demo.libs/", RUNPATH + "$ORIGIN"),
        (RPATH + "$ORIGIN/../demo.libs", RUNPATH + "$ORIGIN/elsewhere"),
        (RPATH + "$ORIGIN/../demo.libs", RPATH + "$ORIGIN/elsewhere"),
        (RPATH + "$ORIGIN", RPATH + "$ORIGIN"),
    ],
)
def test_the_search_agrees_with_the_real_loader(module_flag, near_flag, cc, tmp_path):
    deep = cc("libdeep.so.1")
    near = cc("libnear.so.1", near_flag, needs=[deep])
    module = cc("ext.so", module_flag, source=MODULE, needs=[near])
    path = wheel(
        tmp_path, {"demo/ext.so": module, "demo.libs/libnear.so.1": near, "demo.libs/libdeep.so.1": deep}, tag=TAG
    )
    site = write(tmp_path / "site", members(path))
    loads = run(sys.executable, "-c", "import ctypes; ctypes.CDLL('demo/ext.so')", cwd=site, code=None).returncode == 0
    assert found(path) == set() if loads else errors("library-missing") <= found(path)


def test_when_a_missing_library_is_only_a_warning(cc, tmp_path):
    gomp = cc("libgomp.so.1")
    module, plugin = cc("ext.so", source=MODULE, needs=[gomp]), cc("libplugin.so", needs=[gomp])
    assert found(wheel(tmp_path, {"demo/ext.so": module}, tag=TAG)) == errors("library-missing")
    assert found(
        wheel(tmp_path, {"demo/ext.so": module}, tag=TAG, metadata='Requires-Dist: a; extra == "test"')
    ) == errors("library-missing")
    assert found(wheel(tmp_path, {"demo/ext.so": module}, tag=TAG, metadata="Requires-Dist: a")) == warnings(
        "library-missing"
    )
    assert found(wheel(tmp_path, {"demo/libplugin.so": plugin}, tag=TAG)) == warnings("library-missing")


def test_a_plugin_may_use_what_the_core_has_loaded(cc, tmp_path):
    core = cc("libcore.so.1")
    files = {"demo/lib/libcore.so.1": core, "demo/plugins/libplugin.so": cc("libplugin.so", needs=[core])}
    assert found(wheel(tmp_path, files, tag=TAG)) == warnings("library-missing")
    module = cc("ext.so", RUNPATH + "$ORIGIN/lib", source=MODULE, needs=[core])
    assert found(wheel(tmp_path, files | {"demo-1.0.data/platlib/demo/ext.so": module}, tag=TAG)) == set()


def test_a_bundled_library_of_the_wrong_version(cc, tmp_path):
    def library(version):
        (tmp_path / "map").write_text(f"{version} {{ global: f; }};")
        return cc("liba.so.1", f"-Wl,--version-script={tmp_path / 'map'}")

    module = cc(
        "ext.so",
        RUNPATH + "$ORIGIN",
        source="int f(void); int g(void) { return f(); }" + MODULE,
        needs=[library("A_2")],
    )
    assert found(wheel(tmp_path, {"demo/ext.so": module, "demo/liba.so.1": library("A_2")}, tag=TAG)) == set()
    assert found(wheel(tmp_path, {"demo/ext.so": module, "demo/liba.so.1": library("A_1")}, tag=TAG)) == errors(
        "library-missing"
    )


@pytest.mark.parametrize(
    ("install_name", "rpath", "expected"),
    [
        ("@rpath/liba.dylib", "@loader_path/.dylibs", set()),
        ("@loader_path/.dylibs/liba.dylib", "@loader_path", set()),
        ("/usr/lib/liba.dylib", "@loader_path", set()),
        ("@rpath/liba.dylib", "@loader_path", errors("library-missing")),
        ("/opt/homebrew/lib/liba.dylib", "@loader_path/.dylibs", errors("library-missing")),
        ("@loader_path/.dylibs/liba.dylib", "/Users/builder/lib", warnings("rpath-absolute")),
    ],
)
def test_macos_search(install_name, rpath, expected, cc, tmp_path):
    library = cc("liba.dylib", f"-Wl,-install_name,{install_name}", target="aarch64-macos.11.0")
    source = "int f(void); int g(void) { return f(); }" + MODULE
    module = cc("ext.so", f"-Wl,-rpath,{rpath}", source=source, needs=[library], target="aarch64-macos.11.0")
    files = {"demo/ext.so": module, "demo/.dylibs/liba.dylib": library}
    assert found(wheel(tmp_path, files, tag="cp312-cp312-macosx_11_0_arm64")) == expected


def test_windows_search(cc, tmp_path):
    def package(dll, *flags, files=None, function="f"):
        source = f"int {function}(void); __declspec(dllexport) int PyInit_ext(void) {{ return {function}(); }}"
        module = link_dll(tmp_path / "ext.dll", source, import_library(tmp_path, dll, function), *flags)
        return wheel(tmp_path, {"demo/ext.pyd": module, **(files or {})}, tag="cp312-cp312-win_amd64")

    for dll, function in (
        ("KERNEL32.dll", "GetTickCount"),
        ("VCRUNTIME140.dll", "__current_exception"),
        ("api-ms-win-crt-heap-l1-1-0.dll", "_heapmin"),
        ("python312.dll", "PyErr_Occurred"),
    ):
        assert found(package(dll, function=function)) == set()
    assert found(package("Helper.dll")) == errors("library-missing")
    assert found(package("VCRUNTIME140D.dll")) == errors("library-missing")
    assert found(package("Helper.dll", "/delayload:Helper.dll")) == warnings("library-missing")
    assert (
        found(package("Helper.dll", files={"any/where/helper.DLL": cc("helper.dll", target="x86_64-windows-gnu")}))
        == set()
    )


def test_what_a_provider_opens_is_resolved_too(cc, tmp_path):
    text = "format: 1\nproject: {name: demo, version: '1.0'}\nproviders: {cpu: {libraries: [plugin], opens: [libblas.so.3, blas.dll]}}"
    manifest = write(tmp_path, {"provisor.yaml": text}) / "provisor.yaml"
    files = {"demo/libplugin.so": cc("libplugin.so", RUNPATH + "$ORIGIN")}
    assert "libplugin.so opens libblas.so.3, which is not in" in said(
        "library-missing", wheel(tmp_path, files, tag=TAG), manifest=manifest
    )
    assert (
        found(wheel(tmp_path, files | {"demo/libblas.so.3": cc("libblas.so.3")}, tag=TAG), manifest=manifest) == set()
    )


def test_nuget_libraries_are_resolved_in_their_flattened_folder(cc, tmp_path):
    helper = cc("libhelper.so")
    for flag, expected in ((RUNPATH + "$ORIGIN", set()), ("-O1", errors("library-missing"))):
        files = {
            "runtimes/linux-x64/native/liba.so": cc("liba.so", flag, needs=[helper]),
            "runtimes/linux-x64/native/sub/libhelper.so": helper,
        }
        assert found(nupkg(tmp_path, files)) == expected


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([RUNPATH + "$ORIGIN/lib"], set()),
        ([RUNPATH + "$ORIGIN:/home/builder/lib"], warnings("rpath-absolute")),
        (["-Wl,-z,execstack"], errors("exec-stack")),
        (["-Wl,-z,noexecstack"], set()),
    ],
)
def test_link_flags(flags, expected, cc, tmp_path):
    assert found(wheel(tmp_path, {"demo/liba.so": cc("liba.so", *flags)}, tag=TAG)) == expected


@pytest.mark.parametrize(("flag", "expected"), [("-O1", warnings("symbol-leak")), ("-Wl,--exclude-libs,ALL", set())])
def test_static_libstdcxx(flag, expected, tmp_path):
    write(tmp_path, {"a.cpp": "#include <iostream>\nvoid f() { std::cout << 1; }"})
    run("c++", "-shared", "-fPIC", "-static-libstdc++", flag, "a.cpp", "-o", "liba.so", cwd=tmp_path)
    assert found(wheel(tmp_path, {"demo/liba.so": tmp_path / "liba.so"}, tag=TAG)) == expected


def test_debug_info(cc, tmp_path):
    assert said("debug-info", wheel(tmp_path, {"demo/liba.so": cc("liba.so", "-g")}, tag=TAG)).startswith(
        "note: demo/liba.so has "
    )
    assert said("debug-info", wheel(tmp_path, {"demo/liba.so": cc("liba.so", "-s")}, tag=TAG)) == ""


def test_a_library_that_is_cut_short(cc, tmp_path):
    short = cc("liba.so").read_bytes()[:900]
    assert found(wheel(tmp_path, {"demo/liba.so": short}, tag=TAG)) == errors("binary-corrupt")
    assert found(wheel(tmp_path, {"demo/tests/liba.so": short}, tag=TAG)) == warnings("binary-corrupt")


def test_nuget_runtime_folders(cc, tmp_path):
    arm = cc("liba.so", "-nostdlib", target="aarch64-linux-gnu")
    assert (
        found(nupkg(tmp_path, {"runtimes/linux-arm64/native/liba.so": arm, "runtimes/win10-x64/lib/a.txt": ""}))
        == set()
    )
    assert found(nupkg(tmp_path, {"runtimes/linux-x64/native/liba.so": arm})) == errors("nuget-rid")
    assert said("nuget-rid", nupkg(tmp_path, {"runtimes/linux-aarch64/native/liba.so": arm})).endswith(
        "Name it linux-arm64."
    )
