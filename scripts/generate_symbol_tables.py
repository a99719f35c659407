"""Writes the tables of the symbols that each system and each Python exports, in provisor/platforms/symbol_tables.

The names are read from Debian's and conda-forge's builds of the libraries, and from the stubs that zig carries.
It needs Linux with dpkg-deb, and downloads about 1 GB, which are kept in the folder that is given.
"""

import asyncio
import gzip
import json
import lzma
import os
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from email.parser import HeaderParser
from functools import cache
from pathlib import Path
from typing import Any
from urllib.request import urlopen, urlretrieve

from elftools.elf.elffile import ELFFile
from rattler import Gateway, RepoDataRecord
from rattler.package_streaming import extract
from uv import find_uv_bin

from provisor.formats.binaries import read_binary
from provisor.platforms.system_symbols import MUSL, TABLES
from provisor.platforms.systems import parse_symbol_version

DEBIAN = "http://deb.debian.org/debian"
# Debian's name for each machine, and the releases to read. The first gives glibc and the rest, and all give musl:
# musl 1.2.4 stopped exporting names such as open64, which its loader still resolves.
ARCHITECTURES = {
    "aarch64": ("arm64", "trixie", "bookworm"),
    "armv7l": ("armhf", "trixie", "bookworm"),
    "i686": ("i386", "trixie", "bookworm"),
    "ppc64le": ("ppc64el", "bookworm"),
    "riscv64": ("riscv64", "trixie"),
    "s390x": ("s390x", "bookworm"),
    "x86_64": ("amd64", "trixie", "bookworm"),
}
# The libraries that the manylinux policies allow, by package.
PACKAGES = {
    "libc6": r"ld-linux.*|ld64\.so\.\d|lib(c|m|mvec|anl|dl|rt|nsl|util|pthread|resolv)\.so\.\d",
    "libatomic1": r"libatomic\.so\.1",
    "libexpat1": r"libexpat\.so\.1",
    "libgcc-s1": r"libgcc_s\.so\.1",
    "libgl1": r"libGL\.so\.1",
    "libglib2.0-0": r"lib(glib|gobject|gthread)-2\.0\.so\.0",
    "libice6": r"libICE\.so\.6",
    "libsm6": r"libSM\.so\.6",
    "libstdc++6": r"libstdc\+\+\.so\.6",
    "libx11-6": r"libX11\.so\.6",
    "libxext6": r"libXext\.so\.6",
    "libxrender1": r"libXrender\.so\.1",
    "zlib1g": r"libz\.so\.1",
}
ZIG = "ziglang==0.15.2"
WINDOWS_LIBRARIES = r"advapi32|bcrypt|crypt32|gdi32|kernel32|ole32|oleaut32|shell32|user32|ws2_32|api-ms-win-crt-.*"
PYTHONS = {
    "linux-64": ("posix", "bin/python3.*"),
    "osx-arm64": ("posix", "bin/python3.*"),
    "win-64": ("windows", "python3[0-9]*.dll"),
}
Table = dict[str, dict[str, Any]]


def describe(names_by_label: dict[str, set[str]], needs: Iterable[str] = ()) -> dict[str, Any]:
    symbols = {label: " ".join(sorted(names)) for label, names in names_by_label.items()}
    return {"needs": sorted(needs), "symbols": symbols}


def list_exports(path: Path) -> set[str]:
    with path.open("rb") as file:
        return {name for binary in read_binary(file, ("",)) for name in binary.exports}


@cache
def list_debian_files(suite: str, architecture: str) -> dict[str, str]:
    with urlopen(f"{DEBIAN}/dists/{suite}/main/binary-{architecture}/Packages.xz") as response:
        stanzas = lzma.decompress(response.read()).decode().split("\n\n")
    wanted = tuple(f"Package: {name}{suffix}\n" for name in (*PACKAGES, "musl") for suffix in ("", "t64"))
    fields = (HeaderParser().parsestr(stanza) for stanza in stanzas if stanza.startswith(wanted))
    return {item["Package"].removesuffix("t64"): item["Filename"] for item in fields}


def fetch_debian(package: str, suite: str, architecture: str, downloads: Path) -> Path:
    file = list_debian_files(suite, architecture)[package]
    if not (folder := downloads / Path(file).stem).exists():
        archive, _ = urlretrieve(f"{DEBIAN}/{file}", downloads / Path(file).name)
        subprocess.run(["dpkg-deb", "--extract", archive, folder], check=True)
    return folder


