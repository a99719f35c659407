import io
import struct

import pytest

from kit.compilers import compile_c, read_one, universal, zig
from provisor.formats.archive import FormatError
from provisor.formats.binaries import is_binary, read_binary
from provisor.formats.binary import Need

ARM, INTEL = "aarch64-macos.12.3", "x86_64-macos.10.13"
ANSWER = "int answer(void) { return 42; }"
USER = """
    extern int answer(void);
    extern int maybe(void) __attribute__((weak_import));
    __attribute__((visibility("hidden"))) int use_inside(void) { return 1; }
    int use(void) { return answer() + maybe() + use_inside(); }
"""


@pytest.fixture(scope="module")
def thin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("thin")
    return [compile_c(folder / f"{target}.dylib", ANSWER, target) for target in (ARM, INTEL)]


@pytest.mark.parametrize(("target", "machine", "oldest"), [(ARM, "aarch64", (12, 3)), (INTEL, "x86_64", (10, 13))])
def test_a_library_and_what_it_needs(tmp_path, target, machine, oldest):
    base = compile_c(tmp_path / "libbase.dylib", ANSWER, target, "-Wl,-install_name,@rpath/libbase.dylib")
    compile_c(tmp_path / "libextra.dylib", "int maybe(void) { return 1; }", target, "-Wl,-install_name,/opt/extra")
    flags = [base, f"-L{tmp_path}", "-weak-lextra", "-Wl,-rpath,@loader_path/lib"]
    found = read_one(compile_c(tmp_path / "user.so", USER, target, *flags), "use", "answer", "maybe")
    assert (found.format, found.machine, found.kind, found.system) == ("macho", machine, "library", "macos")
    assert found.minimum_os == oldest
    assert set(found.needs) == {
        Need("@rpath/libbase.dylib"),
        Need("/opt/extra", optional=True),
        Need("/usr/lib/libSystem.B.dylib"),
    }
    assert "@loader_path/lib" in found.rpath
    assert (found.exports, found.imports) == ({"use"}, {"answer"})
    assert (read_one(base).soname, read_one(base).exports) == ("@rpath/libbase.dylib", set())


def test_an_executable(tmp_path):
    found = read_one(compile_c(tmp_path / "main", "int main(void) { return 0; }", ARM, program=True))
    assert (found.kind, found.interpreter) == ("program", "/usr/lib/dyld")


@pytest.mark.parametrize(
    ("triple", "machine", "system", "oldest"),
    [
        ("arm64-apple-ios15.2", "aarch64", "ios", (15, 2)),
        ("arm64-apple-ios15.2-simulator", "aarch64", "iossimulator", (15, 2)),
        ("x86_64-apple-ios14.0-macabi", "x86_64", "maccatalyst", (14, 0)),
        ("armv7-apple-ios9.0", "armv7l", "ios", (9, 0)),
        ("i386-apple-macos10.6", "i686", "macos", (10, 6)),
    ],
)
def test_objects_for_other_systems(tmp_path, triple, machine, system, oldest):
    zig("clang", "-target", triple, "-g", "-c", "-xc", "-", "-o", tmp_path / "lib.o", input=ANSWER)
    found = read_one(tmp_path / "lib.o")
    assert (found.kind, found.machine, found.system, found.minimum_os) == ("object", machine, system, oldest)
    assert 0 < found.debug_size < (tmp_path / "lib.o").stat().st_size


@pytest.mark.parametrize("wide", [False, True])
def test_a_universal_file_has_a_binary_for_each_slice(tmp_path, thin, wide):
    data = universal(tmp_path / "both.dylib", *thin, wide=wide).read_bytes()
    assert is_binary(data[:4096])
    assert read_binary(io.BytesIO(data), ("",)) == tuple(read_one(path, "") for path in thin)
    with pytest.raises(FormatError, match="has a slice past the end of the file"):
        read_binary(io.BytesIO(data[:-1]))


def test_slices_may_not_overlap(tmp_path, thin):
    data = bytearray(universal(tmp_path / "both.dylib", *thin).read_bytes())
    data[28:48] = data[8:28]
    with pytest.raises(FormatError, match="has slices that overlap"):
        read_binary(io.BytesIO(data))


def test_a_universal_static_library_is_none_of_the_formats(tmp_path):
    zig("ar", "rc", tmp_path / "lib.a", compile_c(tmp_path / "lib.o", ANSWER, ARM, "-c"))
    assert read_binary(io.BytesIO(universal(tmp_path / "both.a", tmp_path / "lib.a").read_bytes())) == ()


@pytest.mark.parametrize(("minor", "major"), [(3, 45), (0, 45), (0, 65), (0xFFFF, 65)])
def test_a_java_class_is_not_a_universal_file(minor, major):
    data = struct.pack(">I2H2000x", 0xCAFEBABE, minor, major)
    assert not is_binary(data)
    assert read_binary(io.BytesIO(data)) == ()


def test_a_load_command_of_no_size(thin):
    data = bytearray(thin[0].read_bytes())
    data[36:40] = bytes(4)
    with pytest.raises(FormatError, match="has a load command of the wrong size"):
        read_binary(io.BytesIO(data))
