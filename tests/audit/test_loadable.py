"""Files that a loader or an installer makes useless. Where this machine can load or run one, it must agree."""

import io
import os
import stat
import struct
import sys
import tarfile
import zipfile

import pytest

from kit import linux_only, run
from kit.compilers import compile_c, universal
from kit.packages import LINUX, MODULE, errors, found, nupkg, said, warnings, wheel, write_zip

pytestmark = linux_only
PYTHON = f"cp3{sys.version_info.minor}"
TAG, MAC = f"{PYTHON}-{PYTHON}-{LINUX}", "cp312-cp312-macosx_11_0_arm64"
SUFFIX = f".cpython-3{sys.version_info.minor}-x86_64-linux-gnu.so"
EXT = f"demo/ext{SUFFIX}"
IMPORTS = {"demo/__init__.py": "from . import ext\n"}
OPENS = {"demo/__init__.py": f"import ctypes\nctypes.CDLL(__path__[0] + '/ext{SUFFIX}')\n"}
MAIN = "int main(void) { return 0; }"
PLAIN = "int f(void) { return 1; }"


def module(entry="PyInit_ext", more=""):
    """The source of a module that Python can really import. PyModuleDef has 13 words, and the sixth is the name."""
    return f"""
        void *PyModuleDef_Init(void *);
        static void *definition[16] = {{(void *)1, 0, 0, 0, 0, "ext"}};
        void *{entry}(void) {{ return PyModuleDef_Init(definition); }}
        {more}
    """


def tls(size, name="block", model="initial-exec", align=16):
    attributes = f'__attribute__((tls_model("{model}"), aligned({align})))'
    return f"__thread char {name}[{size}] {attributes}; int use_{name}(void) {{ return {name}[1]++; }}"


def imports(path, name="demo"):
    site = path.parent / f"site-{len(list(path.parent.iterdir()))}"
    with zipfile.ZipFile(path) as archive:
        archive.extractall(site)
    return run(sys.executable, "-S", "-c", f"import {name}", cwd=site, code=None).returncode == 0


def check(folder, files, expected):
    path = wheel(folder, files, tag=TAG)
    assert found(path) == expected
    assert imports(path) == all(severity != "error" for _, severity in expected)
    return path


@pytest.mark.parametrize(
    ("source", "files", "expected"),
    [
        (module(), IMPORTS, set()),
        (module("PyInit_other"), IMPORTS, errors("extension-entry")),
        (module("_Z10PyInit_extv"), IMPORTS, errors("extension-entry")),
        (module("PyModExport_ext"), IMPORTS, errors("extension-entry")),
        (PLAIN, IMPORTS, errors("extension-entry")),
        (PLAIN, OPENS, set()),
        (module("helper"), OPENS, set()),
        (module("helper"), {"demo/__init__.py": "from importlib.util import find_spec"}, warnings("extension-entry")),
        (PLAIN, {"demo/__init__.py": "PLUGIN = 'ext'"}, warnings("extension-entry")),
        (PLAIN, IMPORTS | {"demo/ext/__init__.py": ""}, set()),
        (PLAIN, IMPORTS | {"demo/ext.py": "import ctypes\nctypes.CDLL('ext.so')"}, errors("extension-entry")),
    ],
)
def test_entry_point(source, files, expected, cc, tmp_path):
    check(tmp_path, files | {EXT: cc("ext.so", source=source)}, expected)


def test_a_module_that_only_users_import(cc, tmp_path):
    path = wheel(tmp_path, {EXT: cc("ext.so", source=module("PyInit_other"))}, tag=TAG)
    assert (found(path), imports(path, "demo.ext")) == (errors("extension-entry"), False)
    assert "does not export PyInit_ext, so Python cannot import it; it has PyInit_other" in said(
        "extension-entry", path
    )


@pytest.mark.parametrize(("name", "source"), [(EXT, PLAIN), ("demo/ext.so", module("PyInit_other"))])
def test_a_module_that_has_no_other_use(name, source, cc, tmp_path):
    path = wheel(tmp_path, {name: cc("ext.so", source=source)}, tag=TAG)
    assert (found(path), imports(path, "demo.ext")) == (errors("extension-entry"), False)


