"""What the tutorial says follows from one stanza and one flavor."""

import re
import shutil

import pytest

from kit import ROOT, TINYRT, ci, clean_python, linux_only, only, provisor, provisor_json, run, write
from kit.dotnet import run_consumer
from kit.downloads import from_conda_forge
from provisor.ci.generate import generate_pipelines

pytestmark = linux_only
TUTORIAL = (ROOT / "docs/adding-a-provider.md").read_text(encoding="utf-8")
PROGRAM = """
    using TinyRT;
    var layers = new[] {
        new Layer(new float[,] {{1, -1}, {2, 1}}, new float[] {0, 1}, true), new Layer(new float[,] {{1, 2}}, new[] {0.5f}),
    };
    using var session = new InferenceSession(layers, "openvino");
    Console.WriteLine($"{session.Provider} {session.Run(new float[,] {{3, 1}})[0, 0]}");
"""


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(TINYRT, tmp_path / "tinyrt", ignore=shutil.ignore_patterns("build", "dist"))


def test_the_tutorial_quotes_tinyrt_and_provisor_knows_nothing_of_openvino():
    files = (
        "provisor.yaml",
        "CMakeLists.txt",
        "src/providers/openvino/CMakeLists.txt",
        "src/providers/openvino/network.cpp",
    )
    lines = {line for name in files for line in (TINYRT / name).read_text().splitlines()}
    quoted = [
        line for block in re.findall(r"```(?:yaml|cmake|cpp)\n(.*?)```", TUTORIAL, re.S) for line in block.splitlines()
    ]
    assert len(quoted) > 15
    assert set(quoted) <= lines
    sources = [path for path in (ROOT / "src/provisor").rglob("*") if path.suffix in (".py", ".yaml", ".toml")]
    naming = [path.relative_to(ROOT).as_posix() for path in sources if b"openvino" in path.read_bytes().lower()]
    assert naming == ["src/provisor/adopt/providers.py"]  # `init` knows the word in a CMake option, and no more.


def test_the_jobs_follow(project):
    generate_pipelines(project)
    cells = [
        cell["id"]
        for cell in provisor_json("plan", project, "--changed", "src/providers/openvino/network.cpp")["cells"]
    ]
    assert cells == [f"openvino-{name}" for name in ("linux-x86_64", "windows-x86_64", "macos-arm64")]
    azure = [
        job["strategy"]["matrix"].values() for job in ci.azure_jobs(project, "release").values() if "strategy" in job
    ]
    gitlab = [
        job["parallel"]["matrix"]
        for name, job in ci.gitlab_jobs(project / ci.GITLAB).items()
        if re.match("release_(build|test)", name)
    ]
    github = [row["cell"] for kind in ("build", "test") for row in ci.rows(project, "release", kind)]
    for jobs in (github, *([row["CELL"] for rows in system for row in rows] for system in (azure, gitlab))):
        assert sorted(cell for cell in jobs if "openvino" in cell) == sorted(cells * 2)


def test_the_flag_the_packages_and_the_checks_follow(project, tmp_path, dotnet):
    base = from_conda_forge("python=3.12") / "bin/python3"  # The pinned OpenVINO has no wheel for the newest Python.
    provisor("build", project, "--use_openvino", "--wheel", "--nuget", "--strict", "--python", base, env=dotnet)
    wheel = only(project / "dist", "tinyrt_openvino-*.whl")
    python = clean_python(tmp_path / "env", f"{wheel}[openvino]", python=base)
    assert run(python.with_name("tinyrt-info")).stdout in TUTORIAL
    assert "5 passed" in provisor("test", project, "--flavor", "openvino", "--python", base).stderr

    runtime = {**dotnet, "LD_LIBRARY_PATH": only(tmp_path / "env", "lib/*/site-packages/openvino/libs")}
    packages = {"TinyRT.Openvino": "1.4.0", "TinyRT.Managed": "1.4.0"}
    assert run_consumer(tmp_path / "app", runtime, project / "dist", packages, PROGRAM) == "openvino 18.5"

    manifest = (project / "provisor.yaml").read_text().replace("    defines: {TINYRT_USE_OPENVINO: true}\n", "")
    write(project, {"provisor.yaml": manifest})
    done = provisor("build", project, "--use_openvino", "--wheel", "--python", base, code=1)
    assert "lacks libtinyrt_providers_openvino.so" in done.stdout + done.stderr
