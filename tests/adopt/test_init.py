"""The command, the files that it writes, and the project that it starts."""

import errno
import json
import re
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

import provisor as package
from kit import clean_python, evaluate, linux_only, members, only, provisor, provisor_json, run, snapshot, write

LIBRARY = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.24)
        project(Answer VERSION 1.2.3 DESCRIPTION "Says 42" LANGUAGES C)
        option(ANSWER_USE_CUDA "" ON)
        if(ANSWER_USE_CUDA)
          message(FATAL_ERROR "needs a toolkit")
        endif()
        add_library(answer answer.c)
        install(TARGETS answer LIBRARY DESTINATION lib)
    """,
    "answer.c": "int answer(void) { return 42; }",
}


def test_every_exported_name_resolves():
    assert all(getattr(package, name) for name in package.__all__)
    assert {"init", *package.api.__all__} < set(package.__all__)


@linux_only
def test_a_plain_library_builds_with_no_edit_through_the_launcher(tmp_path):
    project = write(tmp_path / "a project é", LIBRARY)
    assert "provisor build 'a project é' --wheel --flavor cuda" in provisor("init", project.name, cwd=tmp_path).stdout
    run(sys.executable, project / "build.py", cwd=tmp_path)
    packed = members(only(project, "dist/answer-1.2.3-py3-none-manylinux*.whl"))
    assert "answer/lib/libanswer.so" in packed
    assert b"Summary: Says 42" in packed["answer-1.2.3.dist-info/METADATA"]


def test_the_launcher_leaves_room_for_pypa_build_and_says_when_provisor_is_missing(tmp_path):
    package.init(tmp_path)
    assert run(sys.executable, "-m", "build", "--version", cwd=tmp_path).stdout.startswith("build ")
    done = run(sys.executable, "-I", "-S", tmp_path / "build.py", env={"PATH": ""}, code=3)
    assert "Provisor is not installed" in done.stderr


@linux_only
def test_an_empty_folder_gets_a_project_whose_flavors_build_and_work(tmp_path, cuda, has_gpu):
    project = tmp_path / "My Kernels"
    provisor("init", project)
    provisor("build", project, "--wheel", "--strict")
    provisor("build", project, "--wheel", "--strict", "--use_cuda", env=cuda)
    assert "passed" in provisor("test", project, "--flavor", "cpu").stdout

    wheel = only(project, "dist/my_kernels_cuda-0.1.0-py3-none-*.whl")
    (plugin,) = [binary for binary in package.inspect(wheel)["binaries"] if binary["gpu"]]
    assert (plugin["path"], plugin["gpu"]["sass"]) == ("my_kernels/lib/libmy_kernels_cuda.so", ["75", "80", "90"])
    code = """
        import my_kernels
        print(my_kernels.__version__, my_kernels.add([1, 2], [3, 4]))
        try:
            print(my_kernels.add([1], [2], "cuda"))
        except my_kernels.ProviderError as error:
            print(error)
    """
    first, second = evaluate(clean_python(tmp_path / "env", f"{wheel}[cuda]"), code).split("\n", 1)
    assert first == "0.1.0 [4.0, 6.0]"
    assert second == "[3.0]" if has_gpu else "NVIDIA driver" in second


@pytest.mark.parametrize(
    ("folder", "name", "module"),
    [
        ("test", "test", "libtest"),
        ("3d", "3d", "lib3d"),
        ("Café.au lait", "Cafe.au-lait", "cafe_au_lait"),
        ("核", "project", "project"),
        ("null", "null", "null"),
    ],
)
def test_a_new_project_gets_names_that_work(tmp_path, folder, name, module):
    result = package.init(tmp_path / folder)
    assert (result.name, result.flavors) == (name, ("cpu", "cuda"))
    compile((result.folder / f"python/{module}/__init__.py").read_text(), module, "exec")


def test_the_schema_line_leads_to_a_schema_that_takes_the_manifest(tmp_path):
    text = package.init(tmp_path).manifest
    schema = json.loads((tmp_path / re.match(r"# yaml-language-server: \$schema=(\S+)\n", text)[1]).read_text())
    jsonschema.validate(yaml.safe_load(text), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(text.replace("wheel:", "weel:")), schema)


def test_nothing_is_overwritten(tmp_path):
    before = snapshot(write(tmp_path, {**LIBRARY, "build.py": "mine"}))
    report = provisor_json("init", tmp_path)
    assert (report["format"], report["written"], report["kept"]) == (
        1,
        ["provisor.schema.json", "provisor.yaml"],
        ["build.py"],
    )
    after = snapshot(tmp_path)
    assert before.items() < after.items()
    assert "provisor.yaml is there already" in provisor("init", tmp_path, code=2).stderr
    assert provisor("init", tmp_path, "--dry-run").stdout == report["manifest"] == after[Path("provisor.yaml")].decode()
    assert snapshot(tmp_path) == after


def test_a_fresh_repository_counts_as_empty_and_a_dry_run_writes_nothing(tmp_path):
    assert package.init(write(tmp_path / "a", {"README.md": "", "LICENSE": "", ".gitignore": ""})).kept == (
        ".gitignore",
        "README.md",
    )
    assert "CMakeLists.txt" in package.init(tmp_path / "b", dry_run=True).written
    assert not (tmp_path / "b").exists()


def test_what_is_not_carried_over_is_printed_even_when_quiet(tmp_path):
    write(tmp_path, {**LIBRARY, "pyproject.toml": '[tool.scikit-build]\nwheel.tags = ["x"]\n"a\\u001b" = 1'})
    assert provisor("init", tmp_path, "-q").stdout.splitlines() == [
        "Not carried over:",
        "  tool.scikit-build.wheel.tags: Provisor derives the wheel's tags from its contents.",
        "  tool.scikit-build.a\\x1b: Provisor does not know this key.",
    ]


@pytest.mark.parametrize(
    ("files", "name", "message"),
    [
        ({"main.c": ""}, None, "there is no CMakeLists.txt"),
        (
            {**LIBRARY, "pyproject.toml": '[tool.scikit-build]\ncmake.source-dir = "gone"'},
            None,
            "no CMakeLists.txt in .*gone",
        ),
        ({**LIBRARY, "pyproject.toml": "a = 1\n[project\n"}, None, "pyproject.toml:2:.* not valid TOML"),
        ({**LIBRARY, "pyproject.toml": '[project]\nname = "a b"'}, None, "pyproject.toml:2:.* not a package name"),
        ({**LIBRARY, "pyproject.toml": '[project]\nname = "a"'}, "b", 'names the project "a"'),
        ({}, "a b", 'as in "a-b"'),
    ],
)
def test_an_error_leaves_the_folder_as_it_was(tmp_path, files, name, message):
    before = snapshot(write(tmp_path, files))
    with pytest.raises(package.ProvisorError, match=message):
        package.init(tmp_path, name=name)
    assert snapshot(tmp_path) == before


def test_a_full_disk_leaves_nothing_behind(tmp_path, monkeypatch):
    write_text = Path.write_text

    def fill_up(path, text, **settings):
        write_text(path, text, **settings)
        if path.name.startswith(".provisor.yaml"):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_text", fill_up)
    with pytest.raises(OSError, match="No space"):
        package.init(tmp_path / "new" / "demo")
    assert list(tmp_path.iterdir()) == []
