"""Corrupt packages give findings, through the whole validator, and nothing else."""

import random
import tarfile

import pytest

import provisor
from kit import linux_only, members
from kit.compilers import compile_c
from kit.packages import LINUX, MODULE, nupkg, wheel, write_zip

pytestmark = linux_only
METADATA = 'Requires-Python: >=3.9\nRequires-Dist: nvidia-cuda-runtime>=13,<14; extra == "cuda"\nLicense-File: A\nDescription-Content-Type: text/x-rst\n\nA\n=\n'


def corrupt(data, dice):
    data = bytearray(data)
    for _ in range(dice.randint(1, 4)):
        at = dice.randrange(len(data) + 1) if dice.random() < 0.5 else max(0, len(data) - dice.randrange(600))
        new = dice.choice([b"", b"\xff" * 4, bytes(4), b"\n", b"9" * 12, dice.randbytes(1), dice.randbytes(2)])
        data[at : at + dice.choice([len(new), len(new), 0, 7])] = new
    return bytes(data)


@pytest.mark.parametrize("rounds", [150, pytest.param(6000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["wheel", "nuget", "sdk"])
def test_corruption_outside_and_inside(kind, rounds, tmp_path):
    module = compile_c(tmp_path / "ext.so", MODULE, "native", "-Wl,-rpath,$ORIGIN,--no-as-needed", "-lm", "-s")
    if kind == "wheel":
        path = wheel(tmp_path, {"demo/ext.abi3.so": module}, tag=f"cp39-abi3-{LINUX}", metadata=METADATA)
    elif kind == "nuget":
        dependencies = '<dependencies><group><dependency id="A" version="1"/></group></dependencies>'
        path = nupkg(tmp_path, {"runtimes/linux-x64/native/liba.so": module}, metadata=dependencies)
    else:
        with tarfile.open(path := tmp_path / "sdk.tar.gz", "w:gz") as archive:
            archive.add(module, "sdk/lib/liba.so")
    whole, dice, refused = path.read_bytes(), random.Random(kind), 0
    files = {} if kind == "sdk" else members(path)
    for _ in range(rounds):
        if files and dice.random() < 0.5:
            name = dice.choice(sorted(files))
            write_zip(path, files | {name: corrupt(files[name], dice)})
        else:
            path.write_bytes(corrupt(whole, dice))
        refused += not provisor.validate(path).ok
    assert refused > rounds / 2
