"""Wheels that no installer takes, and wheels with no code. test_differential_install.py has those that pip can judge."""

import pytest
from packaging import tags

from kit import linux_only
from kit.packages import LINUX, MODULE, errors, found, nupkg, warnings, wheel
from provisor.packages.wheel.pythons import is_accepted_tag

EMPTY = {"demo/__init__.py": None}
ERROR, WARNING = errors("wheel-layout"), warnings("wheel-layout")


def test_every_tag_that_packaging_generates_is_accepted():
    systems = [*tags.mac_platforms((15, 2), "arm64"), *tags.mac_platforms((26, 0), "x86_64"), *tags.platform_tags()]
    systems += ["win32", "win_arm64", "musllinux_1_2_armv7l", "ios_13_0_arm64_iphoneos", "pyodide_2024_0_wasm32"]
    pythons = [((2, 7), "cp27mu"), ((3, 7), "cp37m"), ((3, 8), "cp38"), ((3, 12), "cp312d"), ((3, 14), "cp314t")]
    generated = [*tags.generic_tags("pp311", ["pypy311_pp73"], systems)]
    for version, abi in pythons:
        generated += [*tags.cpython_tags(version, [abi], systems), *tags.compatible_tags(version, None, systems)]
    assert [tag for tag in generated if not is_accepted_tag(tag.interpreter, tag.abi, tag.platform)] == []


@pytest.mark.parametrize(
    "tag",
    [
        *("cp311-cp312-win_amd64", "cp311-cp311m-win_amd64", "cp311-cp311t-win_amd64", "py3-abi3-win_amd64"),
        *("cp311-abi3-any", "cp3-none-any", "python3-none-any", "py3-none-win64", "py3-none-manylinux_x86_64"),
        *("py3-none-macosx_12_3_arm64", "py3-none-macosx_10_9_arm64", "py3-none-manylinux2014_arm64"),
    ],
)
def test_tags_that_no_python_accepts(tag, tmp_path):
    assert found(wheel(tmp_path, tag=tag)) == errors("metadata-invalid")


@pytest.mark.parametrize(
    ("pythons", "required", "is_allowed"),
    [
        ("cp311-cp311", ">=3.12", False),
        ("cp311-cp311", "<3.11", False),
        ("cp311-cp311", "==3.11.4", True),
        ("cp311-cp311", ">3.11.4,<3.11.6", True),
        ("cp311-abi3", ">=3.12", True),
        ("cp311-abi3", "<3.11", False),
        ("py2.py3-none", ">=3.9", True),
        ("py2-none", ">=3.9", False),
        ("py3-none", ">=3.9,<3.8", False),
    ],
)
def test_requires_python_and_the_tag(pythons, required, is_allowed, tmp_path):
    path = wheel(tmp_path, tag=f"{pythons}-{LINUX}", metadata=f"Requires-Python: {required}")
    assert found(path) == (set() if is_allowed else errors("metadata-invalid"))


def test_a_file_and_a_folder_of_one_name_in_any_package(tmp_path):
    assert found(nupkg(tmp_path, {"docs/a": "", "docs/a/b/c.txt": ""})) == errors("archive-duplicate")
    assert found(nupkg(tmp_path, {"docs/a": "", "docs/ab/c.txt": ""})) == set()


def test_a_data_folder_of_another_name(tmp_path):
    assert found(wheel(tmp_path, {"other-1.0.data/data/a.txt": ""})) == WARNING


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ("", ERROR),
        ("Requires-Dist: numpy\nDescription-Content-Type: text/plain\n\n>>> import demo", ERROR),
        ("Requires-Dist: numpy", WARNING),
        ("Requires-Dist: numpy\nSummary: A metapackage for arrays", set()),
        ("Requires-Dist: demo-core\nDescription-Content-Type: text/plain\n\n>>> import demo", set()),
        ("Requires-Dist: other==1.0", set()),
        ("Summary: This name is reserved", set()),
    ],
)
def test_a_wheel_with_nothing_in_it(metadata, expected, tmp_path):
    assert found(wheel(tmp_path, EMPTY, metadata=metadata)) == expected
    assert found(wheel(tmp_path, {**EMPTY, "README.md": ""}, metadata=metadata)) == expected


@pytest.mark.parametrize(
    ("files", "platform", "expected"),
    [
        (["demo/model.bin"], "any", set()),
        (["demo-stubs/__init__.pyi"], "any", set()),
        (["demo/model.bin"], LINUX, WARNING),
        (["demo/include/a.h"], LINUX, set()),
        (["demo/lib/liba.a"], LINUX, set()),
        (["demo/a.cpp", "demo/a.h", "demo/CMakeLists.txt"], LINUX, ERROR),
        (["demo/__init__.py", "demo/a.cpp", "demo/b.cpp"], LINUX, WARNING),
        (["demo/__init__.py", "demo/a.cpp", "demo/b.cpp"], "any", set()),
        (["demo/__init__.py", "demo/include/a.h", "demo/include/a.cpp", "demo/include/b.cpp"], LINUX, set()),
    ],
)
def test_wheels_without_binaries(files, platform, expected, tmp_path):
    assert found(wheel(tmp_path, EMPTY | dict.fromkeys(files, "#\n"), tag=f"py3-none-{platform}")) == expected


@linux_only
def test_sources_beside_a_binary(cc, tmp_path):
    built, tag = {"demo/ext.abi3.so": cc("ext.so", source=MODULE)}, f"cp39-abi3-{LINUX}"
    assert found(wheel(tmp_path, {**built, "demo/ext.c": " " * 100_000}, tag=tag)) == set()
    assert found(wheel(tmp_path, built | {f"demo/{name}.cpp": " " * 30_000 for name in "abc"}, tag=tag)) == WARNING
    assert found(wheel(tmp_path, {**EMPTY, "demo/liba.so": cc("liba.so")}, tag=f"py3-none-{LINUX}")) == set()
