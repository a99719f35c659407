"""`provisor test`."""

import shutil
import sys

import pytest

from kit import linux_only, provisor, provisor_json, small_project, snapshot, write
from provisor import plan
from provisor.testing.environment import find_built_packages, list_package_files

pytestmark = linux_only
CELL = "cpu-linux-x86_64"
SUITES = """
sdk: {}
tests:
  python:
    command: python check.py "two words" {packages}
    dependencies: [iniconfig]
    env: {WHERE: "{project}/demo"}
  native: {command: "{files}/checker", files: [/checker]}
  archive: {command: [test, -f, "{sdk}/lib/libdemo.so"], install: sdk}
  elsewhere: {command: "false", when: {platform: windows-*}}
"""
FILES = {
    "checker.c": "int answer(void);\nint main(void) { return answer() != 42; }\n",
    "check.py": """
        import os, sys
        import demo, iniconfig  # The sources of demo are beside this file, and have no library.
        assert demo.answer() == 42 and os.environ["PROVISOR_FLAVOR"] == "cpu" and os.path.isdir(os.environ["WHERE"])
        assert sys.argv[1] == "two words" and len(os.listdir(sys.argv[2])) == 2
        print("all is [bold]well")
    """,
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    cmake = "add_executable(checker checker.c)\ntarget_link_libraries(checker demo)"
    project = small_project(tmp_path_factory.mktemp("built") / "a project", SUITES, cmake, FILES)
    provisor("build", project, "--wheel", "--sdk")
    return project


def with_suites(built, tmp_path, text):
    manifest = f"format: 1\nproject: {{name: demo, version: 1.0.0}}\nwheel: {{abi: none}}\n{text}"
    return [built, "--manifest", write(tmp_path, {"provisor.yaml": manifest}) / "provisor.yaml"]


def test_suites_run_against_the_installed_packages(built):
    before = snapshot(built)
    done = provisor("test", built)
    assert "all is [bold]well" in done.stderr
    python = f"3.{sys.version_info.minor}"
    assert [line.split() for line in done.stdout.splitlines()[1:]] == [
        [name, CELL, python, "passed"] for name in ("python", "native", "archive")
    ]
    assert snapshot(built) == before


def test_build_files_are_exported_to_a_machine_with_no_build_tree(tmp_path):
    cmake = "add_executable(checker checker.c)\ntarget_link_libraries(checker demo)\n"
    cmake += "set_target_properties(demo PROPERTIES SOVERSION 1)"
    project = small_project(tmp_path / "project", SUITES, cmake, FILES)
    provisor("build", project, "--wheel", "--out", tmp_path / "packages/own")
    provisor("test", project, "--cell", CELL, "--export", tmp_path / "files")
    shutil.rmtree(project / "build")
    flags = [project, "--cell", CELL, "--packages", tmp_path / "packages"]
    assert "Build the cell first" in provisor("test", *flags, "--suite", "native", code=2).stderr
    results = provisor_json("test", *flags, "--files", tmp_path / "files", "--suite", "native")["results"]
    assert [result["state"] for result in results] == ["passed"]
    assert "needs the SDK archive" in provisor("test", *flags, "--suite", "archive", code=3).stderr


def test_a_python_that_the_machine_lacks_is_fetched(built, tmp_path):
    text = "tests: {new: {command: python -VV, pythons: 3.14t}}"
    done = provisor("test", *with_suites(built, tmp_path, text))
    assert "free-threading" in done.stderr


def test_a_plugin_is_installed_with_the_core_wheel(tmp_path):
    manifest = """
        wheel: {abi: none, install-dir: demo, layout: split}
        providers: {npu: {libraries: [demo_npu], defines: {NPU: true}}}
        flavors: {cpu: {}, npu: {providers: npu}}
        tests: {plugin: {command: [python, -c, "from demo import _provider_loader as p; p.load('npu')"], when: {provider: npu}}}
    """
    cmake = (
        "if(NPU)\nadd_library(demo_npu MODULE demo.c)\ninstall(TARGETS demo_npu DESTINATION lib COMPONENT npu)\nendif()"
    )
    project = small_project(tmp_path / "project", manifest, cmake)
    for flavor in ("cpu", "npu"):
        provisor("build", project, "--all", "--flavor", flavor, "--wheel", "--out", tmp_path / "cells" / flavor)
    flags = [project, "--cell", "npu-linux-x86_64", "--suite", "plugin", "--packages"]
    assert provisor_json("test", *flags, tmp_path / "cells")["results"][0]["state"] == "passed"
    assert "no wheel of demo-npu" in provisor("test", *flags, tmp_path / "cells/cpu", code=2).stderr


def test_a_cells_packages_are_identified_by_their_names(tmp_path):
    manifest = "format: 1\nproject: {name: demo, version: '1.0'}\nplatforms: [linux-x86_64]\nnuget: {id: Demo}"
    planned = plan(write(tmp_path, {"provisor.yaml": manifest + "\nsdk: {}"}))
    own = ["demo-1.0-linux-x86_64.tar.gz", "Demo.1.0.0.nupkg", "Demo.Linux.1.0.0.nupkg", "Demo.Windows.1.0.0.nupkg"]
    others = ["demo-gpu-1.0-linux-x86_64.tar.gz", "demo-1.0.tar.gz", "Demo.Gpu.1.0.0.nupkg", "7zip.1.0.0.nupkg"]
    folder = write(tmp_path / "dist", dict.fromkeys(own + others, ""))
    assert [
        path.name
        for path in find_built_packages(planned.cells[0], planned.artifacts, list_package_files([folder])).files
    ] == own


def test_a_failure_does_not_hide_the_other_suites(built, tmp_path):
    text = "tests: {bad: {command: [python, -c, 'raise SystemExit(7)']}, good: {command: python -c pass}}"
    report = provisor_json("test", *with_suites(built, tmp_path, text), code=1)
    assert not report["ok"]
    assert [(item["state"], item["detail"]) for item in report["results"]] == [
        ("failed", "ended with exit code 7"),
        ("passed", ""),
    ]


def test_a_gpu_suite_never_passes_without_a_gpu(built, tmp_path):
    text = "flavors: {cpu: {providers: cuda, cuda: 13.0}}\ntests: {kernels: {command: python -c pass, gpu: true}}"
    smi = write(tmp_path, {"bin/nvidia-smi": "#!/bin/sh\necho No devices were found\n"}) / "bin/nvidia-smi"
    smi.chmod(0o755)
    project, env = with_suites(built, tmp_path, text), {"PATH": f"{smi.parent}:/usr/bin:/bin"}
    assert provisor_json("test", *project, env=env)["results"][0]["state"] == "skipped"
    assert "needs an NVIDIA GPU" in provisor("test", *project, "--suite", "kernels", env=env, code=3).stderr


@pytest.mark.parametrize(
    ("text", "flags", "code", "message"),
    [
        ("", [], 2, "has no test suite"),
        ("tests: {unit: {command: a}}", ["--suite", "unti"], 2, 'Did you mean "unit"'),
        ("tests: {unit: {command: a}}", ["--cell", "cpu-linux"], 2, f'Did you mean "{CELL}"'),
        ("tests: {unit: {command: a}}", ["--packages", "nowhere"], 2, "Run `provisor build --wheel` first"),
        ("tests: {unit: {command: a, when: {cuda: 12}}}", [], 2, "no suite is for"),
        (
            "tests: {unit: {command: no-such-program}}",
            [],
            3,
            'provisor.yaml:4:16: there is no executable "no-such-program"',
        ),
        ("tests: {unit: {command: a, files: nothing}}", [], 1, "match nothing"),
        ("tests: {unit: {command: a, extras: fast}}", [], 2, 'has no extra "fast"'),
        ("tests: {unit: {command: 'ls {sdk}'}}", [], 2, "install: [sdk]"),
    ],
)
def test_what_cannot_be_tested(built, tmp_path, text, flags, code, message):
    assert message in provisor("test", *with_suites(built, tmp_path, text), *flags, code=code).stderr
