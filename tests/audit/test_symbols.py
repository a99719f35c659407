"""symbol-undefined: each faulty package beside its healthy twin."""

import struct
import subprocess
import sys
import sysconfig
from ctypes import pythonapi

import pytest

from kit import linux_only
from kit.compilers import compile_c, import_library
from kit.packages import LINUX, nupkg, said, wheel
from provisor.formats.symbols import SymbolTable
from provisor.platforms.system_symbols import get_exports, get_python_exports, list_libraries
from provisor.platforms.targets import Interpreter

pytestmark = linux_only
RULE = "symbol-undefined"
MINOR = sys.version_info.minor
ORIGIN = "-Wl,-rpath,$ORIGIN"


def calling(*names):
    declarations = "".join(f"void {name}(void);" for name in names)
    return f"{declarations} void *PyInit_ext(void) {{ {''.join(f'{name}();' for name in names)} return 0; }}"


def defining(*names):
    return "".join(f"void {name}(void) {{}}" for name in names)


@pytest.fixture
def check(tmp_path):
    """What the rule says of a wheel that has these files in its package."""

    def validate(*files, tag=f"cp311-cp311-{LINUX}", init="", metadata="", **options):
        members = {f"demo/{file.name}": file for file in files} | {"demo/__init__.py": init}
        return said(RULE, wheel(tmp_path / "dist", members, tag=tag, metadata=metadata), **options)

    return validate


@pytest.fixture
def ext(cc):
    def compile_extension(*names, needs=(), flags=(), target="native", name="ext.so"):
        return cc(name, "-fno-builtin", "-w", *flags, source=calling(*names), needs=needs, target=target)

    return compile_extension


def test_a_source_file_left_out(cc, ext, check):
    assert check(ext("helper")).startswith(
        "error: demo/ext.so uses helper, which nothing that is loaded with it defines."
    )
    assert check(cc("ext.so", source=defining("helper") + calling("helper"))) == ""


def test_a_weak_import_and_one_with_no_relocation_are_never_looked_up(cc, check):
    assert check(cc("ext.so", source="__attribute__((weak)) " + calling("helper"))) == ""
    unused = cc("ext.so", "-Wl,-u,helper", source='__asm__(".globl helper");' + calling())
    assert " U helper" in subprocess.run(["nm", "-D", unused], capture_output=True, text=True, check=True).stdout
    assert check(unused) == ""


@pytest.mark.parametrize("source", [defining("other"), '__attribute__((visibility("hidden"))) ' + defining("helper")])
def test_a_bundled_library_that_lacks_the_symbol(cc, ext, check, source):
    module = ext("helper", needs=[library := cc("libcore.so", source=defining("helper"))], flags=[ORIGIN])
    assert check(module, library) == ""
    assert check(module, cc("libcore.so", source=source)).startswith("error: demo/ext.so uses helper")


def test_a_symbol_that_moved_to_another_version(cc, ext, check, tmp_path):
    def library(script):
        (tmp_path / "versions").write_text(script)
        return cc("libcore.so", f"-Wl,--version-script={tmp_path / 'versions'}", source=defining("helper", "other"))

    module = ext("helper", needs=[linked := library("V1 { helper; other; };")], flags=[ORIGIN])
    assert check(module, linked) == ""
    assert "error: demo/ext.so uses helper, which demo/libcore.so does not export" in check(
        module, library("V1 { other; }; V2 { helper; };")
    )
    assert check(module, library("V1 { other; };")) == ""  # A definition with no version satisfies any.


def test_a_library_sees_what_loads_it(cc, check):
    library = cc("libcore.so", source="void callback(void); void f(void) { callback(); }")
    assert check(cc("ext.so", ORIGIN, source=defining("callback") + calling("f"), needs=[library]), library) == ""
    assert "error: demo/libcore.so uses callback" in check(
        cc("ext.so", ORIGIN, source=calling("f"), needs=[library]), library
    )


def test_a_library_of_the_package_that_is_not_linked(cc, ext, check):
    files = ext("helper"), cc("libcore.so", source=defining("helper"))
    assert "error: demo/ext.so uses helper, from demo/libcore.so, which it does not link" in check(*files)
    loading = "import ctypes\nctypes.CDLL(__path__[0] + '/libcore.so', ctypes.RTLD_GLOBAL)\n"
    assert check(*files, init=loading) == ""
    assert check(ext("absent"), files[1], init=loading).startswith("error")
    outside = loading + "\nctypes.CDLL('libhost.so.1', ctypes.RTLD_GLOBAL)"
    assert check(ext("absent"), files[1], init=outside).startswith("warning")