def test_entry_points_with_other_names(cc, tmp_path):
    check(tmp_path, {f"demo/__init__{SUFFIX}": cc("a.so", source=module("PyInit_demo"))}, set())
    check(tmp_path, {f"demo/__init__{SUFFIX}": cc("a.so", source=module("PyInit___init__"))}, errors("extension-entry"))
    accented = {"demo/__init__.py": "from . import café", "demo/café.so": cc("a.so", source=module("PyInitU_caf_dma"))}
    check(tmp_path, accented, set())
    for entry, tag in (("PyModExport_ext", "cp315-cp315"), ("initext", "cp27-cp27mu")):
        files = IMPORTS | {"demo/ext.so": cc("ext.so", source=f"void {entry}(void) {{}}")}
        assert said("extension-entry", wheel(tmp_path, files, tag=f"{tag}-{LINUX}")) == ""


def test_an_entry_point_in_a_needed_library(cc, tmp_path):
    library = cc("libreal.so", source=module())
    shell = cc("ext.so", "-Wl,-rpath,$ORIGIN", needs=[library])
    check(tmp_path, IMPORTS | {EXT: shell, "demo/libreal.so": library}, set())


def test_a_handle_that_is_named_like_its_file(cc, tmp_path):
    start = "import ctypes\next = ctypes.CDLL(__path__[0] + '/ext.so')\nfrom . import user\n"
    check(
        tmp_path, {"demo/__init__.py": start, "demo/user.py": "from demo import ext", "demo/ext.so": cc("a.so")}, set()
    )


def test_entry_point_on_windows_and_macos(cc, tmp_path):
    for name, target, tag in (
        ("ext.pyd", "x86_64-windows-gnu", "cp312-cp312-win_amd64"),
        ("ext.so", "aarch64-macos.11.0", MAC),
    ):
        for entry, expected in (("PyInit_ext", set()), ("PyInit_other", errors("extension-entry"))):
            source = "__declspec(dllexport) " * ("windows" in target) + f"void {entry}(void) {{}}"
            files = IMPORTS | {f"demo/{name}": cc("ext.dll", source=source, target=target)}
            assert found(wheel(tmp_path, files, tag=tag)) == expected


def keep_debug(cc):
    path = cc("ext.so", "-g", source=module())
    run("objcopy", "--only-keep-debug", path)
    return path


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda cc: b"", "is empty"),
        (lambda cc: bytes(9000), "starts with zeros"),
        (lambda cc: "404: Not Found\n", "is text"),
        (lambda cc: "../lib/libext.so.1", "is a link to ../lib/libext.so.1"),
        (lambda cc: "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"),
        (lambda cc: "INPUT(libext.so.1)\n", "is a linker script"),
        (keep_debug, "only debug information"),
        (lambda cc: cc("ext.o", "-c", source=module()), "is an object file"),
        (lambda cc: cc("ext", "-pie", "-rdynamic", source=MODULE + MAIN), "is an executable"),
        (lambda cc: cc("ext", "-no-pie", source=MAIN), "is an executable"),
        (lambda cc: cc("ext.so", "-Wl,-z,nodlopen", source=module()), "-z nodlopen"),
        (lambda cc: cc("ext.so", source=module(more=tls(2000))), "needs 2,000 bytes of static TLS"),
        (lambda cc: cc("ext.so", source=module(more=tls(8, align=128))), "aligned to 128 bytes"),
    ],
)
def test_a_module_that_cannot_be_loaded(make, message, cc, tmp_path):
    path = check(tmp_path, IMPORTS | {EXT: make(cc)}, errors("binary-unloadable"))
    assert message in said("binary-unloadable", path)


def test_files_that_nothing_loads(cc, tmp_path):
    files = IMPORTS | {EXT: cc("ext.so", source=module())}
    check(tmp_path, files | {"demo/lib/liba.so": "INPUT(liba.so.1)\n", "demo/lib/libb.so": "libb.so.1"}, set())
    check(tmp_path, files | {"demo/lib/liba.so": b""}, warnings("binary-unloadable"))


def test_a_needed_or_opened_library_that_is_a_link(cc, tmp_path):
    library = cc("liba.so.1")
    files = IMPORTS | {EXT: cc("ext.so", "-Wl,-rpath,$ORIGIN", source=module(), needs=[library])}
    check(tmp_path, files | {"demo/liba.so.1": library}, set())
    linked = files | {"demo/liba.so.1": "liba.so.1.2", "demo/liba.so.1.2": library}
    check(tmp_path, linked, errors("binary-unloadable", "library-missing"))
    opens = {"demo/__init__.py": "import ctypes\nctypes.CDLL(__path__[0] + '/libb.so')"}
    check(tmp_path, opens | {"demo/libb.so": b""}, errors("binary-unloadable"))


