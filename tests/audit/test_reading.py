"""Reading on several threads, once for a shared library, and with GPU code left out of the spool."""

import io
import random
import struct
import threading
import zipfile
import zlib

import pytest

import provisor
from kit import linux_only
from kit.compilers import compile_c
from kit.packages import MODULE, errors, found, read_artifact, wheel, write_zip
from provisor.audit import members
from provisor.audit.members import ReadOptions, get_symbol_prefixes
from provisor.audit.reading import read_artifacts
from provisor.formats.archive import CHUNK, FormatError
from provisor.formats.binaries import read_binary
from provisor.formats.region import SkippedError, SkippingSpool
from provisor.formats.zip_reader import ZipReader
from provisor.support.events import Reporter

NOISE = random.Random(0).randbytes(CHUNK // 2)


def entry_header(size, architecture=80):
    return struct.pack("<2HIQ12xI32x", 2, 0x101, 64, size, architecture)


def container_header(size):
    return struct.pack("<I2HQ", 0xBA55ED50, 1, 16, size)


def fatbin(*sizes):
    entries = b"".join(entry_header(size, 80 + index) + bytes(size) for index, size in enumerate(sizes))
    return container_header(len(entries)) + entries


def library(folder, section, content):
    (folder / "content").write_bytes(content)
    source = f'{MODULE} __asm__(".section {section},\\"a\\"\\n.incbin \\"{folder / "content"}\\"\\n.text");'
    return compile_c(folder / "libgpu.so", source, "native", "-Wl,--no-as-needed", "-lm").read_bytes()


@pytest.fixture
def inflated(monkeypatch):
    """The names of the members that are inflated, once for each time."""
    names, unpacked = [], ZipReader._inflate
    monkeypatch.setattr(ZipReader, "_inflate", lambda self, header: names.append(header.text) or unpacked(self, header))
    return names


@linux_only
def test_the_spool_drops_gpu_code_wherever_the_chunks_end(tmp_path):
    data = library(tmp_path, ".nv_fatbin", b"".join(fatbin(90_000, 8, 70_000) + bytes(8 * n) for n in range(5)))
    expected, dice = read_binary(io.BytesIO(data), ("",)), random.Random(0)
    assert [code.count for code in expected[0].gpu] == [5, 5, 5]
    for longest in (30, 100, 5000, 10**5, 10**6):
        spool, source = SkippingSpool(file := io.BytesIO()), io.BytesIO(data)
        while chunk := source.read(dice.randint(longest // 3, longest)):
            spool.write(chunk)
        assert read_binary(spool, ("",)) == expected
        # A container whose first bytes are split between two chunks is kept.
        assert len(file.getvalue()) < len(data) / (10 if longest > 100 else 1)


def test_the_spool_gives_the_right_bytes_or_none():
    dice, refused = random.Random(1), 0
    parts = [fatbin(9000, 20_000), fatbin(9000)[:100], container_header(2**63), NOISE[:777], entry_header(2**40)]
    for _ in range(200):
        data = b"".join(dice.choices(parts, k=6))
        spool, step = SkippingSpool(io.BytesIO()), dice.choice([50, 4096, 10**6])
        for at in range(0, len(data), step):
            spool.write(data[at : at + step])
        for _ in range(20):
            at, size = spool.seek(dice.randrange(len(data) + 9)), dice.randrange(600)
            try:
                assert spool.read(size) == data[at : at + size]
            except SkippedError:
                refused += 1
    assert 0 < refused < 4000


@linux_only
@pytest.mark.parametrize(("section", "times"), [(".nv_fatbin", 1), (".rodata", 2)])
def test_a_library_is_read_again_only_if_its_tables_were_taken_for_gpu_code(section, times, tmp_path, inflated):
    unending = container_header(2**40) + entry_header(2**39) + bytes(5 * CHUNK)
    data = library(tmp_path, section, fatbin(5 * CHUNK) if times == 1 else unending)
    member = read_artifact(wheel(tmp_path, {"demo/libgpu.so": data})).files["demo/libgpu.so"]
    assert member.binaries == read_binary(io.BytesIO(data), get_symbol_prefixes())
    assert "libm.so.6" in [need.name for need in member.binaries[0].needs]
    assert inflated.count("demo/libgpu.so") == times


def test_a_shared_member_is_inflated_once_and_a_corrupt_copy_is_still_found(tmp_path, inflated):
    paths = [wheel(tmp_path, {f"demo/{n}.bin": NOISE}, tag=f"py3{n}-none-any") for n in range(12)]
    data = bytearray(paths[5].read_bytes())
    data[len(data) // 2] ^= 1
    paths[5].write_bytes(data)
    report = provisor.validate(paths)
    faults = [(item.rule, item.artifact, item.member) for item in report.findings if item.severity == "error"]
    assert faults == [("archive-corrupt", str(paths[5]), "demo/5.bin")]
    assert sorted(name for name in inflated if name.endswith(".bin")) == ["demo/0.bin", "demo/5.bin"]


def test_a_shared_member_gets_the_hash_that_each_record_asks_for(tmp_path):
    kinds = ("sha256", "sha512")
    assert found(*(wheel(tmp_path / kind, {"demo/a.bin": NOISE}, hashed=kind) for kind in kinds)) == set()


def test_a_diff_tells_large_members_apart_even_when_their_checksums_agree(tmp_path):
    def ending_in_its_crc(start):
        """Any data followed by its own CRC has one and the same CRC."""
        data = start + bytes(9 * CHUNK)
        return data + struct.pack("<L", zlib.crc32(data))

    one, twin, plain = ending_in_its_crc(b"a"), ending_in_its_crc(b"b"), bytes(9 * CHUNK)
    assert zlib.crc32(one) == zlib.crc32(twin)
    settings = {"compression": zipfile.ZIP_DEFLATED}
    old = write_zip(tmp_path / "a.zip", {"same": plain, "forged": one, "other": plain + b"1"}, **settings)
    new = write_zip(
        tmp_path / "b.zip", {"same": plain, "forged": twin, "other": plain + b"2"}, compresslevel=1, **settings
    )
    assert [change.path for change in provisor.diff(old, new).packages[0].changed] == ["forged", "other"]


class Unseekable(io.BytesIO):
    def seek(self, *arguments):
        raise OSError


def test_one_thread_and_many_find_the_same(tmp_path):
    paths = []
    for number in range(10):
        with zipfile.ZipFile(stream := Unseekable(), "w", zipfile.ZIP_DEFLATED) as archive:
            for index in range(12):
                archive.writestr(f"{index}.bin", NOISE[number % 3 : index * 45_000])
        paths.append(tmp_path / f"{number}.zip")
        paths[-1].write_bytes(stream.getvalue().replace(NOISE[300_000:300_008], bytes(8), number % 2))
    one, many = (read_artifacts(paths, ReadOptions(), Reporter(), threads=threads) for threads in (1, 8))
    assert one == many == [read_artifact(path) for path in paths]
    assert [bool(artifact.first_error) for artifact in many] == [False, True] * 5
    assert [warning.member for warning in many[0].archive_warnings] == [f"{index}.bin" for index in range(12)]


@pytest.mark.parametrize("fault", ["none", "flipped", "shorter", "longer"])
def test_a_member_that_takes_two_threads_leaves_none_behind(fault, tmp_path):
    size, before = 40 * CHUNK, set(threading.enumerate())
    path = write_zip(
        tmp_path / "a.zip", {"a": NOISE[:1024] * (size // 1024)}, compression=zipfile.ZIP_DEFLATED, compresslevel=1
    )
    data = path.read_bytes()
    if fault == "flipped":
        path.write_bytes(data[:9000] + bytes([data[9000] ^ 85]) + data[9001:])
    elif fault != "none":
        claimed = 33 * CHUNK if fault == "shorter" else size + 1
        path.write_bytes(data.replace(struct.pack("<L", size), struct.pack("<L", claimed)))
    assert found(path) == (set() if fault == "none" else errors("archive-corrupt"))
    assert set(threading.enumerate()) <= before


def test_what_zlib_refuses_is_refused_before_the_checksum_is_looked_at(tmp_path):
    """ISA-L inflates some of these, and pip cannot."""
    content = bytes(random.Random(2).choices(range(200), [1 / (n + 1) for n in range(200)], k=3000))
    whole = write_zip(tmp_path / "a.zip", {"a": content}, compression=zipfile.ZIP_DEFLATED).read_bytes()
    refused = 0
    for bit in range(31 * 8, 120 * 8):
        data = bytearray(whole)
        data[bit // 8] ^= 1 << bit % 8
        try:
            zlib.decompress(data[31:], -zlib.MAX_WBITS)
        except zlib.error:
            refused += 1
            with pytest.raises(FormatError, match=r"cannot be inflated|cut short|bytes long"):
                list(ZipReader(io.BytesIO(data)).entries[0].chunks())
    assert refused > 100


def test_a_directory_of_several_blocks(tmp_path):
    names = [f"{'long' * 100}/{number}" for number in range(5000)]
    assert list(read_artifact(write_zip(tmp_path / "a.zip", dict.fromkeys(names, ""))).files) == names


class Watcher(Reporter):
    def __init__(self):
        self.seen = []

    def progress(self, done, total, text):
        self.seen.append((done, total, text, threading.current_thread()))


@pytest.mark.parametrize("command", ["validate", "inspect", "diff"])
def test_progress_is_in_bytes_and_on_the_callers_thread(command, tmp_path):
    files = {f"demo/{number}.bin": NOISE[number : number + 500] for number in range(1600)}
    paths = [wheel(tmp_path / side, files) for side in "ab"[: 2 if command == "diff" else 1]]
    getattr(provisor, command)(*paths, reporter=(watcher := Watcher()))
    done = [event[0] for event in watcher.seen]
    total = sum(path.stat().st_size for path in paths)
    assert {event[1:] for event in watcher.seen} == {(total, f"bytes of {paths[0].name}", threading.current_thread())}
    assert done == sorted(done)
    assert done[0] < total / 4 < total / 2 < done[-1] <= total


def test_an_interrupt_ends_the_work_on_other_threads(tmp_path, monkeypatch):
    class Interrupted(Reporter):
        def progress(self, done, total, text):
            is_reading.wait()
            raise KeyboardInterrupt

    def unending(*arguments):
        is_reading.set()
        while True:
            yield b"a"

    is_reading, before = threading.Event(), set(threading.enumerate())
    path = write_zip(tmp_path / "a.zip", {"a": bytes(5 * CHUNK)})
    monkeypatch.setattr(ZipReader, "_chunks", unending)
    with pytest.raises(KeyboardInterrupt):
        read_artifacts([path], ReadOptions(), Interrupted(), threads=2)
    assert set(threading.enumerate()) <= before


@linux_only
def test_streaming_finds_what_reading_whole_does_in_corrupt_libraries(tmp_path, monkeypatch):
    whole, dice, corrupt = library(tmp_path, ".nv_fatbin", fatbin(9000, 9000) * 2), random.Random(3), {}
    headers = [at for at in range(len(whole)) if whole.startswith((b"\x50\xed\x55\xba", b"\2\0\1\1"), at)]
    for number in range(300):
        data = bytearray(whole)
        for _ in range(dice.randint(1, 3)):
            at = dice.choice([*headers, 16, len(whole) - dice.randrange(48, 1500)]) + dice.randrange(48)
            data[at] = dice.randrange(256)
        corrupt[f"lib{number}.so"] = bytes(data)
    expected = read_artifact(path := write_zip(tmp_path / "a.zip", corrupt))
    monkeypatch.setattr(members, "_SPOOLED_IN_MEMORY", 0)
    assert read_artifact(path) == expected
    assert 30 < sum(bool(member.binary_error) for member in expected.members) < 270
