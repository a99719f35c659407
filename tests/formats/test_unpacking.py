import io
import os
import tarfile
import zipfile

import pytest

from provisor.formats.archive import FormatError
from provisor.formats.unpacking import unpack
from provisor.formats.writing import write_tar, write_zip

MEMBERS = {"top/run": b"#!/bin/sh\n", "top/data": bytes(range(256)) * 400}
WRITERS = {"zip": lambda path: write_zip(path, MEMBERS, 0), "tar": lambda path: write_tar(path, MEMBERS, {}, 0)}


@pytest.mark.parametrize("kind", WRITERS)
def test_either_kind_is_told_by_its_content_and_half_of_one_is_refused(tmp_path, kind):
    WRITERS[kind](archive := tmp_path / "archive")
    unpack(archive, tmp_path / "out")
    assert {name: (tmp_path / "out" / name).read_bytes() for name in MEMBERS} == MEMBERS
    assert [os.access(tmp_path / "out" / name, os.X_OK) for name in MEMBERS] == [True, os.name == "nt"]
    archive.write_bytes(archive.read_bytes()[: archive.stat().st_size // 2])
    with pytest.raises(FormatError):
        unpack(archive, tmp_path / "half")


def test_a_method_that_python_lacks_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a", "x")
        archive.infolist()[0].compress_type = 9
    with pytest.raises(FormatError, match="compression method"):
        unpack(tmp_path / "a.zip", tmp_path / "out")


def test_no_member_lands_outside(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../outside"), io.BytesIO())
    with pytest.raises(FormatError, match="outside"):
        unpack(tmp_path / "a.tar", tmp_path / "out")
    assert not (tmp_path / "outside").exists()
