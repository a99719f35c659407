import io
import re
import struct
import tracemalloc

import pytest

from kit import linux_only, run, write
from kit.compilers import compile_c, read_one, zig
from provisor.formats.archive import FormatError
from provisor.formats.binaries import is_binary, read_binary
from provisor.formats.binary import Need

ANSWER = "int answer(void) { return 42; }"
MAIN = "int main(void) { return 0; }"
USER = """
    extern int answer(void);
    extern int maybe(void) __attribute__((weak));
    __attribute__((visibility("hidden"))) int hidden(void) { return 1; }
    __attribute__((weak)) int use_weakly(void) { return hidden(); }
    int use(void) { return answer() + maybe(); }
"""
TARGETS = {
    "x86_64-linux-gnu": "x86_64",
    "x86-linux-gnu": "i686",
    "aarch64-linux-gnu": "aarch64",
    "arm-linux-gnueabihf": "armv7l",
    "powerpc-linux-musleabi": "ppc",
    "powerpc64-linux-musl": "ppc64",
    "powerpc64le-linux-gnu": "ppc64le",
    "s390x-linux-gnu": "s390x",
    "riscv64-linux-gnu": "riscv64",
    "loongarch64-linux-gnu": "loongarch64",
    "mips-linux-musleabi": "unknown-8",
}


def pair(folder, target, *flags):
    """A library with versioned symbols, and one that uses it."""
    script = write(folder, {"versions": "BASE_1 { local: *; }; BASE_2 { global: answer; } BASE_1;"}) / "versions"
    naming = ["-Wl,-soname,libbase.so.1", f"-Wl,--version-script={script}"]
    base = compile_c(folder / "libbase.so", ANSWER, target, "-nostdlib", *naming)
    return base, compile_c(folder / "libuser.so", USER, target, "-nostdlib", base, *flags)


def without_sections(path):
    """As sstrip leaves a file."""
    data = bytearray(path.read_bytes())
    offset, counts = (slice(40, 48), slice(58, 64)) if data[4] == 2 else (slice(32, 36), slice(46, 52))
    for field in (offset, counts):
        data[field] = bytes(len(data[field]))
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(("target", "machine"), TARGETS.items())
def test_every_word_size_and_byte_order(tmp_path, target, machine):
    base, user = pair(tmp_path, target)
    found = read_one(base, "")
    assert (found.format, found.machine, found.kind, found.system) == ("elf", machine, "library", "linux")
    assert (found.soname, found.defined_versions) == ("libbase.so.1", ("BASE_1", "BASE_2"))
    found = read_one(user, "use", "answer", "maybe", "hidden")
    assert found.needs == (Need("libbase.so.1", versions=("BASE_2",)),)
    assert (found.exports, found.imports) == ({"use", "use_weakly"}, {"answer"})
    assert read_one(without_sections(user), "use", "answer", "maybe", "hidden") == found


@linux_only
@pytest.mark.parametrize("style", ["gnu", "sysv"])
@pytest.mark.parametrize("visibility", ["default", "hidden"])
def test_symbols_are_counted_without_sections(tmp_path, style, visibility):
    _, user = pair(tmp_path, "native", f"-Wl,--hash-style={style}", f"-fvisibility={visibility}")
    whole = read_one(user, "")
    assert (whole.imports, "use" in whole.exports) == ({"answer"}, visibility == "default")
    assert read_one(without_sections(user), "") == whole


def test_only_requested_symbols_are_kept(tmp_path):
    _, user = pair(tmp_path, "x86_64-linux-gnu")
    assert (read_one(user, "use_").exports, read_one(user, "use_").imports) == ({"use_weakly"}, set())
    assert read_one(user).exports == read_one(user).imports == set()


@linux_only
def test_rpath_and_runpath_are_kept_apart(tmp_path):
    path = "-Wl,-rpath,$ORIGIN/lib:/opt/lib"
    old = read_one(compile_c(tmp_path / "old.so", ANSWER, "native", path, "-Wl,--disable-new-dtags"))
    new = read_one(compile_c(tmp_path / "new.so", ANSWER, "native", path, "-Wl,--enable-new-dtags"))
    assert old.rpath == new.runpath == ("$ORIGIN/lib", "/opt/lib")
    assert old.runpath == new.rpath == ()


@linux_only
def test_a_file_that_patchelf_has_rearranged(tmp_path):
    _, user = pair(tmp_path, "native")
    run("patchelf", "--replace-needed", "libbase.so.1", "libbase-0123abcd.so.1", user)
    run("patchelf", "--set-soname", "libuser-4567.so", user)
    run("patchelf", "--set-rpath", "$ORIGIN/" + "x" * 5000, user)
    found = read_one(without_sections(user), "answer")
    assert found.needs == (Need("libbase-0123abcd.so.1", versions=("BASE_2",)),)
    assert (found.soname, found.runpath, found.imports) == ("libuser-4567.so", ("$ORIGIN/" + "x" * 5000,), {"answer"})


