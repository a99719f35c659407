"""Awkward folder names build, and awkward text arrives as it was written."""

import json
import tarfile
from xml.etree import ElementTree

import pytest

from kit import ci, clean_python, evaluate, linux_only, members, only, provisor, small_project
from kit.tinyrt import ANSWER, CHECK, ONE_ARCHITECTURE, checkout

pytestmark = linux_only
TEXT = """'Fast' <&"> a;b ${x} $(x) @x@ %x% \\n é日本 'too'"""
ODD = "a b (é) & 日本"


def build_in(root, project, *flags):
    """With every folder below `root`, in the locale of a bare container."""
    env = {"LANG": "C", "LC_ALL": "C", "PROVISOR_CACHE_DIR": root / "cache é"}
    folders = ["--build-dir", root / "build é", "--out", root / "out é"]
    provisor("build", project, "--wheel", "--nuget", "--sdk", *folders, *flags, env=env, encoding="utf-8")
    return root / "out é"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("awkward") / f"{ODD}'s, $x"
    project = small_project(
        root / "source é",
        f"cmake: {{defines: {{WORDS: {json.dumps(TEXT)}, PADDED: 'a '}}}}",
        """
        file(WRITE "${PROJECT_BINARY_DIR}/é ü.h" "${PROVISOR_DESCRIPTION}|${WORDS}|${PADDED}")
        install(FILES "${PROJECT_BINARY_DIR}/é ü.h" DESTINATION include)
        """,
        {"pyproject.toml": f"[project]\r\ndescription = {json.dumps(TEXT)}".encode("utf-16")},
    )
    build_in(root, project, "--sdist")
    return root


def test_packages_from_awkward_folders_work(root, tmp_path):
    python = clean_python(tmp_path / "env", only(root, "out é/*.whl"))
    assert evaluate(python, "import demo; print(demo.answer())") == "42"
    with tarfile.open(only(root, "out é/*linux*.tar.gz")) as sdk:
        assert {"é ü.h", "libdemo.so"} <= {name.rpartition("/")[2] for name in sdk.getnames()}
    assert "runtimes/linux-x64/native/libdemo.so" in members(only(root, "out é/*.nupkg"))


def test_text_reaches_the_metadata_the_nuspec_and_cmake(root):
    wheel, package = members(only(root, "out é/*.whl")), members(only(root, "out é/*.nupkg"))
    assert f"\nSummary: {TEXT}\n" in wheel["demo-1.0.0.dist-info/METADATA"].decode()
    assert ElementTree.fromstring(package["demo.nuspec"]).find(".//{*}description").text == TEXT
    assert wheel["demo/include/é ü.h"].decode() == f"{TEXT}|{TEXT}|a "


def test_text_reaches_the_pipelines(tmp_path):
    root = ci.generated(tmp_path, ci=f"env: {{ABOUT: {json.dumps(TEXT)}}}")
    assert ci.workflow(root, "release")["env"]["ABOUT"] == TEXT
    assert ci.load(root / ci.AZURE)["variables"]["ABOUT"] == TEXT
    assert ci.load(root / ci.GITLAB)["variables"]["ABOUT"] == TEXT.replace("$", "$$")  # GitLab's own escape.


def test_a_define_with_a_line_break_is_refused(tmp_path):
    project = small_project(tmp_path, r'cmake: {defines: {DIR: "C:\new"}}')
    assert "provisor.yaml:4:19: DIR contains a line break" in provisor("build", cwd=project, code=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["--cuda", "13.0"], ["--cuda", "12.9", "--portable", "--use_cache"]], ids=" ".join)
def test_cuda_builds_in_awkward_folders(flags, tmp_path):
    project = checkout(tmp_path / ODD / "source é")
    out = build_in(tmp_path / ODD, project, "--provider", "cuda", ONE_ARCHITECTURE, *flags)
    assert evaluate(clean_python(tmp_path / "env", only(out, "*.whl")), CHECK) == ANSWER
    assert "runtimes/linux-x64/native/libtinyrt_providers_cuda.so" in members(only(out, "TinyRT.Cuda*.nupkg"))


@pytest.mark.slow
def test_a_folder_that_nvcc_cannot_take_is_named_as_the_cause(cuda, tmp_path):
    flags = ["--provider", "cuda", "--cuda", "13.0", ONE_ARCHITECTURE]
    told = provisor("build", checkout(tmp_path / "it's"), *flags, env=cuda, code=1).stderr
    assert "nvcc finds no headers in a folder with ' in its path" in told
