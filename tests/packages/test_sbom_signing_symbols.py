import hashlib
import json
import shutil
import sys

import jsonschema
import pytest
from referencing import Registry, Resource

from kit import (
    clean_python,
    commit,
    evaluate,
    linux_only,
    members,
    only,
    provisor,
    provisor_json,
    run,
    small_project,
    snapshot,
    write,
)
from kit.compilers import compile_c
from kit.downloads import from_conda_forge, from_pypi

pytestmark = linux_only
CYCLONEDX = (
    "cyclonedx_python_lib-11.14.0-py3-none-any.whl",
    "c0ead422aba6888b749fa167e05fb08914d08eca54e68790099efd68637263f6",
)
# Appending to an ELF file leaves it loadable, as a kernel module's signature does.
SIGNER = """
    import sys
    with open(sys.argv[1], "ab") as file, open("signed.log", "a") as log:
        file.write(b"~signature~")
        print(sys.argv[1].rpartition("/")[2], file=log)
"""


@pytest.fixture
def outside(tmp_path):
    """CMake lines that link a library which is not the project's."""
    source = "int outer(void) { return 1; }"
    run(
        "cc", "-shared", "-Wl,-soname,libouter.so.3.1", "-x", "c", "-", "-o", tmp_path / "libouter.so.3.1", input=source
    )
    return f'target_link_libraries(demo -Wl,--no-as-needed "{tmp_path}/libouter.so.3.1")'


def test_the_sbom_passes_the_schema_and_lists_what_is_bundled(outside, tmp_path):
    project = small_project(tmp_path / "p", cmake=outside)
    head = commit(project)
    (project / "uncommitted.txt").touch()
    provisor("build", project, "--wheel")
    files = members(only(project, "dist/*"))
    document = json.loads(files["demo-1.0.0.dist-info/sboms/provisor.cdx.json"])
    schemas = {
        name.rpartition("/")[2]: json.loads(text)
        for name, text in members(from_pypi(*CYCLONEDX)).items()
        if name.endswith(".schema.json")
    }
    registry = Registry().with_resources(
        (f"http://cyclonedx.org/schema/{name}", Resource.from_contents(schema)) for name, schema in schemas.items()
    )
    validator = jsonschema.Draft7Validator(schemas["bom-1.6.SNAPSHOT.schema.json"], registry=registry)
    validator.validate(document)
    assert not validator.is_valid(document | {"components": [{"name": "no type"}]})

    (component,) = document["components"]
    assert (component["name"], component["version"]) == ("libouter", "3.1")
    assert component["hashes"][0]["content"] == hashlib.sha256(files[component["bom-ref"]]).hexdigest()
    tools = {tool["name"]: tool["version"] for tool in document["metadata"]["tools"]["components"]}
    assert tools["gcc"] == run("cc", "-dumpfullversion").stdout.strip()
    assert document["metadata"]["component"]["pedigree"] == {
        "commits": [{"uid": head}],
        "patches": [{"type": "unofficial"}],
    }


def test_binaries_are_signed_after_repair_in_every_package(outside, tmp_path):
    manifest = f"sign: {{binaries: ['{sys.executable}', sign.py, '{{file}}']}}"
    project = small_project(tmp_path / "p", manifest, outside, {"sign.py": SIGNER})
    provisor("build", project, "--wheel", "--nuget", "--sdk")
    shutil.unpack_archive(only(project, "dist/*.tar.gz"), tmp_path / "sdk", filter="data")
    packages = [
        members(only(project, "dist/*.whl")),
        members(only(project, "dist/*.nupkg")),
        snapshot(tmp_path / "sdk"),
    ]
    binaries = [[content for content in files.values() if content.startswith(b"\x7fELF")] for files in packages]
    assert [[content.count(b"~signature~") for content in own if content.endswith(b"~")] for own in binaries] == [
        [1, 1],
        [1, 1],
        [1],
    ]
    assert (project / "signed.log").read_text().count("libouter") == 1
    assert b"~signature~" not in only(project, "build/*/*/stage/*/platlib/demo/lib/*").read_bytes()
    assert (
        evaluate(clean_python(tmp_path / "env", only(project, "dist/*.whl")), "import demo; print(demo.answer())")
        == "42"
    )


@pytest.mark.parametrize(
    ("command", "cause"), [("'false {file}'", "ended with exit code 1"), ("'rm {file}'", "left no binary there")]
)
def test_a_signer_that_fails_stops_the_build(command, cause, tmp_path):
    message = provisor("build", "--wheel", cwd=small_project(tmp_path, f"sign: {{binaries: {command}}}"), code=1).stderr
    assert f"provisor.yaml:4:8: signing demo/lib/libdemo.so {cause}" in message
    assert not (tmp_path / "dist").exists()


def ask_gdb(command, library, symbols):
    gdb = from_conda_forge("gdb") / "bin/gdb"
    return run(gdb, "-nx", "-batch", "-iex", f"set debug-file-directory {symbols}", "-ex", command, library).stdout


def test_the_symbols_archive_lets_gdb_find_the_line(tmp_path):
    for name in ("p", "another/folder"):
        provisor("build", small_project(tmp_path / name, "symbols: true"), "--wheel")
    dist = tmp_path / "p/dist"
    assert snapshot(dist) == snapshot(tmp_path / "another/folder/dist")
    library = write(tmp_path, {"libdemo.so": members(only(dist, "*.whl"))["demo/lib/libdemo.so"]}) / "libdemo.so"
    assert b".debug_info" not in library.read_bytes()
    shutil.unpack_archive(only(dist, "demo-1.0.0-linux-*-symbols.tar.gz"), tmp_path / "symbols", filter="data")
    assert 'Line 4 of "./demo.c"' in ask_gdb("info line answer", library, only(tmp_path, "symbols/*"))
    report = provisor_json("validate", dist, "--project", tmp_path / "p", "--strict")
    assert sorted(item["kind"] for item in report["artifacts"]) == ["symbols", "wheel"]


@linux_only
def test_a_binary_that_is_installed_as_a_file_is_stripped_but_a_prebuilt_one_is_not(tmp_path):
    cmake = """
        add_library(copied SHARED demo.c)
        install(FILES $<TARGET_FILE:copied> DESTINATION lib RENAME librenamed.so)
        install(FILES libprebuilt.so DESTINATION lib)
    """
    project = small_project(tmp_path / "p", "symbols: true", cmake)
    compile_c(project / "libprebuilt.so", "int other(void) { return 1; }", "native", "-g")
    provisor("build", project, "--wheel")
    packed = members(only(project, "dist/*.whl"))
    assert [name for name, data in packed.items() if b".debug_info" in data] == ["demo/lib/libprebuilt.so"]
    library = write(tmp_path, {"librenamed.so": packed["demo/lib/librenamed.so"]}) / "librenamed.so"
    shutil.unpack_archive(only(project, "dist/*-symbols.tar.gz"), tmp_path / "symbols", filter="data")
    assert 'Line 4 of "./demo.c"' in ask_gdb("info line answer", library, only(tmp_path, "symbols/*"))


def test_an_sdist_alone_compiles_nothing(tmp_path):
    provisor("build", small_project(tmp_path), "--sdist", env={"CXX": "no-such-compiler"})
    assert [path.name for path in (tmp_path / "dist").iterdir()] == ["demo-1.0.0.tar.gz"]
    assert not list(tmp_path.rglob("CMakeCache.txt"))
