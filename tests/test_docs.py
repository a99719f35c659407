"""The manual: it is current, and what it tells a reader to type works."""

import ast
import dataclasses
import inspect
import re
import runpy
import shutil

import pytest

import provisor as api
from kit import ROOT, TINYRT, commit, linux_only, only, provisor, small_project, write
from kit.pages import PAGES, README, blocks, commands, commands_in, parse
from provisor.manifest.loader import load_manifest

ON_PACKAGES = ("release", "publish", "validate", "inspect", "diff")
NOT_RUN_HERE = {
    "python build.py": "test_build_py_sets_itself_up_on_a_bare_machine runs it",
    "python noxfile.py": "it runs these tests",
    "pip install .": "test_installed_provisor_does_the_same_job installs Provisor",
}


def test_generated_pages_are_current():
    for name, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert (ROOT / "docs" / name).read_text(encoding="utf-8") == text, "run `python noxfile.py -s reference`"


def test_the_api_reference_matches_the_exports():
    """Reads the page back, independently of the generator."""
    text = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    stubs = dict(re.findall(r"^### `(\w+)`\n\n```python\n(.*?)^```", text, re.S | re.M))
    assert stubs.keys() == {*api.__all__} - {"__version__"}
    for name, stub in stubs.items():
        node, exported = ast.parse(stub).body[0], getattr(api, name)
        if inspect.isfunction(exported):
            listed = [parameter.arg for parameter in (*node.args.args, *node.args.kwonlyargs)]
            assert listed == list(inspect.signature(exported).parameters)
        elif dataclasses.is_dataclass(exported):
            listed = {member.target.id for member in node.body if isinstance(member, ast.AnnAssign)}
            assert listed == {field.name for field in dataclasses.fields(exported)} - {"origins"}


def test_the_messages_in_troubleshooting_exist():
    sources = [*(ROOT / "src/provisor").rglob("*.py"), ROOT / "packaging/loader.py.j2"]
    code = "".join(path.read_text(encoding="utf-8") for path in sources)
    page = (ROOT / "docs/troubleshooting.md").read_text(encoding="utf-8")
    quoted = re.findall(r"^\| `([^`]+)` \|", page, re.M)
    assert len(quoted) > 25
    assert [message for message in quoted if message not in code] == []


def test_links_lead_somewhere():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    ]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_every_yaml_example_loads(tmp_path):
    examples = [text for page in PAGES for language, text in blocks(page) if language == "yaml"]
    assert examples
    for text in examples:
        load_manifest(write(tmp_path, {"provisor.yaml": text if "format: 1" in text else f"format: 1\n{text}"}))


def test_every_command_parses():
    lines = {command.line for page in PAGES for command in commands(page) if command.words[0] == "provisor"}
    assert len(lines) > 50
    for line in sorted(lines):
        parse(line)


def test_the_flags_that_onnx_runtimes_users_are_promised_exist():
    promised = (ROOT / "docs/from-onnxruntime.md").read_text(encoding="utf-8").partition("| For | Flags |")[2]
    flags = set(re.findall(r"`(--[a-z_]+)[` ]", promised.partition("\n\n")[0]))
    assert len(flags) > 15
    assert flags <= set(re.findall(r"--\w+", provisor("build", "--help").stdout))


def test_every_session_that_a_page_names_exists():
    named = {name for page in PAGES for name in re.findall(r"[ `]-s ([a-z-]+)", page.read_text(encoding="utf-8"))}
    defined = re.findall(r'^def (\w+)\(session|^    "([\w-]+)": \(', (ROOT / "noxfile.py").read_text(), re.M)
    assert named
    assert named <= {function or slow for function, slow in defined}


def test_the_readme_has_no_command_that_no_test_runs():
    assert {" ".join(command.words) for command in commands(README) if command.words[0] != "provisor"} <= {
        *NOT_RUN_HERE
    }


def readme_commands(*, on_packages):
    found = [command for command in commands(README) if command.words[0] == "provisor"]
    found = [command for command in found if (command.words[1] in ON_PACKAGES) == on_packages]
    assert found
    return found


@linux_only
@pytest.mark.slow
def test_the_readmes_commands_on_a_project(tmp_path, cuda):
    """On tinyrt's sources, with the README's manifest."""
    project = shutil.copytree(TINYRT, tmp_path / "tinyrt", ignore=shutil.ignore_patterns("build", "dist", "provisor.*"))
    typed = readme_commands(on_packages=False)
    for command in typed:
        if command.words[1] == "init":
            command.run(project)
    write(project, {"provisor.yaml": next(text for language, text in blocks(README) if language == "yaml")})
    commit(project)
    for command in typed:
        if command.words[1] != "init":
            command.run(project, env=cuda)
    assert only(project / "dist", "tinyrt_gpu_cu13-*.whl")
    assert only(project / "dist", "TinyRT.Gpu.Cuda13.*.nupkg")
    assert (project / "provisor.lock").is_file()
    assert len(list(project.glob(".github/workflows/*.yml"))) == 3


@linux_only
def test_the_readmes_commands_on_packages(tmp_path):
    """On demo 1.4.0, with 1.3.0 on the index that it publishes to."""
    project = small_project(tmp_path / "demo", "publish: {static-index: ../index}\nrelease: {sdist: false}\n")
    manifest = (project / "provisor.yaml").read_text()
    for version, out in (("1.3.0", "last"), ("1.4.0", "dist")):
        write(project, {"provisor.yaml": manifest.replace("1.0.0", version)})
        provisor("build", "--wheel", "--out", out, cwd=project)
        if out == "last":
            provisor("release", out, cwd=project)
            provisor("publish", out, cwd=project)
    shutil.copy(only(project / "dist", "*.whl"), project / "some.whl")
    env = dict.fromkeys(["PIP_INDEX_URL", "UV_DEFAULT_INDEX"], (tmp_path / "index").as_uri())
    for command in readme_commands(on_packages=True):
        done = command.run(project, env=env, code=1 if command.words[1] == "diff" else 0)
        assert "demo" in done.stdout
    assert len(list((tmp_path / "index").rglob("*.whl"))) == 2


@linux_only
def test_the_examples_of_provisor_test(tmp_path):
    folder = tmp_path
    for command in commands(ROOT / "docs/testing.md"):
        if command.words[0] == "cd":
            folder /= command.words[1]
        else:
            command.run(folder)
    assert (folder / "test-files/files.tar").is_file()


@linux_only
def test_the_tutorial(tmp_path, cuda):
    """Types each command and looks for its output. The first manifest is a quotation, and a later one an addition."""
    folder, has_quoted = tmp_path, False
    for language, text in blocks(ROOT / "docs/tutorial.md"):
        if language == "yaml":
            manifest = (folder / "provisor.yaml").read_text()
            if has_quoted:
                write(folder, {"provisor.yaml": manifest + text})
            else:
                assert text in re.sub(r" +#.*", "", manifest)
            has_quoted = True
        for command in commands_in(language, text):
            if command.words[0] == "cd":
                folder /= command.words[1]
            else:
                command.run(folder, env=cuda, code=int(any(line.startswith("  error") for line in command.shown)))
    assert len(list(folder.glob("site/**/*.whl"))) == 2
