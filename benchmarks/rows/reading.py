"""Validating and comparing."""

import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from harness import BenchmarkError, Side, row
from inputs import BIG_LIBRARY, big_wheel, corpus_wheels, emptied, from_pypi, next_big_wheel
from made import wheel_of_files, wheel_with_library
from targets import faster, flat_memory, in_proportion, within

# The least that any reader of the library must do: no checksum, no hash, and nothing kept.
INFLATE = """
import struct, sys, zipfile
from isal.igzip_lib import DECOMP_DEFLATE, IgzipDecompressor

member = zipfile.ZipFile(sys.argv[1]).getinfo(sys.argv[2])
with open(sys.argv[1], "rb") as file:
    file.seek(member.header_offset + 26)
    file.seek(sum(struct.unpack("<2H", file.read(4))), 1)
    inflater, size = IgzipDecompressor(DECOMP_DEFLATE), 0
    while not inflater.eof:
        size += len(inflater.decompress(file.read(1 << 18) if inflater.needs_input else b"", 1 << 20))
assert size == member.file_size
"""


def _says(*phrases: str) -> Callable[[str], None]:
    """A checker's exit code does not tell a finding from a crash."""

    def check(output: str) -> None:
        if "Traceback" in output or not all(phrase in output for phrase in phrases):
            raise BenchmarkError(f"expected {phrases} and no traceback, in:\n{output[-3000:]}")

    return check


def _validate(work: Path, wheels: Sequence[Path], label: str = "`validate`") -> Side:
    return Side(
        label,
        [["provisor", "validate", *wheels]],
        reset=lambda: emptied(work / "cache"),
        check=_says(*(wheel.name for wheel in wheels)),
        env={"PROVISOR_CACHE_DIR": str(work / "cache")},
        codes=(0, 1),
    )


def _chain(work: Path, wheels: Sequence[Path]) -> Side:
    """A tool that takes many wheels is started once."""
    commands = [
        *(["auditwheel", "show", wheel] for wheel in wheels),
        ["pydistcheck", *wheels],
        *(["wheel", "unpack", "--dest", work / "unpacked", wheel] for wheel in wheels),
        ["twine", "check", *wheels],
        ["check-wheel-contents", *wheels],
    ]
    check = _says("platform tag", "errors found while checking", "Unpacking to", "PASSED")
    return Side("the five checkers", commands, reset=lambda: emptied(work / "unpacked"), check=check, codes=(0, 1))


@row("validate-big", "Validating the big wheel", faster(12), within(1.6, of="floor"))
def validate_big(work: Path) -> dict[str, Side]:
    wheel = big_wheel()
    return {
        "ours": _validate(work, [wheel]),
        "floor": Side("inflating its library", [[sys.executable, "-c", INFLATE, wheel, BIG_LIBRARY]]),
        "peer": _chain(work, [wheel]),
    }


@row("validate-release", "Validating 14 public wheels together", faster(10))
def validate_release(work: Path) -> dict[str, Side]:
    """The healthy wheels for x86-64 Linux in the tests' corpus that are under 5 MB. Larger ones flatter Provisor."""
    projects = (
        "aiohttp cffi cryptography greenlet lightgbm ninja nvidia_cuda_runtime protobuf psutil psycopg2_binary "
        "pydantic_core shapely soundfile tokenizers"
    )
    wheels = [
        from_pypi(file, sha256)
        for file, sha256 in corpus_wheels("healthy")
        if re.search(r"manylinux\w+x86_64", file) and file.partition("-")[0] in projects.split()
    ]
    return {"ours": _validate(work, wheels), "peer": _chain(work, wheels)}


@row("validate-files", "Validating a wheel of 20,000 small files", faster(10))
def validate_files(work: Path) -> dict[str, Side]:
    wheels = [wheel_of_files(work, 20_000)]
    return {"ours": _validate(work, wheels), "peer": _chain(work, wheels)}


@row("validate-files-10x", "Validating a wheel of 200,000 small files", in_proportion(10, to="tenth"))
def validate_many_files(work: Path) -> dict[str, Side]:
    return {
        "ours": _validate(work, [wheel_of_files(work, 200_000)]),
        "tenth": _validate(work, [wheel_of_files(work, 20_000)], "20,000 files"),
    }


@row("validate-library-10x", "Validating a wheel with a 5 GB library", in_proportion(10, "tenth"), flat_memory("tenth"))
def validate_large_library(work: Path) -> dict[str, Side]:
    return {
        "ours": _validate(work, [wheel_with_library(work, 5000)]),
        "tenth": _validate(work, [wheel_with_library(work, 500)], "a 500 MB library"),
    }


@row("diff-big", "Comparing the big wheel with its next release, binaries included", faster(3))
def diff_big(work: Path) -> dict[str, Side]:
    old, new = big_wheel(), next_big_wheel()
    by_hand = [["unzip", "-q", old, "-d", "old"], ["unzip", "-q", new, "-d", "new"], ["diff", "-ru", "old", "new"]]
    return {
        "ours": Side("`diff`", [["provisor", "diff", old, new]], check=_says("1.17.1"), codes=(0, 1)),
        "peer": Side(
            "`unzip` twice and `diff -ru`",
            by_hand,
            reset=lambda: emptied(work / "old", work / "new"),
            check=_says("Binary files"),
            codes=(0, 1),
        ),
    }
