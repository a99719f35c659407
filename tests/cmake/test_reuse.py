"""A build with nothing to do packs nothing, and any change to what goes into a package is noticed."""

import pytest

from kit import linux_only, members, only, provisor, provisor_json, small_project, write

pytestmark = linux_only
MANIFEST = """
    templates: templates
    wheel: {abi: none, install-dir: demo, files: {demo/notes.txt: notes.txt}}
    nuget: {headers: [include]}
"""
CMAKE = "install(DIRECTORY data DESTINATION .)\nenable_testing()\nadd_test(NAME t COMMAND test ! -e ${CMAKE_SOURCE_DIR}/fail)"
FILES = {"notes.txt": "a", "include/demo.h": "a", "data/one": "a", "LICENSE": "a", "templates/.keep": ""}
UNCHANGED = "Nothing that goes into the packages has changed"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = small_project(tmp_path_factory.mktemp("reuse"), MANIFEST, CMAKE, FILES)
    assert UNCHANGED not in provisor("build", folder, "--wheel", "--nuget").stderr
    return folder


def contents(folder):
    return b"".join(data for path in (folder / "dist").iterdir() for data in members(path).values())


def test_the_same_packages_and_report_come_again_and_the_tests_still_run(project):
    wheel = only(project, "dist/*.whl")
    first, report = wheel.read_bytes(), provisor_json("validate", "dist", "--manifest", "provisor.yaml", cwd=project)
    wheel.unlink()
    assert UNCHANGED in provisor("build", project, "--wheel", "--nuget").stderr
    assert wheel.read_bytes() == first
    again = provisor_json("build", "--wheel", "--nuget", cwd=project)
    assert report["findings"]
    assert [sorted(map(str, item["findings"] + item["artifacts"])) for item in (report, again)] == [
        sorted(map(str, report["findings"] + report["artifacts"]))
    ] * 2
    write(project, {"fail": ""})
    assert "Testing failed" in provisor("build", project, "--wheel", "--nuget", code=1).stderr
    (project / "fail").unlink()


@pytest.mark.parametrize(
    "name",
    ["demo/new.py", "notes.txt", "include/demo.h", "data/two", "README.md", "LICENSE", "templates/build_info.py.j2"],
)
def test_a_changed_input_reaches_the_packages(name, project):
    write(project, {name: f"# changed {name}\n"})
    provisor("build", project, "--wheel", "--nuget")
    assert f"changed {name}".encode() in contents(project)


def test_a_package_that_was_changed_in_place_is_not_handed_out_again(project):
    write(project, {"demo/more.py": ""})
    provisor("build", project, "--wheel", "--nuget")
    wheel = only(project, "dist/*.whl")
    whole = wheel.read_bytes()
    with wheel.open("r+b") as file:
        file.write(b"junk")
    provisor("build", project, "--wheel", "--nuget")
    assert wheel.read_bytes() == whole


def test_other_checks_are_not_answered_from_the_last_report(project):
    write(project, {"demo/left.o": ""})
    assert "warning" in provisor("build", project, "--wheel", "--nuget").stdout
    assert "validation failed" in provisor("build", project, "--wheel", "--nuget", "--strict", code=1).stderr
