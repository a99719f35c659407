"""Merging NuGet packages that other tools wrote."""

import struct

import pytest

import provisor
from kit import members
from kit.packages import nupkg


def patched_pair(folder, local_offset, value):
    """Two platforms' packages, in whose headers one 16-bit field is set to `value`."""
    for rid in ("linux-x64", "win-x64"):
        path = nupkg(folder / rid, {f"runtimes/{rid}/native/library": rid})
        data = bytearray(path.read_bytes())
        for magic, offset in ((b"PK\3\4", local_offset), (b"PK\1\2", local_offset + 2)):
            for at in [at for at in range(len(data)) if data.startswith(magic, at)]:
                struct.pack_into("<H", data, at + offset, value)
        path.write_bytes(data)
    return [folder / "linux-x64", folder / "win-x64"]


@pytest.mark.parametrize("date", [0, 0xFFFF])
def test_an_invalid_date_is_accepted(tmp_path, date):
    (merged,) = provisor.merge(patched_pair(tmp_path, 12, date), tmp_path / "out")
    assert members(merged)["runtimes/win-x64/native/library"] == b"win-x64"


@pytest.mark.parametrize(
    ("offset", "value"), [(4, 99), (6, 1), (8, 9), (14, 0)], ids=["version", "encrypted", "method", "crc"]
)
def test_an_unreadable_package_is_named(tmp_path, offset, value):
    with pytest.raises(provisor.ProvisorError, match=r"linux-x64.Demo\.1\.0\.0\.nupkg is corrupt"):
        provisor.merge(patched_pair(tmp_path, offset, value), tmp_path / "out")