def test_the_only_library_is_an_executable_or_debug_information(cc, tmp_path):
    program, debug = cc("program", "-pie", source=MAIN), cc("liba.so", "-g")
    run("objcopy", "--only-keep-debug", debug)
    for file in (program, debug):
        assert found(nupkg(tmp_path, {"runtimes/linux-x64/native/liba.so": file})) >= errors("binary-unloadable")
        assert found(wheel(tmp_path, {"demo/libtool.so": file}, tag=TAG)) >= errors("binary-unloadable")
    starts = {"demo/libtool.so": program, "demo/__init__.py": "COMMAND = ['libtool.so', '--help']"}
    assert found(wheel(tmp_path, starts, tag=TAG)) == warnings("binary-unloadable")


def test_other_kinds_of_package(cc, tmp_path):
    native = "runtimes/linux-x64/native/liba.so"
    assert said("binary-unloadable", nupkg(tmp_path, {native: b""})).startswith("error:")
    assert said("binary-unloadable", nupkg(tmp_path, {native: cc("liba.so")})) == ""
    # A program that links to the library at its start has room for any TLS.
    sdk = {"sdk/lib/liba.so": cc("liba.so", source=tls(9000))}
    assert found(write_zip(tmp_path / "sdk.zip", sdk)) == set()
    assert found(write_zip(tmp_path / "sdk.zip", sdk | {"sdk/lib/libb.so": b""})) == warnings("binary-unloadable")


def test_static_tls_adds_up(cc, tmp_path):
    check(tmp_path, IMPORTS | {EXT: cc("ext.so", source=module(more=tls(1600)))}, set())
    check(tmp_path, IMPORTS | {EXT: cc("ext.so", source=module(more=tls(9000, model="global-dynamic")))}, set())
    library = cc("liba.so", source=tls(1000, "other"))
    user = cc("ext.so", "-Wl,-rpath,$ORIGIN", source=module(more=tls(1000)), needs=[library])
    check(tmp_path, IMPORTS | {EXT: user, "demo/liba.so": library}, errors("binary-unloadable"))
    two = {
        EXT: cc("ext.so", source=module(more=tls(1000))),
        f"demo/two{SUFFIX}": cc("two.so", source=module("PyInit_two", tls(1000, "other"))),
    }
    check(tmp_path, two | {"demo/__init__.py": "from . import ext, two"}, errors("binary-unloadable"))
    check(tmp_path, two | IMPORTS, set())


def test_initial_exec_access_to_another_librarys_tls(cc, tmp_path):
    library = cc("liba.so", source=tls(9000, model="global-dynamic"))
    access = 'extern __thread char block[] __attribute__((tls_model("initial-exec"))); int g(void) { return block[0]; }'
    user = cc("ext.so", "-Wl,-rpath,$ORIGIN", source=module(more=access), needs=[library])
    check(tmp_path, IMPORTS | {EXT: user, "demo/liba.so": library}, errors("binary-unloadable"))


def test_musl_has_no_static_tls_for_dlopen(cc, tmp_path):
    files = {"demo/ext.so": cc("ext.so", "-nostdlib", source=MODULE + tls(8))}
    assert found(wheel(tmp_path, files, tag="cp312-cp312-musllinux_1_2_x86_64")) == errors("binary-unloadable")
    assert found(wheel(tmp_path, files, tag=TAG)) == set()


@pytest.mark.parametrize(
    ("machine", "page", "expected"),
    [
        ("aarch64", 4096, errors("elf-alignment")),
        ("aarch64", 65536, set()),
        ("ppc64le", 4096, errors("elf-alignment")),
        ("x86_64", 4096, set()),
    ],
)
def test_page_size(machine, page, expected, cc, tmp_path):
    target = f"{machine.replace('ppc', 'powerpc')}-linux-gnu"
    files = {"demo/ext.so": cc("ext.so", "-nostdlib", f"-Wl,-z,max-page-size={page}", source=MODULE, target=target)}
    assert found(wheel(tmp_path, files, tag=f"cp312-cp312-manylinux_2_39_{machine}")) == expected


def change_last_segment(path, field, change):
    data = bytearray(path.read_bytes())
    (start,), (count,) = struct.unpack_from("<Q", data, 32), struct.unpack_from("<H", data, 56)
    at = max(at for at in range(start, start + 56 * count, 56) if struct.unpack_from("<I", data, at) == (1,)) + field
    struct.pack_into("<Q", data, at, change(*struct.unpack_from("<Q", data, at)))
    return bytes(data)


