"""A GPU toolkit that is defined only here works through one registry entry."""

import json

import pytest

from kit import commit, linux_only, only, small_project, write

TOOLKIT = """
import re

from provisor.formats.binary import GpuCode
from provisor.toolchains.compilers import ToolkitInstallation
from provisor.toolkits.interface import Architecture, GpuToolkit, ToolkitCompiler


class PrismCompiler(ToolkitCompiler):
    def find(self, home):
        if home is None:
            return []
        return [ToolkitInstallation("prism", home / "bin/prismc", (home / "version").read_text(), "--prism_home")]

    def how_to_get(self, version):
        return f"Ask Acme for Prism {version}."

    def cmake_variables(self, toolchain, found, paths):
        return {"CMAKE_PRISM_COMPILER": found.compiler}


class Prism(GpuToolkit):
    name = "prism"
    title = "Prism"
    vendor = "Acme"
    default_version = "2.0"
    wheel_label = "pr"
    cmake_language = "PRISM"
    code_sections = (".prism",)
    code_prefixes = {"shader": "px"}
    compiler = PrismCompiler()

    def parse_version(self, text):
        if not re.fullmatch(r"\\d(\\.\\d)?", text):
            raise ValueError(f'"{text}" is not a Prism version. Write it as 2.0.')
        return text

    def parse_architecture(self, text):
        if not re.fullmatch(r"g\\d", text):
            raise ValueError(f'"{text}" is not a Prism architecture. Write it as g1.')
        return Architecture(text)

    def comes_with_driver(self, file_name):
        return file_name.startswith("libprismdriver.")

    def read_device_code(self, sections):
        names = [name for section in sections for name in section.string().split(";")]
        return tuple(GpuCode("prism", "shader", name, len(name), 1) for name in names)
"""
MANIFEST = """
    platforms: [linux-x86_64]
    providers:
      lens: {toolkit: prism, platforms: [linux-*], architectures: [g1, g2]}
    flavors:
      cpu: {}
      gpu: {providers: [lens], prism: ["2.0", "3.1"]}
"""
CMAKE = """
    if(CMAKE_PRISM_COMPILER)
      execute_process(COMMAND ${CMAKE_PRISM_COMPILER} "${CMAKE_PRISM_ARCHITECTURES}" OUTPUT_FILE code.c
                      WORKING_DIRECTORY ${CMAKE_BINARY_DIR} COMMAND_ERROR_IS_FATAL ANY)
      target_sources(demo PRIVATE ${CMAKE_BINARY_DIR}/code.c)
    endif()
"""
COMPILER = """
    #!/bin/sh
    echo "__attribute__((used, section(\\".prism\\"))) const char code[] = \\"$1\\";"
"""


@pytest.fixture
def provisor(register):
    return register("TOOLKITS", "prism", "Prism", TOOLKIT)


@pytest.fixture
def project(tmp_path):
    return small_project(tmp_path / "project", MANIFEST, CMAKE)


@pytest.fixture
def home(tmp_path):
    folder = write(tmp_path / "prism", {"bin/prismc": COMPILER, "version": "3.1"})
    (folder / "bin/prismc").chmod(0o755)
    return folder


def edit_manifest(project, old, new):
    write(project, {"provisor.yaml": (project / "provisor.yaml").read_text().replace(old, new)})


def test_the_plan_has_a_cell_and_a_wheel_for_each_version(provisor, project):
    cells = json.loads(provisor(project, "plan", "--json").stdout)["cells"]
    assert [(cell["id"], cell["artifacts"][0]["name"]) for cell in cells] == [
        ("cpu-linux-x86_64", "demo"),
        ("gpu-linux-x86_64-prism2.0", "demo-gpu-pr2"),
        ("gpu-linux-x86_64-prism3.1", "demo-gpu-pr3"),
    ]


def test_its_keys_are_checked_and_in_the_schema(provisor, project):
    assert {"prism", "by-prism"} <= json.loads(provisor(project, "schema").stdout)["$defs"]["Flavor"][
        "properties"
    ].keys()
    edit_manifest(project, '"3.1"', '"31"')
    assert "is not a Prism version" in provisor(project, "plan", code=2).stderr


def test_an_architecture_of_another_toolkit_is_refused(provisor, project):
    edit_manifest(project, "g2", "90")
    error = provisor(project, "plan", code=2).stderr
    assert "provisor.yaml:" in error
    assert '"90" is not a Prism architecture' in error


@linux_only
def test_a_missing_toolkit_says_how_to_get_it(provisor, project):
    assert "Ask Acme for Prism 3.1." in provisor(project, "build", "--flavor", "gpu", "--prism", "3.1", code=3).stderr


@linux_only
def test_its_device_code_is_built_listed_and_compared(provisor, project, home):
    build = ("build", "--wheel", "--flavor", "gpu", "--lens_home", home, "--out")
    provisor(project, *build, "old")
    old = only(project / "old", "demo_gpu_pr3-1.0.0-*.whl")
    assert "px_g2" in provisor(project, "inspect", old).stdout
    edit_manifest(project, "[g1, g2]", "[g1]")
    provisor(project, *build, "new")
    assert "lost px_g2" in provisor(project, "diff", old, only(project / "new", "*.whl"), code=None).stdout


def test_the_pipelines_build_its_cells(provisor, project):
    edit_manifest(project, "flavors:", "ci: {provisor: 0.1.0}\nflavors:")
    commit(project)
    provisor(project, "ci", "generate", "--system", "github")
    workflow = only(project / ".github/workflows", "*release.yml").read_text()
    assert "prism: '3.1'" in workflow
    assert "--prism=$CELL_PRISM" in workflow
