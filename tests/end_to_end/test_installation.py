"""Provisor itself: from a bare checkout, from its wheel, from git and as a pre-commit hook."""

import json
import os
import shutil
import sys

import pytest

from kit import (
    ROOT,
    clean_python,
    commit,
    evaluate,
    git,
    linux_only,
    members,
    only,
    provisor,
    run,
    small_project,
    write,
)

pytestmark = linux_only


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkout")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).stdout.splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, folder / name)
    commit(folder)
    return folder


@pytest.fixture
def bare_machine(tmp_path):
    """An environment with a compiler and its own tools, and no CMake, Ninja, git, dotnet or cache."""
    (tmp_path / "bin").mkdir()
    for name in ("c++", "cc", "as", "ld", "ar", "ranlib", "strip", "uname", "sh"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name, path=os.defpath))
    return {"PATH": tmp_path / "bin", "PROVISOR_CACHE_DIR": tmp_path / "cache", "DOTNET_ROOT": ""}


def check_packages(dist, tmp_path):
    assert (dist / "TinyRT.1.4.0.nupkg").is_file()
    python = clean_python(tmp_path / "user", only(dist, "*.whl"))
    assert (
        evaluate(python, "from tinyrt import *; print(InferenceSession([Layer([[2]], [1])]).run([[3]]))") == "[[7.0]]"
    )


def test_build_py_sets_itself_up_on_a_bare_machine(checkout, bare_machine, tmp_path):
    done = run(sys._base_executable, "build.py", cwd=checkout, env=bare_machine)
    assert "Installing cmake" in done.stderr
    assert "Installing ninja" in done.stderr
    check_packages(checkout / "dist", tmp_path)
    assert run("git", "status", "--porcelain", cwd=checkout).stdout == ""

    again = run(sys._base_executable, "build.py", "--help", cwd=checkout, env=bare_machine)
    assert "Setting up" not in again.stderr
    assert "--use_tensorrt" in again.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_provisor_does_the_same_job(source, checkout, tmp_path):
    requirement = f"git+{checkout.as_uri()}"
    if source == "wheel":
        # In the checkout, where build.py has the PyPA's tool's name. The wheel is made from the sdist.
        run(sys.executable, "-m", "build", "--installer", "uv", "--outdir", tmp_path / "own", cwd=checkout)
        requirement = only(tmp_path / "own", "provisor-*.whl")
        assert "provisor/py.typed" in members(requirement)
    program = clean_python(tmp_path / "tool", requirement).with_name("provisor")
    project = shutil.copytree(checkout / "examples/tinyrt", tmp_path / "project")
    run(program, "build", "--wheel", "--nuget", cwd=project, env={"PATH": os.defpath})
    check_packages(project / "dist", tmp_path)
    assert run(program, "cmake-dir").stdout.startswith(str(tmp_path / "tool"))


@pytest.mark.parametrize("language", ["system", pytest.param("python", marks=pytest.mark.slow)])
def test_the_pre_commit_hooks_stop_drift(language, checkout, tmp_path):
    """With "python", which the hooks declare, pre-commit installs Provisor itself."""
    project = small_project(tmp_path / "project", "platforms: [linux-x86_64]\nci: {provisor: 0.1.0}\n")
    own = {"language": language} if language == "system" else {}
    hooks = [{"id": name, **own} for name in ("provisor-pipelines", "provisor-lock")]
    repository = {"repo": str(checkout), "rev": git(checkout, "rev-parse", "HEAD"), "hooks": hooks}
    write(project, {".pre-commit-config.yaml": json.dumps({"repos": [repository]})})
    git(project, "init", "-q")
    provisor("lock", project)
    provisor("ci", "generate", project)

    def pre_commit(code):
        git(project, "add", "-A")
        env = {"PRE_COMMIT_HOME": tmp_path / "home", **({} if own else {"PATH": os.defpath})}
        return run(sys.executable, "-m", "pre_commit", "run", cwd=project, env=env, code=code).stdout

    assert pre_commit(0).count("Passed") == 2
    manifest = (project / "provisor.yaml").read_text()
    write(project, {"provisor.yaml": manifest.replace("[linux-x86_64]", "[linux-x86_64, windows-x86_64]")})
    said = pre_commit(1)
    assert "the pipelines have drifted from the manifest. Run `provisor ci generate`" in said
    assert "provisor.lock is stale" in said
