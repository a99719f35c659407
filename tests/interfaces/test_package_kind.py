"""A package kind that is defined only here works through one registry entry."""

import json

import pytest

from kit import commit, linux_only, members, only, small_project, write

KIND = """
from provisor.formats.writing import write_zip
from provisor.packages.interface import PackageKind, Packer
from provisor.planning.stage import select_components
from provisor.project.contents import drop_matching


class BundlePacker(Packer):
    def pack(self, planned, context, job):
        stage, settings = job.stages[0], planned.api.settings(context.cell.settings)
        files = stage.files(select_components(settings.components, context.cell.providers), stage.prefix)
        path = job.folder / planned.api.file_name(planned)
        write_zip(path, {**drop_matching(settings.exclude, files), "ABOUT": context.folder / "bundle.txt"}, context.timestamp)
        return [path]


class Bundle(PackageKind):
    name = title = "bundle"
    suffixes = (".bundle",)
    flag_help = "the bundle"
    section_doc = "What goes into the bundle."
    packer = BundlePacker()

    def inputs(self, planned, context):
        return [context.folder / "bundle.txt"]
"""
MANIFEST = """
    platforms: [linux-x86_64]
    bundle: {exclude: ["*.c"]}
"""
BUNDLE = "demo-1.0.0-linux-x86_64.bundle"


@pytest.fixture
def provisor(register):
    return register("PACKAGE_KINDS", "bundle", "Bundle", KIND)


@pytest.fixture
def project(tmp_path):
    cmake, files = "install(FILES demo.c DESTINATION src)", {"bundle.txt": "one"}
    return small_project(tmp_path / "project", MANIFEST, cmake, files)


def test_it_is_in_the_plan_and_the_schema(provisor, project):
    (cell,) = json.loads(provisor(project, "plan", "--json").stdout)["cells"]
    assert {"kind": "bundle", "name": "demo", "version": "1.0.0"} in cell["artifacts"]
    assert "bundle" in json.loads(provisor(project, "schema").stdout)["properties"]


@linux_only
def test_it_is_packed_and_packed_again_when_its_input_changes(provisor, project):
    provisor(project, "build", "--bundle")
    assert members(project / "dist" / BUNDLE).keys() == {"lib/libdemo.so", "ABOUT"}
    assert "Nothing that goes into" in provisor(project, "build", "--bundle").stderr
    provisor(write(project, {"bundle.txt": "two"}), "build", "--bundle")
    assert members(project / "dist" / BUNDLE)["ABOUT"] == b"two"


@linux_only
def test_the_validator_checks_it_against_the_plan(provisor, project):
    provisor(project, "build", "--bundle")
    validate = ("validate", "dist", "--manifest", "provisor.yaml")
    provisor(project, *validate)
    write(project, {"provisor.yaml": (project / "provisor.yaml").read_text().replace("exclude", "require")})
    assert "lacks *.c" in provisor(project, *validate, code=1).stdout


@linux_only
def test_a_release_is_incomplete_without_it(provisor, project):
    commit(project)
    provisor(project, "build", "--wheel", "--sdist")
    assert BUNDLE in provisor(project, "release", "dist", code=1).stdout
    provisor(project, "build", "--bundle")
    provisor(project, "release", "dist", "--no-rebuild")  # Another process would rebuild, without the entry.
    assert BUNDLE in only(project / "dist", "SHA256SUMS").read_text()


def test_the_pipelines_build_it(provisor, project):
    write(project, {"provisor.yaml": (project / "provisor.yaml").read_text() + "ci: {provisor: 0.1.0}\n"})
    commit(project)
    provisor(project, "ci", "generate", "--system", "github")
    assert "--bundle" in only(project / ".github/workflows", "*release.yml").read_text()
