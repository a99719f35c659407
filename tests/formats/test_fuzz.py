"""Corrupt binaries are read or refused, in bounded work. A failure names the seed that repeats it."""

import io
import random
import struct
from collections import Counter

import pytest

from kit import linux_only, write
from kit.compilers import THREE_GPUS, compile_c, compile_cuda, embed_fatbin, import_library, link_dll, universal
from provisor.formats.archive import CHUNK, FormatError
from provisor.formats.binaries import read_binary

pytestmark = linux_only

BASE = "int answer(void) { return 42; }"
USER = "int answer(void), later(void); int use(void) { return answer() + later(); }"
SAMPLES = ["elf64", "elf32-big", "elf-bare", "pe32", "pe64", "macho", "universal", "elf-fatbin", "pe-fatbin"]


class Metered(io.BytesIO):
    def __init__(self, data):
        super().__init__(data)
        self.left = CHUNK + 16 * len(data)

    def read(self, size=-1):
        assert 0 <= size <= 2 * CHUNK, f"one read of {size} bytes"
        self.left -= max(size, 1)
        assert self.left >= 0, "read far more than the file holds"
        return super().read(size)


def elf(folder, target, *flags):
    script = write(folder, {"versions": "ONE { global: *; };"}) / "versions"
    shared = ["-nostdlib", f"-Wl,--version-script={script}", "-Wl,-z,max-page-size=4096"]
    base = compile_c(folder / "libbase.so", BASE, target, *shared, "-Wl,-soname,libbase.so")
    return compile_c(folder / "user.so", USER, target, *shared, base, "-Wl,-rpath,$ORIGIN", *flags).read_bytes()


def pe(folder, target):
    first = import_library(folder, "first.dll", "answer", target=target)
    second = import_library(folder, "second.dll", "later", target=target)
    flags = ["/delayload:second.dll", "/debug:dwarf"]
    return link_dll(folder / "user.dll", USER, first, second, *flags, target=target).read_bytes()


@pytest.fixture(scope="module")
def samples(tmp_path_factory, cuda):
    folder = tmp_path_factory.mktemp("samples")
    flags = ["-Wl,-undefined,dynamic_lookup", "-Wl,-rpath,@loader_path"]
    thin = [compile_c(folder / cpu, USER, f"{cpu}-macos.11.0", *flags) for cpu in ("x86_64", "aarch64")]
    fatbin = compile_cuda(folder / "fatbin", cuda, "-fatbin", "-Xfatbin=-compress-all", *THREE_GPUS).read_bytes()
    bare = elf(folder, "native", "-Wl,--hash-style=gnu")
    return {
        "elf64": elf(folder, "x86_64-linux-gnu", "-g", "-Wl,--build-id"),
        "elf32-big": elf(folder, "powerpc-linux-musleabi"),
        "elf-bare": bare[:40] + bytes(8) + bare[48:],
        "pe32": pe(folder, "x86-windows-gnu"),
        "pe64": pe(folder, "x86_64-windows-gnu"),
        "macho": thin[0].read_bytes(),
        "universal": universal(folder / "both", *thin).read_bytes(),
        "elf-fatbin": embed_fatbin(folder / "gpu.so", fatbin * 2).read_bytes(),
        "pe-fatbin": embed_fatbin(folder / "gpu.dll", fatbin * 2, "x86_64-windows-gnu").read_bytes(),
    }


def places_read(data):
    """Damage anywhere else, such as in code or padding, would test nothing."""
    places = set()

    class Traced(io.BytesIO):
        def read(self, size=-1):
            places.update(range(self.tell(), self.tell() + min(size, 512)))
            return super().read(size)

    assert read_binary(Traced(data), ("",))
    return sorted(places)


def corrupt(original, places, chance):
    data = bytearray(original)
    for at in chance.choices(places, k=chance.choice([1, 1, 2, 4, 16])):
        if chance.random() < 0.4:
            data[at] ^= 1 << chance.randrange(8)
            continue
        width = chance.choice([1, 2, 4, 8])
        top = 1 << 8 * width
        value = chance.choice([0, 1, top - 1, top - 8, top // 2, top // 2 - 1, len(data), chance.choice(places)])
        at -= at % width
        data[at : at + width] = (value % top).to_bytes(width, chance.choice(["little", "big"]))
    return bytes(data[: chance.choice(places)] if chance.random() < 0.1 else data)


def outcomes(original, seeds):
    places, seen = places_read(original), Counter()
    for seed in seeds:
        try:
            read_binary(Metered(corrupt(original, places, random.Random(seed))), ("",))
            seen["read"] += 1
        except FormatError as error:
            seen[str(error)] += 1
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    return seen


@pytest.mark.parametrize("name", SAMPLES)
def test_corruption_is_read_or_refused(samples, name):
    seen = outcomes(samples[name], range(2000))
    assert seen["read"] > 0
    assert len(seen) > 8, "the damage does not get past the first checks"


@pytest.mark.slow
@pytest.mark.parametrize("name", SAMPLES)
def test_long_run_of_corruption_is_read_or_refused(samples, name):
    seen = outcomes(samples[name], range(2000, 42_000))
    assert seen["read"] > 0
    assert len(seen) > 12, "the damage does not get past the first checks"


def test_names_that_share_their_bytes_cannot_multiply_the_work():
    count, text = 20_000, b"_" * 200_000
    symbols = b"".join(struct.pack("<IBBHQ", offset, 0x0F, 1, 0, 0) for offset in range(count))
    header = struct.pack("<8I", 0xFEEDFACF, 0x100000C, 0, 6, 1, 24, 0, 0)
    command = struct.pack("<6I", 2, 24, 56, count, 56 + len(symbols), len(text))
    data = header + command + symbols + text
    assert read_binary(Metered(data))[0].exports == set()
    with pytest.raises(FormatError, match="has tables that overlap"):
        read_binary(Metered(data), ("other",))
    with pytest.raises(FormatError, match="MiB of names"):
        read_binary(Metered(data + bytes(16 * CHUNK)), ("",))
