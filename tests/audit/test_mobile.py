"""Android and iOS wheels, from small linked libraries."""

import struct

import pytest

from kit import linux_only
from kit.packages import MODULE, errors, found, said, warnings, wheel

pytestmark = linux_only
CALLS_PYTHON = "void *PyLong_FromLong(long); void *PyInit_ext(void) { return PyLong_FromLong(1); }"
MACOS, IOS, SIMULATOR = 1, 2, 7
ANDROID = "cp313-cp313-android_24_arm64_v8a"
ANDROID_MODULE = "demo/ext.cpython-313-aarch64-linux-android.so"


@pytest.fixture
def ndk(cc):
    """Links a library as the NDK does, against stand-ins for the libraries that it names."""

    def link(name, *flags, source=CALLS_PYTHON, needs=("libpython3.13.so",), api=24, machine="aarch64"):
        target = f"{machine}-linux-gnu"
        exports = "void PyLong_FromLong(void) {}"
        stubs = [
            cc(need, "-nostdlib", source=exports, target=target) if isinstance(need, str) else need for need in needs
        ]
        note = rf'__asm__(".section .note.android.ident,\"a\",%note; .balign 4; .long 8, 4, 1; .asciz \"Android\"; .long {api}; .text");'
        flags = ("-nostdlib", "-Wl,--no-as-needed,-z,max-page-size=16384", *flags, *stubs)
        return cc(name, *flags, source=source + note * bool(api), target=target)

    return link


@pytest.mark.parametrize(
    ("built", "tag", "expected"),
    [
        ({}, ANDROID, set()),
        ({"api": None}, ANDROID, set()),
        ({"api": 28}, ANDROID, warnings("tag-android")),
        ({"machine": "x86_64"}, ANDROID, errors("tag-arch")),
        ({}, "cp313-cp313-manylinux_2_28_aarch64", errors("tag-arch")),
        ({"needs": ["libpython3.14.so"]}, ANDROID, errors("tag-abi")),
        ({}, "cp313-abi3-android_24_arm64_v8a", errors("tag-abi")),
        ({"needs": ["libpython3.so"]}, "cp313-abi3-android_24_arm64_v8a", set()),
        ({"needs": ["libpython3.13.so", "liblog.so", "libvulkan.so"]}, ANDROID, set()),
        ({"needs": ["libpython3.13.so", "libc++_shared.so"]}, ANDROID, errors("library-missing")),
        ({"needs": ["libpython3.13.so", "libaaudio.so"]}, ANDROID, errors("library-missing")),
        ({"needs": ["libpython3.13.so", "libaaudio.so"]}, "cp313-cp313-android_26_arm64_v8a", set()),
    ],
)
def test_android(built, tag, expected, ndk, tmp_path):
    assert found(wheel(tmp_path, {"demo/ext.so": ndk("ext.so", **built)}, tag=tag)) == expected


def test_a_linux_module_in_an_android_wheel(cc, tmp_path):
    module = cc("ext.so", source="int puts(const char *); int f(void) { return puts(0); }" + MODULE)
    assert found(wheel(tmp_path, {"demo/ext.so": module}, tag="cp313-cp313-android_24_x86_64")) == errors("tag-arch")


def test_an_android_module_must_link_to_libpython(ndk, tmp_path):
    path = wheel(tmp_path, {ANDROID_MODULE: ndk("ext.so", needs=[])}, tag=ANDROID)
    assert "error: " + ANDROID_MODULE + " calls Python and does not link to libpython" in said("tag-android", path)


def test_a_function_of_a_later_android(cc, ndk, tmp_path):
    (tmp_path / "map").write_text("LIBC_P { global: glob; };")
    script = f"-Wl,--version-script={tmp_path / 'map'}"
    libc = cc("libdl.so", "-nostdlib", script, source="void glob(void) {}", target="aarch64-linux-gnu")
    files = {ANDROID_MODULE: ndk("ext.so", source="void glob(void); void f(void) { glob(); }" + MODULE, needs=[libc])}
    assert "error: " + ANDROID_MODULE + " uses glob (API level 28)" in said(
        "tag-android", wheel(tmp_path, files, tag=ANDROID)
    )
    assert found(wheel(tmp_path, files, tag="cp313-cp313-android_28_arm64_v8a")) == set()


def test_android_needs_16_kb_pages_and_dynamic_tls(ndk, tmp_path):
    small = ndk("ext.so", "-Wl,-z,max-page-size=4096")
    assert found(wheel(tmp_path, {ANDROID_MODULE: small}, tag=ANDROID)) == errors("elf-alignment")
    source = CALLS_PYTHON + "__thread int count; int next(void) { return ++count; }"
    for model, expected in (("initial-exec", errors("binary-unloadable")), ("global-dynamic", set())):
        module = ndk("ext.so", f"-ftls-model={model}", source=source)
        assert found(wheel(tmp_path, {ANDROID_MODULE: module}, tag=ANDROID)) == expected


@pytest.mark.parametrize(
    ("built", "suffix", "tag", "expected"),
    [
        (("aarch64", IOS, 13), "iphoneos", "arm64_iphoneos", set()),
        (("aarch64", IOS, 15), "iphoneos", "arm64_iphoneos", errors("tag-ios")),
        (("aarch64", IOS, 13), "darwin", "arm64_iphoneos", errors("tag-abi")),
        (("aarch64", MACOS, 11), "iphoneos", "arm64_iphoneos", errors("tag-arch")),
        (("aarch64", SIMULATOR, 14), "iphoneos", "arm64_iphoneos", errors("tag-arch")),
        (("aarch64", SIMULATOR, 14), "iphonesimulator", "arm64_iphonesimulator", set()),
        (("x86_64", SIMULATOR, 14), "iphonesimulator", "x86_64_iphonesimulator", errors("tag-ios")),
    ],
)
def test_ios(built, suffix, tag, expected, cc, tmp_path):
    """zig has no iOS SDK, so a macOS library gets another LC_BUILD_VERSION."""
    machine, platform, major = built
    target, name = f"{machine}-macos.11.0", "-Wl,-install_name,@rpath/Python.framework/Python"
    python = cc("python.dylib", name, source="void PyLong_FromLong(void) {}", target=target)
    module = cc("ext.so", source=CALLS_PYTHON, needs=[python], target=target).read_bytes()
    module = module.replace(struct.pack("<2I", MACOS, 11 << 16), struct.pack("<2I", platform, major << 16), 1)
    files = {f"demo/ext.cpython-313-{suffix}.so": module}
    assert found(wheel(tmp_path, files, tag=f"cp313-cp313-ios_13_0_{tag}")) == expected


def test_resolving_and_installing_are_skipped(ndk, tmp_path):
    path = wheel(tmp_path, {ANDROID_MODULE: ndk("ext.so")}, tag=ANDROID, metadata="Requires-Dist: other\n")
    assert "dependencies cannot be fetched" in said("proof-skipped", path, resolve=True)
    assert "was not installed on this machine" in said("proof-skipped", path, install=True)
