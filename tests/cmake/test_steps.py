"""Steps before configuring: when they run, what they leave in the build tree, and their errors."""

import os
import tarfile

import pytest

from kit import linux_only, members, only, provisor, provisor_json, small_project, write

pytestmark = linux_only
MANIFEST = """
    steps:
      table:
        command: python generate.py {build} {value:extra}
        inputs: ["data/*.txt"]
        outputs: [made/table]
    providers: {npu: {steps: {table: {values: {extra: "{flavor}"}}}}}
    flavors: {cpu: {}, npu: {providers: [npu]}}
"""
CMAKE = """
    target_compile_options(demo PRIVATE -include answer.h)
    target_include_directories(demo PRIVATE ${CMAKE_BINARY_DIR}/made/table fallback)
    string(REPLACE "[b]" "???" escaped "${CMAKE_BINARY_DIR}")
    file(GLOB made ${escaped}/made/table/*)
    install(FILES ${made} DESTINATION made)
"""
GENERATE = """
    import pathlib, sys
    assert sys.prefix != sys.base_prefix
    folder = pathlib.Path(sys.argv[1], "made/table")
    folder.mkdir()
    for path in pathlib.Path("data").glob("*.txt"):
        path.read_text().isdigit() or sys.exit(1)
        (folder / f"{path.stem}.h").write_text(f"#define {path.stem.upper()} {int(path.read_text())}\\n")
    for word in sys.argv[2:]:
        (folder / word).touch()
"""


@pytest.fixture
def project(tmp_path):
    files = {"generate.py": GENERATE, "data/answer.txt": "1", "data/other.txt": "1", "fallback/answer.h": ""}
    return small_project(tmp_path / "a [b]", MANIFEST, CMAKE, files)


def edit(project, old, new):
    path = project / "provisor.yaml"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def build(project, *flags):
    """Return whether the step ran, and whether anything was compiled."""
    provisor("build", project, *flags)
    log = only(project, "build/*/Release/build.log").read_text()
    return "generate.py" in log, "Building C object" in log


def test_a_step_runs_when_it_must_and_only_changed_outputs_are_compiled(project):
    assert build(project) == (True, True)
    made = only(project, "build/*/Release/tree/made")
    (project / "data/answer.txt").touch()
    assert build(project) == (False, False)
    write(project, {"data/answer.txt": "01"})
    assert build(project) == (True, False)
    edit(project, "    outputs:", "    env: {MODE: fast}\n    outputs:")
    assert build(project) == (True, False)
    (made / "table/other.h").write_text("edited")
    assert build(project) == (True, False)

    write(project, {"data/other.txt": "no number"})
    assert 'step "table" ended with exit code 1' in provisor("build", project, code=1).stderr
    assert not made.exists()
    (project / "data/other.txt").unlink()
    write(project, {"data/answer.txt": "2"})
    os.utime(project / "data/answer.txt", (1, 1))
    assert build(project, "--wheel") == (True, True)
    packed = {name: data for name, data in members(only(project, "dist/*.whl")).items() if "/made/" in name}
    assert packed == {"demo/made/answer.h": b"#define ANSWER 2\n"}

    edit(project, "    outputs:", "    enabled: false\n    outputs:")
    assert build(project) == (False, True)
    assert not made.exists()
    # Its header now comes before the project's own.
    edit(project, "enabled: false", "enabled: true")
    assert build(project) == (True, True)


def test_a_providers_value_reaches_a_build_from_the_sdist(project, tmp_path):
    provisor("build", project, "--sdist")
    with tarfile.open(only(project, "dist/*.tar.gz")) as archive:
        write(tmp_path, {item.name: archive.extractfile(item).read() for item in archive if item.isfile()})
    build(tmp_path / "demo-1.0.0", "--use_npu")
    assert only(tmp_path, "demo-1.0.0/build/*/Release/tree/made/table/npu").is_file()


def test_the_plan_shows_each_cells_steps(project):
    with (project / "provisor.yaml").open("a") as file:
        file.write("overrides: [{when: {pipeline: nightly}, steps: {table: null}}]\n")
    commands = [cell["steps"][0]["command"] for cell in provisor_json("plan", project)["cells"]]
    assert commands == [["python", "generate.py", "{build}"], ["python", "generate.py", "{build}", "npu"]]
    assert "python generate.py {build} npu" in provisor("plan", project).stdout
    assert [cell["steps"] for cell in provisor_json("plan", project, "--pipeline", "nightly")["cells"]] == [[], []]


def test_a_flag_enables_a_step_and_passes_it_a_value(tmp_path):
    manifest = """
        flags: {ops: {value: FILE}}
        steps: {reduce: {enabled: false, command: "python reduce.py {flag:ops}", inputs: "{flag:ops}", outputs: out}}
        overrides: [{when: {flag: ops}, steps: {reduce: {enabled: true}}}]
    """
    project = small_project(tmp_path, manifest)
    assert "reduce.py" not in provisor("build", project, "--dry-run").stdout
    assert "reduce.py 'my ops.txt'" in provisor("build", project, "--dry-run", "--ops", "my ops.txt").stdout


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("data/*.txt", "data/*.csv", "data/*.csv, and there is no such file"),
        ("[made/table]", "[made/table, list.txt]", "did not write"),
        ("[made/table]", "[../table]", "inside the CMake build folder"),
        ("[made/table]", "[CMakeCache.txt]", "belongs to CMake"),
        ("python generate", "no-such-tool generate", "runs no-such-tool, which was not found"),
        ("{extra:", "{extre:", 'Did you mean "extra"?'),
        ("{table: {values", "{tabel: {values", 'Did you mean "table"?'),
        ("{table: {values", "{more: {command: x, outputs: made}, table: {values", "both write made/table"),
    ],
)
def test_a_mistake_is_reported_with_its_line(old, new, message, project):
    edit(project, old, new)
    done = provisor("build", project, "--use_npu", code=None)
    assert done.returncode
    assert message in done.stderr
    assert "provisor.yaml:" in done.stderr
    assert not list(project.glob("build/*/Release/tree/made"))


def test_nothing_is_removed_through_a_link(project, tmp_path):
    edit(project, "python generate.py", "no-such-tool")
    provisor("build", project, code=None)
    only(project, "build/*/Release/tree").joinpath("made").symlink_to(write(tmp_path / "own", {"table": "kept"}))
    assert "below a link" in provisor("build", project, code=2).stderr
    assert (tmp_path / "own/table").read_text() == "kept"