@pytest.mark.parametrize(
    ("name", "flag", "severity"),
    [("_Znwm", "-lstdc++", "error"), ("cos", "-lm", "warning"), ("_Unwind_Resume", "-lgcc_s", "error")],
)
def test_a_system_library_that_is_not_linked(ext, check, name, flag, severity):
    assert check(ext(name, flags=["-nostdlib"])).startswith(
        f"{severity}: demo/ext.so uses {name}, from lib{flag[2:]}.so"
    )
    assert check(ext(name, needs=[flag])) == ""


def test_openmp_that_is_not_linked(ext, check):
    assert check(ext("GOMP_parallel")).startswith("error")


def test_an_import_with_no_version_that_the_oldest_system_lacks(cc, ext, check):
    # As when it is linked against a stub, or an older library: the linker gives no version to what it does not find.
    module = ext("_ZSt28__throw_bad_array_new_lengthv", needs=[cc("libstdc++.so.6")], flags=["-nostdlib"])
    assert "libstdc++.so.6 does not have on manylinux_2_28_x86_64" in check(
        module, tag="cp311-cp311-manylinux_2_28_x86_64"
    )
    assert check(module, tag="cp311-cp311-manylinux_2_34_x86_64") == ""


def test_musl_has_other_symbols_than_glibc(ext, check):
    for name, is_in_musl in [("cos", True), ("open64", True), ("__sprintf_chk", False)]:
        message = check(ext(name, flags=["-nostdlib"]), tag="cp311-cp311-musllinux_1_2_x86_64")
        assert message.startswith("error") != is_in_musl, name


def test_a_function_of_a_later_or_an_earlier_python(ext, check):
    module = ext("PyDict_GetItemRef", "PyObject_Str", "_PyObject_New")
    assert "error: demo/ext.so uses PyDict_GetItemRef, which Python 3.11 does not export" in check(module)
    assert check(module, tag=f"cp313-cp313-{LINUX}") == ""
    assert check(module, tag=f"cp399-cp399-{LINUX}") == ""
    assert check(ext("PyUnicode_AsUnicode"), tag=f"cp312-cp312-{LINUX}").startswith("error")
    assert check(ext("_Py_MergeZeroLocalRefcount"), tag=f"cp313-cp313t-{LINUX}") == ""
    assert check(ext("_Py_MergeZeroLocalRefcount"), tag=f"cp313-cp313-{LINUX}").startswith("error")


def test_a_dependency_may_supply_it_only_if_it_is_imported_first(ext, check):
    module, metadata = ext("helper"), "Requires-Dist: other\n"
    assert check(module, metadata=metadata, init="import os, other\nfrom . import ext\n").startswith("warning")
    assert check(module, metadata=metadata, init="import os\nfrom . import ext\nimport other\n").startswith("error")


def test_the_packages_around_a_module_are_imported_before_it(ext, tmp_path):
    files = {"demo/__init__.py": "import demo.sub.ext", "demo/sub/ext.so": ext("helper")}
    for source, severity in [("import other", "warning"), ("import os", "error")]:
        files["demo/sub/__init__.py"] = source
        path = wheel(tmp_path, files, tag=f"cp311-cp311-{LINUX}", metadata="Requires-Dist: other\n")
        assert said(RULE, path).startswith(severity)


def test_no_dependency_supplies_a_library_that_ctypes_opens_first(cc, check):
    library = cc("libcore.so", source="void helper(void); void f(void) { helper(); }")
    opens, metadata = "import ctypes\nctypes.CDLL(__path__[0] + '/libcore.so')\n", "Requires-Dist: other\n"
    assert check(library, metadata=metadata, init=f"{opens}import other\n").startswith("error")
    assert check(library, metadata=metadata, init=f"import other\n{opens}").startswith("warning")


def test_code_for_a_later_python_is_still_read(cc, ext, check):
    files = ext("helper"), cc("libcore.so", source=defining("helper"))
    later = "type Pair = tuple[int, int]\nlazy import json\ndef first[T](\n    pair: T,\n):\n    return pair\n"
    guarded = "try:\n    from . import ext\nexcept ImportError:\n    ext = None\n"
    assert check(*files, init=f"{later}{guarded}{later}").startswith("warning")
    assert check(*files, init=f"{later}from . import ext\n{later}").startswith("error")


