"""The rules about files, sizes, metadata for an index, and several packages together."""

import random

import pytest
from readme_renderer import rst

from kit import linux_only, run, write
from kit.packages import LINUX, errors, found, nupkg, said, warnings, wheel, write_zip


@pytest.mark.parametrize(
    "path", ["demo/__pycache__/a.cpython-311.pyc", "demo/a.cpp.o", "tests/test_a.py", "demo/.DS_Store", "__init__.py"]
)
def test_stray_files(path, tmp_path):
    assert found(wheel(tmp_path, {path: ""})) == warnings("stray-file")


def test_files_that_only_look_stray(tmp_path):
    assert found(wheel(tmp_path, {"demo/tests/test_a.py": "", "demo/teapot.obj": ""})) == set()
    assert found(wheel(tmp_path, name="build")) == set()


@linux_only
def test_a_large_library_stored_again(cc, tmp_path):
    library, tag = cc("liba.so", source="char data[200000] = {1};"), f"py3-none-{LINUX}"
    assert found(wheel(tmp_path, {f"demo/liba.so{end}": library for end in ("", ".1", ".1.0")}, tag=tag)) == warnings(
        "stray-file"
    )
    elsewhere = wheel(tmp_path, {"demo/a/liba.so": library, "demo/b/liba.so": library}, tag=tag)
    assert (found(elsewhere), said("duplicate-content", elsewhere)[:5]) == (set(), "note:")
    assert said("duplicate-content", wheel(tmp_path, {"demo/liba.so": library}, tag=tag)) == ""


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, ""),
        ({"demo/__init__.py": None}, "has nothing but its metadata"),
        ({"README.txt": ""}, "README.txt is at the top of site-packages, and is not a module"),
        ({"assets/a.png": ""}, "contains no module"),
        ({"other/__init__.py": ""}, "several top-level packages: demo/, other/"),
        ({"demo/my-script.py": ""}, "no import statement can name"),
    ],
)
def test_layout(files, message, tmp_path):
    text = said("wheel-layout", wheel(tmp_path, files))
    assert message in text
    assert bool(text) == bool(message)


@pytest.mark.parametrize("path", ["demo/__INIT__.py", "demo/aux.py", "demo/a:b", "demo/" + "a" * 200])
def test_paths_that_some_system_refuses(path, tmp_path):
    assert found(wheel(tmp_path, {path: ""})) == warnings("path-portable")
    assert found(wheel(tmp_path, {path: ""}, tag=f"py3-none-{LINUX}")) == set()


def test_size_past_the_indexs_limit(tmp_path):
    def sdist(size):
        return write_zip(tmp_path / "demo-1.0.zip", {"demo-1.0/PKG-INFO": "", "demo-1.0/weights": bytes(size)})

    assert found(sdist(100 * 2**20 - 1000)) == set()
    assert "past PyPI's limit of 104.9 MB. The largest members are demo-1.0/weights (104.9 MB)" in said(
        "size-limit", sdist(100 * 2**20)
    )


@pytest.mark.parametrize(
    ("budget", "over"),
    [
        ("max-size: 40 kB", True),
        ("max-size: 1 MiB", False),
        ("max-unpacked-size: 50000", True),
        ("max-files: 4", True),
        ("max-files: 5", False),
    ],
)
def test_budgets(budget, over, tmp_path):
    write(tmp_path, {"provisor.yaml": f"format: 1\nproject: {{name: demo, version: '1.0'}}\nwheel: {{{budget}}}"})
    path = wheel(tmp_path, {"demo/weights": random.Random(0).randbytes(50_000)})
    assert found(path, project=tmp_path) == (errors("size-limit") if over else set())


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ("Description-Content-Type: text/x-rst\n\nTitle\n=====\n\nText", set()),
        ("Description-Content-Type: text/x-rst\n\nAn `unclosed link", warnings("metadata-readme")),
        ("License-Expression: MIT", set()),
        ("License-Expression: Whatever you like", warnings("metadata-index")),
        ("License-File: ABSENT", warnings("metadata-index")),
        ("Requires-Dist: a @ https://example.com/a.whl", warnings("metadata-index")),
    ],
)
def test_what_pypi_says_of_the_metadata(metadata, expected, tmp_path):
    assert found(wheel(tmp_path, metadata=metadata)) == expected