def test_segments_that_break_their_alignment(cc, tmp_path):
    built = cc("ext.so", source=module())
    moved = change_last_segment(built, 8, lambda offset: offset - 8)
    check(tmp_path, IMPORTS | {EXT: moved}, errors("elf-alignment"))
    overstated = IMPORTS | {EXT: change_last_segment(built, 48, lambda _: 1 << 21)}
    assert found(wheel(tmp_path, overstated, tag=TAG)) == set()
    assert "glibc before 2.35" in said("elf-alignment", wheel(tmp_path, overstated, tag=TAG.replace("2_39", "2_28")))


def test_code_signature(cc, tmp_path):
    signed = cc("ext.so", source=MODULE + 'const char text[40000] = "original";', target="aarch64-macos.11.0")
    data = signed.read_bytes()
    at = data.index(struct.pack("<2I", 0x1D, 16))
    faults = {
        "1 of its": data.replace(b"original", b"modified"),
        "has no code signature": data[:at] + struct.pack("<I", 0x2A) + data[at + 4 :],
        "has a corrupt code signature": data.replace(bytes.fromhex("fade0c02"), bytes(4)),
    }
    assert found(wheel(tmp_path, {"demo/ext.so": signed}, tag=MAC)) == set()
    for message, content in faults.items():
        path = wheel(tmp_path, {"demo/ext.so": content}, tag=MAC)
        assert found(path) == errors("macho-signature")
        assert message in said("macho-signature", path)
    intel, tag = cc("ext.so", source=MODULE, target="x86_64-macos.11.0"), MAC.replace("arm64", "universal2")
    assert found(wheel(tmp_path, {"demo/ext.so": universal(tmp_path / "both", intel, signed)}, tag=tag)) == set()
    signed.write_bytes(faults["1 of its"])
    both = {"demo/ext.so": universal(tmp_path / "both", intel, signed)}
    assert found(wheel(tmp_path, both, tag=tag)) == errors("macho-signature")
    assert found(wheel(tmp_path, both, tag=MAC.replace("arm64", "x86_64"))) == set()


def test_the_signature_of_a_large_file(cc, tmp_path):
    source = MODULE + 'const struct { char gap[6000000], text[9]; } large = {{1}, "original"};'
    data = cc("ext.so", source=source, target="aarch64-macos.11.0").read_bytes()
    assert found(wheel(tmp_path, {"demo/ext.so": data}, tag=MAC)) == set()
    changed = wheel(tmp_path, {"demo/ext.so": data.replace(b"original", b"modified")}, tag=MAC)
    assert ": 1 of its" in said("macho-signature", changed)


def set_mode(path, member, mode):
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as old, zipfile.ZipFile(path, "w") as new:
        for info in old.infolist():
            content = old.read(info)
            info.external_attr = mode << 16 if info.filename == member else info.external_attr
            new.writestr(info, content)
    return path


@pytest.mark.parametrize("mode", [stat.S_IFREG | 0o755, stat.S_IFREG | 0o644, 0o755])
@pytest.mark.parametrize("is_script", [False, True])
def test_a_command_is_executable_as_pip_installs_it(mode, is_script, tmp_path):
    member = "demo-1.0.data/scripts/tool"
    content = "#!python\n" if is_script else compile_c(tmp_path / "tool", MAIN, program=True)
    path = set_mode(wheel(tmp_path, {member: content}, tag="py3-none-linux_x86_64"), member, mode)
    run(sys.executable, "-m", "pip", "install", "--no-index", "--no-compile", "--target", tmp_path / "site", path)
    assert found(path) == (set() if os.access(tmp_path / "site/bin/tool", os.X_OK) else errors("exec-bit"))


def test_programs_that_are_not_commands(cc, tmp_path):
    program = compile_c(tmp_path / "tool", MAIN, program=True)
    files = {EXT: cc("ext.so", source=MODULE), "demo/bin/tool": program}
    assert found(wheel(tmp_path, files, tag=TAG)) == warnings("exec-bit")
    repairs = {"demo/__init__.py": "import os\nos.chmod(__path__[0] + '/bin/tool', 0o755)"}
    assert said("exec-bit", wheel(tmp_path, files | repairs, tag=TAG)).startswith("note:")
    assert said("exec-bit", nupkg(tmp_path, {"runtimes/linux-x64/native/tool": program})) == ""
    script = {"demo-1.0.data/scripts/tool": "#!python\n"}
    assert said("exec-bit", wheel(tmp_path, script, tag="py3-none-win_amd64")) == ""
    for mode, expected in ((0o755, set()), (0o644, warnings("exec-bit"))):
        program.chmod(mode)
        with tarfile.open(tmp_path / "sdk.tar.gz", "w:gz") as archive:
            archive.add(program, "sdk/bin/tool")
        assert found(tmp_path / "sdk.tar.gz") == expected