def test_modules_that_are_imported_with_other_flags_may_share_symbols(cc, ext, check):
    first = cc("first.so", source=defining("helper", "PyInit_first"))
    assert check(ext("helper"), first, init="from . import first, ext").startswith("error")
    assert check(ext("helper"), first, init="import sys\nsys.setdlopenflags(0x102)\nfrom . import first, ext") == ""


def test_the_work_does_not_grow_with_symbols_times_libraries(cc, ext, tmp_path, monkeypatch):
    """A chain of libraries, each with its own missing symbols."""
    count, names = 100, [f"absent_{index}_AAAA" for index in range(10)]
    source = calling(*names).replace("PyInit_ext", "f")
    template = cc("libAAAA.so", ORIGIN, source=source, needs=[cc("libBBBB.so")]).read_bytes()
    files = {
        f"demo/lib{index:04}.so": template.replace(b"AAAA", b"%04d" % index).replace(b"BBBB", b"%04d" % (index + 1))
        for index in range(count)
    }
    files |= {f"demo/lib{count:04}.so": cc("libend.so"), "demo/ext.so": ext(needs=[cc("lib0000.so")], flags=[ORIGIN])}
    searches, search = [], SymbolTable._has_hash
    monkeypatch.setattr(SymbolTable, "_has_hash", lambda *arguments: searches.append(1) or search(*arguments))
    assert f"{count - 1} more" in said(RULE, wheel(tmp_path, files, tag=f"cp311-cp311-{LINUX}"))
    assert len(searches) < count * len(names)


