"""Wheels that are generated, for sizes that no public one has."""

import random
import struct
import sysconfig
from collections.abc import Mapping
from pathlib import Path

from harness import untimed

from provisor.formats.wheel import WheelName, write_wheel

_MEGABYTE = 10**6


def _wheel(folder: Path, project: str, members: Mapping[str, Path | bytes]) -> Path:
    name = WheelName(project, "1.0", ("py3",), ("none",), ("manylinux_2_28_x86_64",))
    metadata = f"Metadata-Version: 2.4\nName: {project}\nVersion: 1.0\nDescription-Content-Type: text/plain\n\nMade.\n"
    described = {
        f"{name.stem}.dist-info/METADATA": metadata.encode(),
        f"{name.stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {name.tags[0]}\n".encode(),
    }
    return write_wheel(folder, name, {**members, **described}, 0)


def _library(folder: Path, source: str) -> Path:
    (folder / "made.c").write_text(f"#include <stdio.h>\nint made(void) {{ return getchar(); }}\n{source}\n")
    untimed("cc", "-shared", "-fPIC", "made.c", "-o", "libmade.so", cwd=folder)
    return folder / "libmade.so"


def wheel_of_files(folder: Path, count: int) -> Path:
    """Each file is 200 to 4,000 bytes of Python's own source. One library makes auditwheel take the wheel."""
    source = b"".join(path.read_bytes() for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))
    dice, project = random.Random(0), f"files{count}"
    starts = (dice.randrange(len(source) - 4000) for _ in range(count - 1))
    members: dict[str, Path | bytes] = {
        f"{project}/part_{number // 100}/module_{number}.py": source[start : start + dice.randint(200, 4000)]
        for number, start in enumerate(starts)
    }
    return _wheel(folder, project, {**members, f"{project}/libmade.so": _library(folder, "")})


def wheel_with_library(folder: Path, megabytes: int) -> Path:
    """A real library whose fatbin section is moved to its end and filled with entries that deflate to a tenth."""
    marker = b"GPU code is here"
    section = f'__attribute__((section(".nv_fatbin"))) const char code[{len(marker)}] = "{marker.decode()}";'
    library = _library(folder, section)
    small, dice = library.read_bytes(), random.Random(0)
    before, after = (small.index(marker), len(marker)), (len(small), megabytes * _MEGABYTE)
    head, found, tail = small.rpartition(struct.pack("<2Q", *before))
    assert found, "the section's header gives its offset and size"
    container = struct.pack("<I2HQ", 0xBA55ED50, 1, 16, _MEGABYTE - 16)
    entry = struct.pack("<2HIQ12xI32x", 2, 0x101, 64, _MEGABYTE - 80, 80)
    with library.open("wb") as file:
        file.write(head + struct.pack("<2Q", *after) + tail)
        for number in range(megabytes):
            file.seek(len(small) + number * _MEGABYTE)  # The zeros between are holes, which take no disk.
            file.write(container + entry + dice.randbytes(_MEGABYTE // 10))
        file.truncate(sum(after))
    try:
        return _wheel(folder, f"library{megabytes}", {f"library{megabytes}/libmade.so": library})
    finally:
        library.unlink()
