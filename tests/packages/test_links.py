"""A link that cannot be followed is reported, and never dropped in silence."""

import pytest

import provisor as api
from kit import commit, linux_only, members, only, provisor, small_project, write
from provisor.support.files import walk_files

pytestmark = linux_only

BACKEND = """
import zipfile
from pathlib import Path

def build_wheel(folder, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(f"{folder}/demo-1.0.0-py3-none-any.whl", "w") as wheel:
        for path in Path("src/demo").iterdir():
            wheel.write(path, f"demo/{path.name}")
        wheel.writestr("demo/.pypirc", "[pypi]")
        wheel.writestr("demo-1.0.0.dist-info/METADATA", "Metadata-Version: 2.1\\nName: demo\\nVersion: 1.0.0\\n")
    return "demo-1.0.0-py3-none-any.whl"
"""


def test_a_broken_link_among_the_sources_is_an_error_also_after_a_good_build(tmp_path):
    project = small_project(tmp_path)
    (project / "demo/.#__init__.py").symlink_to("the lock of an editor")
    provisor("build", "--wheel", cwd=project)
    (project / "demo/util.py").symlink_to("../third/util.py")
    said = provisor("build", "--wheel", cwd=project, code=2).stderr
    assert "demo/util.py is a link to ../third/util.py, which is not there" in said
    small_project(project, "wheel: {abi: none, install-dir: demo, exclude: [util.py]}")
    provisor("build", "--wheel", cwd=project)
    assert "demo/util.py" not in members(only(project / "dist", "*.whl"))


def test_a_broken_link_that_cmake_installs_is_an_error(tmp_path):
    project = small_project(tmp_path, "nuget: {id: Demo}", "install(DIRECTORY include DESTINATION .)")
    write(project, {"include/demo.h": ""})
    (project / "include/gone.h").symlink_to("nowhere.h")
    for kind in ("wheel", "sdk", "nuget"):
        said = provisor("build", f"--{kind}", cwd=project, code=2).stderr
        assert "gone.h is a link to nowhere.h, which is not there" in said
        assert f"{kind}.exclude" in said


def test_a_backends_wheel_loses_no_link_and_keeps_no_secret(tmp_path):
    manifest = "wheel: {abi: none, backend: {build-backend: own, backend-path: [.], requires: []}}"
    project = small_project(
        tmp_path, manifest, files={"own.py": BACKEND, "pyproject.toml": "", "src/demo/__init__.py": ""}
    )
    (project / "compile_commands.json").symlink_to("nowhere")
    assert "demo/.pypirc is a file of credentials" in provisor("build", "--wheel", cwd=project).stderr
    packed = members(only(project / "dist", "*.whl"))
    assert "demo/__init__.py" in packed
    assert "demo/.pypirc" not in packed
    (project / "src/demo/util.py").symlink_to("nowhere")
    assert "src/demo/util.py is a link to nowhere" in provisor("build", "--wheel", cwd=project, code=2).stderr


@pytest.mark.parametrize("has_git", [False, True])
def test_the_sdist_reports_each_link_that_it_cannot_store(tmp_path, has_git):
    project = small_project(tmp_path, files={".gitignore": "ignored\n"})
    for name, target in {"gone": "nowhere", "loop": "loop", "demo/up": "..", "ignored": "nowhere"}.items():
        (project / name).symlink_to(target)
    if has_git:
        commit(project)
    said = provisor("build", "--sdist", cwd=project, code=2).stderr
    assert "gone is a link to nowhere, which is not there" in said
    assert "loop is a link to loop, which leads into a loop of links" in said
    assert "ignored" not in said
    small_project(project, "sdist: {exclude: [gone, loop]}")
    assert "demo/up is a link to a folder that contains it" in provisor("build", "--sdist", cwd=project).stderr


def test_folders_that_link_to_each_other_are_listed_once(tmp_path):
    write(tmp_path, {"a/x": "", "b/y": ""})
    (tmp_path / "a/b").symlink_to("../b")
    (tmp_path / "b/a").symlink_to("../a")
    assert walk_files(tmp_path / "a") == [tmp_path / "a/b/y", tmp_path / "a/x"]


@pytest.mark.parametrize(
    ("link", "manifest", "command"),
    [
        ("loop", "", "build --sdist --out loop"),
        ("loop", "", "build --sdist --build-dir loop/below"),
        ("loop", "", "plan loop"),
        ("loop", "", "plan --manifest loop"),
        ("loop", "", "validate loop"),
        ("loop", "", "release loop"),
        ("loop", "", "diff loop loop"),
        ("loop", "wheel: {packages: [loop]}", "build --wheel"),
        ("loop", "cmake: {source: loop}", "build"),
        ("dist", "", "build --sdist"),
        ("build", "", "build --sdist"),
        ("provisor.yaml", "", "plan"),
        ("pyproject.toml", "", "plan"),
        ("LICENSE", "", "build --wheel"),
        ("README.md", "", "build --wheel"),
    ],
)
def test_a_loop_of_links_gets_a_message(tmp_path, link, manifest, command):
    project = small_project(tmp_path, manifest)
    (project / link).unlink(missing_ok=True)
    (project / link).symlink_to(link)
    said = provisor(*command.split(), cwd=project, code=2).stderr
    assert link in said
    assert "leads into a loop of links" in said


@pytest.mark.parametrize("option", ["out", "build_dir"])
def test_the_api_explains_a_loop_of_links_too(tmp_path, option):
    project, loop = small_project(tmp_path), tmp_path / "loop"
    loop.symlink_to("loop")
    with pytest.raises(api.ProvisorError, match="loop of links"):
        api.build(project, options=api.BuildOptions(wheel=True, **{option: loop}))
    with pytest.raises(api.ProvisorError, match="loop of links"):
        api.sdist(project, **{option: loop})
