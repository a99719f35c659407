import io
import struct

import pefile
import pytest

from kit import linux_only, only, run
from kit.compilers import compile_c, import_library, link_dll, read_one
from provisor.formats.archive import FormatError
from provisor.formats.binaries import is_binary, read_binary
from provisor.formats.binary import Need

ANSWER = "__declspec(dllexport) int answer(void) { return 42; }"
USER = """
    __declspec(dllimport) int now(void), numbered(void), later(void);
    __declspec(dllexport) int use(void) { return now() + numbered() + later(); }
"""
TARGETS = {"x86_64-windows-gnu": "x86_64", "x86-windows-gnu": "i686", "aarch64-windows-gnu": "aarch64"}


@pytest.mark.parametrize(("target", "machine"), TARGETS.items())
def test_imports_delay_imports_and_exports(tmp_path, target, machine):
    first = import_library(tmp_path, "First.dll", "now", "numbered @7 NONAME", target=target)
    second = import_library(tmp_path, "second.dll", "later", target=target)
    path = link_dll(tmp_path / "user.dll", USER, first, second, "/delayload:second.dll", target=target)
    found = read_one(path, "")
    assert (found.format, found.machine, found.kind, found.system) == ("pe", machine, "library", "windows")
    assert found.needs == (Need("First.dll"), Need("second.dll", optional=True))
    assert (found.soname, found.exports, found.imports) == ("user.dll", {"use"}, {"now", "later"})
    assert (found.managed, found.executable_stack, found.debug_size) == (False, None, 0)
    assert (read_one(path, "la").exports, read_one(path, "la").imports) == (set(), {"later"})
    assert (read_one(path).needs, read_one(path).imports) == (found.needs, set())


@pytest.mark.parametrize("target", TARGETS)
def test_executables_and_libraries(tmp_path, target):
    source = "int now(void); int use(void) { return now(); }"
    needed = import_library(tmp_path, "first.dll", "now", target=target)
    library = read_one(compile_c(tmp_path / "user.pyd", source, target, needed), "use")
    assert (library.kind, library.needs, library.exports) == ("library", (Need("first.dll"),), {"use"})
    assert read_one(compile_c(tmp_path / "main.exe", source, target, needed, program=True)).kind == "program"


def test_debug_sections_have_long_names(tmp_path):
    path = link_dll(tmp_path / "lib.dll", ANSWER, "/debug:dwarf")
    sections = pefile.PE(data=path.read_bytes()).sections
    assert read_one(path).debug_size == sum(one.Misc_VirtualSize for one in sections if one.Name.startswith(b"/")) > 0


@linux_only
def test_a_separate_debug_file(tmp_path):
    path = link_dll(tmp_path / "lib.dll", ANSWER, "/debug:dwarf")
    run("objcopy", "--only-keep-debug", path, tmp_path / "lib.debug")
    found = read_one(tmp_path / "lib.debug", "")
    assert (found.kind, found.debug_size) == ("object", read_one(path).debug_size)


def test_managed_assemblies(dotnet):
    root = dotnet["DOTNET_ROOT"]
    portable = read_one(only(root, "packs/Microsoft.NETCore.App.Ref/*/ref/*/System.Runtime.dll"))
    assert (portable.managed, portable.machine, portable.kind) == (True, "any", "library")
    # The runtime's own assemblies are compiled ahead of time, for the same system as its host executable.
    compiled = read_one(only(root, "shared/Microsoft.NETCore.App/*/System.Private.CoreLib.dll"))
    host = read_one(next(path for path in (root / "dotnet", root / "dotnet.exe") if path.exists()))
    assert (compiled.managed, compiled.machine, compiled.system) == (True, host.machine, host.system)


@pytest.mark.parametrize(("flags", "machine"), [(0x3, "i686"), (0x20003, "any"), (0x0, "i686")])
def test_an_assembly_can_insist_on_32_bits(dotnet, flags, machine):
    path = only(dotnet["DOTNET_ROOT"], "packs/Microsoft.NETCore.App.Ref/*/ref/*/System.Memory.dll")
    image = pefile.PE(data=path.read_bytes(), fast_load=True)
    image.set_dword_at_rva(image.OPTIONAL_HEADER.DATA_DIRECTORY[14].VirtualAddress + 16, flags)
    assert read_binary(io.BytesIO(image.write()))[0].machine == machine


def test_text_that_starts_like_an_executable():
    text = b"MZ is the country code of Mozambique.\n" * 200
    assert not is_binary(text[:4096])
    assert not is_binary(b"MZ")
    assert read_binary(io.BytesIO(text)) == ()


@pytest.mark.parametrize("offset", [0, 128, 5000, 60000])
def test_a_dos_executable_is_none_of_the_formats(offset):
    assert read_binary(io.BytesIO(struct.pack("<2s58xI8000x", b"MZ", offset))) == ()


def test_a_file_cut_short(tmp_path):
    data = link_dll(tmp_path / "lib.dll", ANSWER).read_bytes()
    assert is_binary(data[:64])
    with pytest.raises(FormatError, match="has a section past the end of the file"):
        read_binary(io.BytesIO(data[:1030]))
