import re

import pytest

import provisor
from kit import corpus, linux_only, members, run
from kit.downloads import from_pypi

pytestmark = [pytest.mark.slow, linux_only]

PROJECTS = ("cryptography", "lightgbm", "orjson", "pillow", "pycryptodome", "pydantic_core", "pynacl", "shapely")
LISTED = {
    "AVX": r"\tv(mov|xor|add|zeroupper)",
    "AVX2": r"\tvp(add|sub|xor|and|shufb|cmpeq|broadcast)\w* [^\n]*%[yz]mm",
    "FMA": r"\tvfn?m(add|sub)",
    "BMI2": r"\t(mulx|rorx|shlx|shrx|sarx|pdep|pext|bzhi) ",
    "AVX-512": r"%zmm|%[xy]mm(1[6-9]|[23]\d)|{%k\d}|\tvpternlog",
    "POPCNT": r"\tpopcnt ",
}


@pytest.mark.parametrize(
    ("file", "sha256"),
    [
        pin
        for pin in corpus.wheels("healthy")
        if pin[0].startswith(PROJECTS) and re.search(r"manylinux\w+x86_64", pin[0])
    ],
    ids=lambda text: text[:24],
)
def test_the_sets_are_those_that_objdump_lists(tmp_path, file, sha256):
    path = from_pypi(file, sha256)
    contents = members(path)
    for binary in provisor.inspect(path)["binaries"]:
        (tmp_path / "binary").write_bytes(contents[binary["path"]])
        listing = run("objdump", "-d", "--no-show-raw-insn", tmp_path / "binary").stdout
        # objdump also decodes the tables in code sections, which yields a stray instruction or two.
        counts = {name: len(re.findall(pattern, listing)) for name, pattern in LISTED.items()}
        found = set(binary["instructions"]["sets"]) & LISTED.keys()
        assert {name for name in counts if counts[name] > 4} <= found, binary["path"]
        assert all(counts[name] for name in found), (binary["path"], counts, found)