@linux_only
def test_versions_outlive_their_library_and_weak_ones_are_left_out(tmp_path):
    _, user = pair(tmp_path, "native")
    run("patchelf", "--remove-needed", "libbase.so.1", user)
    assert read_one(user).needs == (Need("libbase.so.1", versions=("BASE_2",)),)
    table = int(re.search(r"\.gnu\.version_r +\w+ +\w+ (\w+)", run("readelf", "-SW", user).stdout)[1], 16)
    data = bytearray(user.read_bytes())
    struct.pack_into("=H", data, table + 20, 2)
    user.write_bytes(data)
    assert "Flags: WEAK" in run("readelf", "-V", user).stdout
    assert read_one(user).needs == ()


@linux_only
@pytest.mark.parametrize(("flag", "kind"), [("-pie", "program"), ("-no-pie", "program"), ("-c", "object")])
def test_executables_and_objects_are_not_libraries(tmp_path, flag, kind):
    found = read_one(compile_c(tmp_path / "main", MAIN, "native", flag))
    assert found.kind == kind
    assert ("/ld" in (found.interpreter or "")) == (kind == "program")


@linux_only
def test_a_library_with_an_interpreter_is_still_a_library(tmp_path):
    source = 'const char path[] __attribute__((section(".interp"))) = "/lib/ld.so";'
    found = read_one(compile_c(tmp_path / "lib.so", source))
    assert (found.kind, found.interpreter) == ("library", "/lib/ld.so")


@linux_only
def test_debug_sections_and_a_separate_debug_file(tmp_path):
    library = compile_c(tmp_path / "lib.so", ANSWER, "native", "-g")
    sizes = re.findall(r"\.debug_\w+ +\w+ +\w+ \w+ (\w+)", run("readelf", "-SW", library).stdout)
    assert read_one(library).debug_size == sum(int(size, 16) for size in sizes) > 0
    run("objcopy", "--only-keep-debug", library, tmp_path / "lib.debug")
    assert read_one(tmp_path / "lib.debug", "").kind == "object"
    run("objcopy", "--strip-debug", library)
    assert read_one(library).debug_size == 0


@linux_only
@pytest.mark.parametrize(("flag", "expected"), [("execstack", True), ("noexecstack", False)])
def test_executable_stack(tmp_path, flag, expected):
    assert read_one(compile_c(tmp_path / "lib.so", ANSWER, "native", f"-Wl,-z,{flag}")).executable_stack is expected


@pytest.mark.parametrize(
    ("section", "note", "system", "level"),
    [
        (".note.android.ident", '.long 8, 4, 1; .asciz \\"Android\\"; .long 24', "android", 0),
        (".note.levels", '.long 4, 16, 5; .asciz \\"GNU\\"; .long 0xc0008002, 4, 5, 0', "linux", 3),
        (".note.stale", ".long 0x58585858, 0x58585858, 0x58585858", "linux", 0),
    ],
)
def test_notes(tmp_path, section, note, system, level):
    source = f'__asm__(".section {section}, \\"a\\", @note; .balign 4; {note}; .text");'
    found = read_one(compile_c(tmp_path / "lib.so", source, "x86_64-linux-gnu", "-nostdlib"))
    assert (found.system, found.isa_level) == (system, level)


def test_another_system_by_its_abi(tmp_path):
    zig("clang", "-target", "x86_64-unknown-freebsd14", "-c", "-xc", "-", "-o", tmp_path / "lib.o", input=ANSWER)
    assert read_one(tmp_path / "lib.o").system == "freebsd"


def test_a_file_cut_short_says_what_is_missing(tmp_path):
    data = without_sections(pair(tmp_path, "x86_64-linux-gnu")[0]).read_bytes()
    for size, message in [(20, "is cut short in its header"), (100, "program headers past"), (700, "a segment past")]:
        with pytest.raises(FormatError, match=message):
            read_binary(io.BytesIO(data[:size]))


@linux_only
def test_memory_does_not_grow_with_the_library(tmp_path):
    names = [f"symbol_{number}_{'x' * 200}" for number in range(100_000)]
    write(tmp_path, {"many.s": ".data\n" + "".join(f".globl {name}\n{name}: .byte 0\n" for name in names)})
    library = compile_c(tmp_path / "lib.so", ANSWER, "native", tmp_path / "many.s", "-s")
    tracemalloc.start()
    try:
        found = read_one(library, "symbol_777")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found.exports == {name for name in names if name.startswith("symbol_777")}
    assert peak < library.stat().st_size / 4
    assert read_one(library, "symbol_").exports == set(names)


@pytest.mark.parametrize("content", [b"", b"\x7fEL", b"#!/bin/sh\n", b"!<arch>\n", bytes(5000)])
def test_other_files_are_not_binaries(content):
    assert not is_binary(content[:4096])
    assert read_binary(io.BytesIO(content)) == ()
