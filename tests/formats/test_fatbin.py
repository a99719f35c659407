import io
from collections import Counter

import pytest

from kit import linux_only, run
from kit.compilers import THREE_GPUS, compile_cuda, embed_fatbin, gpu_listing, read_one
from provisor.formats.archive import FormatError
from provisor.formats.binaries import read_binary

pytestmark = linux_only


def counts(binary):
    return {(code.kind, code.architecture): code.count for code in binary.gpu}


@pytest.fixture(scope="module")
def fatbin(tmp_path_factory, cuda):
    return compile_cuda(tmp_path_factory.mktemp("gpu") / "kernel.fatbin", cuda, "-fatbin", *THREE_GPUS)


@pytest.mark.parametrize("flag", ["-Xfatbin=-compress=false", "-Xfatbin=-compress-all"])
def test_a_library_contains_what_cuobjdump_lists(tmp_path, cuda, flag):
    library = compile_cuda(tmp_path / "lib.so", cuda, *THREE_GPUS, flag)
    found = read_one(library)
    assert list(counts(found)) == [(kind, name) for name in ("80", "90a", "100f") for kind in ("sass", "ptx")]
    # cuobjdump leaves the "f" out of the name of a cubin.
    named = Counter({(kind, name.removesuffix("f")): count for (kind, name), count in counts(found).items()})
    assert named == gpu_listing(library)


def test_relocatable_code_is_not_counted_twice(tmp_path, cuda):
    library = compile_cuda(tmp_path / "lib.so", cuda, "-rdc=true", "-arch=sm_80")
    assert "__nv_relfatbin" in run("readelf", "-SW", library).stdout
    assert counts(read_one(library)) == gpu_listing(library) == {("sass", "80"): 1}


def test_code_for_link_time_optimisation(tmp_path, cuda):
    fatbin = compile_cuda(tmp_path / "lto.fatbin", cuda, "-fatbin", "-rdc=true", "-gencode=arch=compute_80,code=lto_80")
    assert counts(read_one(embed_fatbin(tmp_path / "lib.so", fatbin.read_bytes()))) == {("lto", "80"): 1}


@pytest.mark.parametrize("target", ["x86_64-linux-gnu", "x86_64-windows-gnu"])
def test_sizes_add_up_across_padded_containers(tmp_path, fatbin, target):
    data = fatbin.read_bytes()
    found = read_one(embed_fatbin(tmp_path / "lib.bin", data + bytes(1000) + data + bytes(8), target))
    assert [code.count for code in found.gpu] == [2] * 6
    assert sum(code.size for code in found.gpu) == 2 * (len(data) - 16)


def test_a_cubin_is_not_for_the_system_loader(tmp_path, cuda):
    found = read_one(compile_cuda(tmp_path / "kernel.cubin", cuda, "-cubin"), "")
    assert (found.machine, found.kind, found.needs) == ("cuda", "object", ())


@pytest.mark.parametrize(
    ("at", "value", "message"),
    [
        (0, b"XXXX", "has a corrupt fatbin header"),
        (8, b"\xff" * 8, "has a fatbin past the end"),
        (20, bytes(12), "has a corrupt fatbin entry"),
        (24, b"\xff" * 8, "has a corrupt fatbin entry"),
    ],
)
def test_corruption(tmp_path, fatbin, at, value, message):
    data = bytearray(fatbin.read_bytes())
    data[at : at + len(value)] = value
    with pytest.raises(FormatError, match=message):
        read_binary(io.BytesIO(embed_fatbin(tmp_path / "lib.so", data).read_bytes()))