def test_a_library_outside_the_package_is_searched_with_resolve(cc, ext, check, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    library = cc("libother.so", source=defining("helper"))
    wheel(tmp_path / "index", {"other/libother.so": library}, name="other", tag="py3-none-manylinux_2_17_x86_64")
    settings = {"metadata": "Requires-Dist: other\n", "init": "import other\nfrom . import ext\n"}
    faulty = ext("helper", "absent", needs=[library])
    assert check(faulty, **settings).startswith("note: The package has imports that were not checked")
    assert check(faulty, resolve=True, **settings).startswith("error: demo/ext.so uses absent,")
    assert check(ext("helper", needs=[library]), resolve=True, **settings) == ""


def test_a_gpu_library_hides_no_missing_symbol(cc, ext, check, tmp_path):
    (tmp_path / "versions").write_text("libcudart.so.13 { *; };")
    runtime = cc("libcudart.so.13", f"-Wl,--version-script={tmp_path / 'versions'}", source=defining("cudaFree"))
    needs = [runtime, cc("libcuda.so.1", source=defining("cuInit"))]
    assert check(ext("cudaFree", "cuInit", needs=needs)) == ""
    assert check(ext("cudaFree", "cuInit", "helper", needs=needs)).startswith("error: demo/ext.so uses helper,")
    unversioned = [cc("libnccl.so.2", source=defining("ncclSend"))]
    assert check(ext("ncclSend", needs=unversioned)).startswith("note")
    assert "warning: demo/ext.so uses _Z6helperv," in check(ext("ncclSend", "_Z6helperv", needs=unversioned))


def test_a_plugin_gets_a_warning(cc, ext, check):
    plugin = cc("libplugin.so", source="void helper(void); void f(void) { helper(); }")
    assert check(ext(), plugin).startswith("warning: demo/libplugin.so uses helper")


def test_nuget_packages_are_checked_too(cc, tmp_path):
    library = cc("libdemo.so", source="void helper(void); void f(void) { helper(); }")
    assert "libdemo.so uses helper" in said(RULE, nupkg(tmp_path, {"runtimes/linux-x64/native/libdemo.so": library}))


MACOS, MACOS_TAG = "aarch64-macos.11.0", "cp311-cp311-macosx_11_0_arm64"


def test_the_flat_namespace_of_macos(ext, check):
    flags = ["-undefined", "dynamic_lookup"]
    assert check(ext("PyObject_Str", "getpid", "_Znwm", flags=flags, target=MACOS), tag=MACOS_TAG) == ""
    assert check(ext("nc_open", flags=flags, target=MACOS), tag=MACOS_TAG).startswith(
        "error: demo/ext.so uses nc_open,"
    )
    assert check(ext("CFRelease", flags=flags, target=MACOS), tag=MACOS_TAG).startswith("warning")
    assert "Python 3.11" in check(ext("PyDict_GetItemRef", flags=flags, target=MACOS), tag=MACOS_TAG)


def test_a_framework_may_load_what_defines_a_flat_import(cc, ext, check):
    framework = cc("Cocoa", "-Wl,-install_name,/System/Library/Frameworks/Cocoa.framework/Cocoa", target=MACOS)
    settings = {"needs": [framework.rename(framework.with_suffix(".dylib"))], "flags": ["-undefined", "dynamic_lookup"]}
    for name, severity in [("FSPathMakeRef", ""), ("helper", "warning"), ("_Z6helperv", "error")]:
        assert check(ext("f", name, target=MACOS, **settings), tag=MACOS_TAG).partition(":")[0] == severity


def test_a_two_level_import_comes_only_from_the_library_that_it_names(cc, ext, check):
    def dylib(name, function):
        return cc(name, f"-Wl,-install_name,@loader_path/{name}", source=defining(function), target=MACOS)

    module = ext("first", "second", needs=[dylib("a.dylib", "first"), dylib("b.dylib", "second")], target=MACOS)
    assert check(module, dylib("a.dylib", "first"), dylib("b.dylib", "second"), tag=MACOS_TAG) == ""
    swapped = check(module, dylib("a.dylib", "second"), dylib("b.dylib", "first"), tag=MACOS_TAG)
    assert "error: demo/ext.so uses first, which demo/a.dylib does not export" in swapped


def test_a_library_can_export_what_another_defines(cc, ext, check):
    def dylib(name, function, *needs):
        flag = f"-Wl,-install_name,@loader_path/{name}"
        return cc(name, flag, source=defining(function), needs=needs, target=MACOS)

    module, inner = ext("moved", needs=[dylib("outer.dylib", "moved")], target=MACOS), dylib("inner.dylib", "moved")
    outer = dylib("outer.dylib", "other", inner)
    assert check(module, outer, inner, tag=MACOS_TAG).startswith("error")
    content = bytearray(outer.read_bytes())
    # Turn the LC_LOAD_DYLIB, whose name is 24 bytes in, into an LC_REEXPORT_DYLIB.
    struct.pack_into("<I", content, content.index(b"@loader_path/inner") - 24, 0x8000001F)
    outer.write_bytes(content)
    assert check(module, outer, inner, tag=MACOS_TAG) == ""


@pytest.mark.parametrize(
    ("dll", "function", "expected"),
    [
        ("core.dll", "present", ""),
        ("core.dll", "absent", "error: demo/ext.pyd uses absent, which demo/CORE.dll does not export"),
        ("core.dll", "numbered @1 NONAME", ""),
        ("core.dll", "numbered @9 NONAME", "error: demo/ext.pyd uses #9,"),
        ("python311.dll", "PyErr_SetFromWindowsErr", ""),
        ("python311.dll", "PyDict_GetItemRef", "error: demo/ext.pyd uses PyDict_GetItemRef, which Python 3.11"),
        ("KERNEL32.dll", "GetTickCount64", ""),
        ("KERNEL32.dll", "GetTickCount65", "warning: demo/ext.pyd uses GetTickCount65,"),
    ],
)
def test_imports_of_a_dll(tmp_path, check, dll, function, expected):
    target, export = "x86_64-windows-gnu", "__declspec(dllexport) "
    source = calling(function.split()[0]).replace("void *", export + "void *")
    module = compile_c(tmp_path / "ext.pyd", source, target, import_library(tmp_path, dll, function))
    library = compile_c(tmp_path / "CORE.dll", export + defining("present"), target)
    message = check(module, library, tag="cp311-cp311-win_amd64")
    assert (message[: len(expected)], bool(message)) == (expected, bool(expected))


def test_the_tables_have_what_this_machine_exports():
    """A check against libraries that the tables were not made from."""

    def list_exports(path):
        listing = subprocess.run(["nm", "-D", "--defined-only", path], capture_output=True, text=True, check=True)
        return {line.split()[2] for line in listing.stdout.splitlines() if line.split()[1] != "A"}

    table = f"linux-{sysconfig.get_platform().partition('-')[2]}"
    for library in ("libc.so.6", "libm.so.6", "libstdc++.so.6"):
        path = subprocess.run(["cc", f"-print-file-name={library}"], capture_output=True, text=True, check=True)
        known = get_exports(table, library)
        symbols = [name.replace("@@", "@").split("@") for name in list_exports(path.stdout.strip())]
        assert [
            name
            for name, version in symbols
            if version in set(known.values()) - {"GLIBC_PRIVATE"} and name not in known
        ] == []
    assert "libz.so.1" in list_libraries(table)
    python = Interpreter(MINOR, bool(sysconfig.get_config_var("Py_GIL_DISABLED")))
    assert [
        name
        for name in get_python_exports("linux", python)
        if name.startswith("PyObject_") and not hasattr(pythonapi, name)
    ] == []
