"""Source archives that are patched, or given to FetchContent."""

import hashlib
import json
import shutil
import sys
from pathlib import Path

import pytest

from kit import commit, evaluate, linux_only, members, only, provisor, small_project, write
from kit.registries import file_server

pytestmark = linux_only

USES_PART = """
include(FetchContent)
FetchContent_Declare(Part URL file:///not/downloaded.zip)
FetchContent_MakeAvailable(Part)
target_link_libraries(demo PRIVATE part)
"""
PART = "add_library(part INTERFACE)\ntarget_include_directories(part INTERFACE .)\n"


def make_patch(answer, old=1):
    return f"--- a/part.h\n+++ b/part.h\n@@ -1 +1 @@\n-#define PART {old}\n+#define PART {answer}\n"


def make_project(folder, url="part-2.0.zip", keys="", cmake=""):
    files = write(folder / "part", {"part/CMakeLists.txt": PART + cmake, "part/part.h": "#define PART 1\n"})
    archive = Path(shutil.make_archive(folder / "demo/part-2.0", "zip", files))
    sha256 = hashlib.sha256(archive.read_bytes()).hexdigest()
    manifest = f"native:\n  part: {{url: '{url}', sha256: {sha256}, fetch-content: true, {keys}}}\n"
    source = "#include <part.h>\nint answer(void) { return PART; }\n"
    return small_project(folder / "demo", manifest, USES_PART, {"demo.c": source, "part.patch": make_patch(7)})


def build(project, *args, **settings):
    return provisor("build", project, "--wheel", *args, **settings)


def read_answer(project):
    library = project.with_name("libdemo.so")
    library.write_bytes(members(only(project / "dist", "*.whl"))["demo/lib/libdemo.so"])
    return int(evaluate(sys.executable, f"import ctypes; print(ctypes.CDLL({str(library)!r}).answer())"))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """A cache inside a git repository, where `git apply` would skip every file and report success."""
    commit(tmp_path)
    monkeypatch.setenv("PROVISOR_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_sources_are_patched_listed_and_restored_with_no_network(tmp_path, cache):
    (tmp_path / "demo").mkdir()
    with file_server(tmp_path / "demo") as url:
        project = make_project(tmp_path, f"{url}/part-2.0.zip", "patches: [part.patch], license: MIT")
        build(project)
    assert read_answer(project) == 7
    sbom = json.loads(members(only(project / "dist", "*.whl"))["demo-1.0.0.dist-info/sboms/provisor.cdx.json"])
    (part,) = (item for item in sbom["components"] if item["name"] == "part")
    assert (part["version"], part["pedigree"]["patches"][0]["diff"]["url"]) == ("2.0", "part.patch")

    (header,) = (path for path in cache.glob("toolchains/*/source/part.h") if "7" in path.read_text())
    header.write_text("#define PART 8\n")
    assert "part.h has changed in the sources of part" in build(project, "--offline").stderr
    assert read_answer(project) == 7

    write(project, {"part.patch": make_patch(9)})
    build(project, "--offline")
    assert read_answer(project) == 9

    write(project, {"part.patch": make_patch(9, old=2)})
    assert "part.patch does not apply to part" in build(project, "--offline", code=1).stderr


def test_a_build_that_writes_among_the_sources_needs_a_copy_of_its_own(tmp_path, cache):
    writes = 'file(WRITE ${CMAKE_CURRENT_SOURCE_DIR}/config.h "")\n'
    project = make_project(tmp_path, cmake=writes)
    failure = build(project, code=1).stderr
    assert "config.h changed during the build" in failure
    assert "writable: true" in failure
    assert not list(project.glob("dist/*.whl"))

    manifest = project / "provisor.yaml"
    manifest.write_text(manifest.read_text().replace("fetch-content", "writable: true, fetch-content"))
    build(project)
    assert read_answer(project) == 1
    assert not list(cache.glob("toolchains/*/source/config.h"))


def test_an_archive_that_is_built_is_patched_first(tmp_path):
    project = make_project(tmp_path, keys="patches: [part.patch], build: ['install -D part.h {prefix}/include/part.h']")
    for name, old in (("provisor.yaml", "fetch-content: true,"), ("CMakeLists.txt", USES_PART)):
        (project / name).write_text((project / name).read_text().replace(old, ""))
    for answer in (7, 9):
        write(project, {"part.patch": make_patch(answer)})
        build(project)
        assert read_answer(project) == answer


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("build: [make]", "is built as a part of the project"),
        ("patches: [absent.patch]", "there is no absent.patch"),
    ],
)
def test_mistakes_are_reported_at_their_line(tmp_path, keys, message):
    failure = build(make_project(tmp_path, keys=keys), "--dry-run", code=2).stderr
    assert message in failure
    assert "provisor.yaml:5:" in failure