def test_nuget_layout(tmp_path):
    native = "runtimes/linux-x64/native"
    assert found(nupkg(tmp_path, {f"{native}/a/data.bin": "", f"{native}/b/data.bin": ""})) == errors("nuget-collision")
    assert found(nupkg(tmp_path, {f"{native}/a/data.bin": "", "runtimes/win-x64/native/data.bin": ""})) == set()
    assert found(nupkg(tmp_path, {"build/net8.0/Other.targets": "<Project/>"})) == warnings("nuget-props")
    importing = '<Project><Import Project="Other.targets"/></Project>'
    assert found(nupkg(tmp_path, {"build/Other.targets": "<Project/>", "build/demo.targets": importing})) == set()


@linux_only
def test_the_dotnet_sdks_packages_and_what_it_packs_are_clean(dotnet, tmp_path):
    project = '<Project Sdk="Microsoft.NET.Sdk"><PropertyGroup><TargetFramework>net8.0</TargetFramework></PropertyGroup></Project>'
    write(tmp_path, {"Made.csproj": project, "A.cs": "public class A {}"})
    run(dotnet["DOTNET_ROOT"] / "dotnet", "pack", "--disable-build-servers", "-o", "out", cwd=tmp_path, env=dotnet)
    packages = [*dotnet["DOTNET_ROOT"].rglob("*.nupkg"), tmp_path / "out/Made.1.0.0.nupkg"]
    assert len(packages) >= 5
    assert found(*packages) == set()


def test_release_metadata(tmp_path):
    first = wheel(tmp_path, tag=f"py3-none-{LINUX}", metadata="Requires-Dist: a>=1\nRequires-Dist: b")
    assert (
        found(first, wheel(tmp_path, tag="py3-none-win_amd64", metadata="Requires-Dist: B\nRequires-Dist: a >= 1"))
        == set()
    )
    assert found(first, wheel(tmp_path, tag="py3-none-win_amd64", metadata="Requires-Dist: a>=1")) == warnings(
        "release-metadata"
    )
    assert found(first, wheel(tmp_path, version="2.0")) == set()


def test_release_overlap(tmp_path):
    cpu, shared = wheel(tmp_path, tag=f"py3-none-{LINUX}"), {"demo/__init__.py": ""}
    gpu = wheel(tmp_path, shared, name="demo-gpu", tag=f"py3-none-{LINUX}")
    assert found(cpu, gpu) == warnings("release-overlap")
    write(tmp_path, {"provisor.yaml": "format: 1\nproject: {name: demo, version: '1.0'}\nflavors: {cpu: {}, gpu: {}}"})
    assert said("release-overlap", cpu, gpu, project=tmp_path).startswith("note: demo/__init__.py is one of 1 of")
    assert (
        found(cpu, wheel(tmp_path, shared, name="demo-win", tag="py3-none-win_amd64"), wheel(tmp_path, name="other"))
        == set()
    )


@pytest.mark.parametrize(
    "text",
    [
        'Say "yes" -- or no...',
        "Title\n=====",
        ".. code:: python\n\n   def (:",
        ".. code:: no-such-language\n\n   text",
        ".. role:: c(code)\n   :language: no-such-language\n\n:c:`text`",
        ".. raw:: html\n\n   <b>",
        "A `reference`_ to nothing",
        ".. image:: a.png\n   :width: wide",
    ],
)
def test_a_description_is_judged_as_pypis_renderer_judges_it(tmp_path, text):
    path = wheel(tmp_path, metadata=f"Description-Content-Type: text/x-rst\n\n{text}")
    assert found(path) == (set() if rst.render(text) else warnings("metadata-readme"))
