import pytest

import provisor
from kit import TINYRT, commit, git, provisor_json, write
from kit import provisor as command

MANIFEST = """
format: 1
providers:
  cpu: {paths: [src/cpu/]}
  cuda: {paths: [src/cuda/**, "!src/cuda/shared.h", kernels/]}
  tensorrt: {paths: [src/trt/**, src/graph/**]}
  npu: {paths: [src/npu/**, src/graph/**, ../vendor/npu/**]}
  unused: {paths: [src/unused/**, "*.yaml"]}
flavors:
  cpu: {}
  cuda: {providers: [cuda], cuda: 13.0}
  trt: {providers: [tensorrt], cuda: 13.0}
  npu: {providers: [npu]}
ci: {ignore: ["*.md", docs/, "!docs/version.md", "*.lock", ../website/]}
"""
ALL = ["cpu", "cuda", "trt", "npu"]


@pytest.fixture
def project(tmp_path):
    return write(tmp_path / "project", {"provisor.yaml": MANIFEST, "src/npu/a.c": "int a;\n", "src/cuda/b.cu": ""})


@pytest.mark.parametrize(
    ("changed", "flavors"),
    [
        ([], []),
        (["src/npu/a.c"], ["npu"]),
        (["src/trt/engine.cpp"], ["trt"]),
        (["src/cuda/deep/b.cu"], ["cuda", "trt"]),  # tensorrt requires cuda.
        (["src/graph/g.cpp"], ["trt", "npu"]),
        (["src/cpu/c.cpp"], ALL),
        (["src/unused/u.cpp"], []),
        (["src/cuda/shared.h"], ALL),
        (["src/cuda_extra/x.cu"], ALL),
        (["CMakeLists.txt", "src/npu/a.c"], ALL),
        (["README.md", "docs/a.rst"], []),
        (["README.md", "src/npu/a.c"], ["npu"]),
        (["src/npu/README.md"], ["npu"]),
        (["provisor.yaml"], ALL),
        (["provisor.lock"], ALL),
        (["./src/npu/a.c", "src\\npu\\b.c", "src/cuda/../npu/c.c", "src/npu"], ["npu"]),
        (["../vendor/npu/x.h"], ["npu"]),
        (["../website/index.html", "../NEWS.md"], []),
        (["../other/kernels/x.cu"], ALL),
    ],
)
def test_the_cells_that_paths_affect(project, changed, flavors):
    assert [cell.flavor for cell in provisor.plan(project, changed=changed).cells] == flavors


def test_an_override_can_change_who_owns_a_path(tmp_path):
    text = """
        format: 1
        providers: {npu: {}}
        flavors: {cpu: {}, npu: {providers: npu}}
        platforms: [linux-x86_64, windows-x86_64]
        overrides: [{when: {platform: windows-*}, providers: {npu: {paths: [npu/]}}}]
    """
    cells = provisor.plan(write(tmp_path, {"provisor.yaml": text}), changed=["npu/a.c"]).cells
    assert [cell.id for cell in cells] == ["cpu-linux-x86_64", "npu-linux-x86_64", "npu-windows-x86_64"]


def test_tinyrt_from_the_command_line():
    def flavors(*paths):
        return {cell["flavor"] for cell in provisor_json("plan", TINYRT, "--changed", *paths)["cells"]}

    assert flavors(TINYRT / "src/providers/cuda/dense.cu") == {"gpu"}
    assert flavors("src/core/api.cpp") >= {"cpu", "gpu"}
    assert command("plan", TINYRT, "--changed", "README.md").stdout.endswith(": 0 cells\n")


def test_since_is_what_this_branch_did(project):
    def since(revision):
        return [cell.flavor for cell in provisor.plan(project, since=revision).cells]

    root = project.parent
    commit(root)
    git(root, "branch", "-M", "main")
    git(root, "branch", "topic")
    commit(write(root, {"project/CMakeLists.txt": "# What main did later is not this branch's.\n"}))
    git(root, "checkout", "-q", "topic")
    assert since("main") == []
    commit(write(root, {"project/src/trt/naïve name.cpp": ""}))
    assert since("main") == ["trt"]
    git(root, "mv", "project/src/npu/a.c", "project/src/unused.md")
    assert since("HEAD") == ["npu"]
    write(project, {"src/cuda/new.cu": ""})
    assert since("HEAD") == ["cuda", "trt", "npu"]
    write(root, {"tools/x.py": ""})
    assert since("HEAD") == ALL


def test_a_revision_that_git_cannot_use(project):
    assert "in no git repository" in command("plan", project, "--since", "main", code=2).stderr
    commit(project)
    for revision in ("nope", "--output=x", ""):
        assert "is no commit that git knows" in command("plan", project, f"--since={revision}", code=2).stderr
    assert "not allowed with" in command("plan", project, "--since", "HEAD", "--changed", "a", code=2).stderr