def describe_elf(path: Path) -> dict[str, Any]:
    """List each export under the oldest version that it has."""
    with path.open("rb") as file:
        elf = ELFFile(file)
        definitions, indexes = elf.get_section_by_name(".gnu.version_d"), elf.get_section_by_name(".gnu.version")
        pairs = definitions.iter_versions() if definitions else ()
        versions = {item["vd_ndx"]: next(names).name for item, names in pairs if not item["vd_flags"] & 1}
        found: dict[str, list[str]] = defaultdict(list)
        for number, symbol in enumerate(elf.get_section_by_name(".dynsym").iter_symbols()):
            if symbol["st_shndx"] not in ("SHN_UNDEF", "SHN_ABS") and symbol["st_info"]["bind"] != "STB_LOCAL":
                index = indexes.get_symbol(number)["ndx"] if indexes else 0
                found[symbol.name].append(versions.get(index & 0x7FFF, "") if isinstance(index, int) else "")
        needs = [tag.needed for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")]
    by_version: dict[str, set[str]] = defaultdict(set)
    for name, labels in found.items():
        by_version[min(labels, key=lambda label: parse_symbol_version(label) or ())].add(name)
    return describe(by_version, needs)


def describe_linux(downloads: Path, architecture: str, *suites: str) -> Table:
    table = {}
    for package, pattern in PACKAGES.items():
        files = fetch_debian(package, suites[0], architecture, downloads).glob("**/lib/*-linux-*/*")
        table |= {path.name: describe_elf(path) for path in files if re.fullmatch(pattern, path.name)}
    libraries = (next(fetch_debian("musl", suite, architecture, downloads).rglob("libc.so")) for suite in suites)
    return table | {MUSL: describe({"": set().union(*map(list_exports, libraries))})}


def list_conda_records(subdir: str, spec: str) -> list[RepoDataRecord]:
    (records,) = asyncio.run(Gateway().query(["conda-forge"], [subdir], [spec], recursive=False))
    return sorted(records, key=lambda record: (record.version, record.build_number))


def fetch_conda(record: RepoDataRecord, downloads: Path) -> Path:
    if not (folder := downloads / f"{record.subdir}-{record.name.normalized}-{record.version}-{record.build}").exists():
        archive, _ = urlretrieve(record.url, downloads / record.file_name)
        extract(Path(archive), folder)
    return folder


def iter_pythons(downloads: Path) -> Iterator[tuple[str, str, set[str]]]:
    """Yield the exports of the first and the last release of each CPython, since private names change in between."""
    for subdir, (family, pattern) in PYTHONS.items():
        series: dict[str, list[RepoDataRecord]] = defaultdict(list)
        for record in list_conda_records(subdir, "python >=3.8"):
            build = str(record.build)
            if re.search(r"_(cpython|cp3\d+t?)$", build) and "debug" not in build:
                minor = str(record.version).split(".")[1]
                series[f"3.{minor}{'t' * build.endswith('t')}"].append(record)
        for label, records in series.items():
            for record in (records[0], records[-1]):
                files = fetch_conda(record, downloads).glob(pattern)
                names = {name for path in files for name in list_exports(path) if re.match("_*P[yY]", name)}
                if "PyObject_Str" not in names:
                    sys.exit(f"{record.file_name} does not export Python's API from {pattern}")
                yield family, label, names


def describe_pythons(downloads: Path) -> Table:
    labels: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for family, label, names in iter_pythons(downloads):
        for name in names:
            labels[family][name].add(label)
    table = {}
    for family, by_name in labels.items():
        groups: dict[str, set[str]] = defaultdict(set)
        for name, versions in by_name.items():
            groups[" ".join(sorted(versions))].add(name)
        table[family] = describe(groups)
    return table


def fetch_zig_stubs(downloads: Path) -> Path:
    subprocess.run([find_uv_bin(), "pip", "install", "--quiet", "--target", downloads / "zig", ZIG], check=True)
    return downloads / "zig/ziglang/lib/libc"


def describe_macos(stubs: Path, downloads: Path) -> Table:
    lists = re.findall(r"symbols: +\[(.*?)\]", (stubs / "darwin/libSystem.tbd").read_text(), re.DOTALL)
    system = {name.removeprefix("_") for text in lists for name in re.findall(r"[^\s,']+", text)}
    files = fetch_conda(list_conda_records("osx-arm64", "libcxx")[-1], downloads).glob("lib/libc++*.dylib")
    return {"libSystem": describe({"": system}), "libc++": describe({"": set().union(*map(list_exports, files))})}


def describe_windows(stubs: Path) -> Table:
    """Take every word of mingw-w64's definition files, which covers the names of all architectures."""
    names: dict[str, set[str]] = defaultdict(set)
    for path in stubs.glob("mingw/lib*/*.def*"):
        if re.fullmatch(WINDOWS_LIBRARIES, library := path.name.partition(".")[0]):
            names[library].update(re.findall(r"[A-Za-z_]\w*", re.sub(r"[;#].*", "", path.read_text())))
    return {library: describe({"": words}) for library, words in names.items()}


def write(name: str, table: Table) -> None:
    content = json.dumps(table, indent=0, sort_keys=True).encode()
    (TABLES / f"{name}.json.gz").write_bytes(gzip.compress(content, mtime=0))


def main(downloads: Path) -> None:
    downloads.mkdir(parents=True, exist_ok=True)
    write("python", describe_pythons(downloads))
    for machine, source in ARCHITECTURES.items():
        write(f"linux-{machine}", describe_linux(downloads, *source))
    stubs = fetch_zig_stubs(downloads)
    write("macos", describe_macos(stubs, downloads))
    write("windows", describe_windows(stubs))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
    os._exit(0)  # rattler's thread can crash an interpreter that finalizes.
