"""Checks that what worked with an earlier release still works. Additions pass; removals and changes fail.

Fix the code when a test here fails. record.py says when the records may be rewritten.
"""

import dataclasses
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from importlib.metadata import entry_points
from pathlib import Path

import pytest
from compatibility import surface
from compatibility.surface import RECORDS, STORED, append, cli, cli_json, copy_example, copy_stored, unpack_sdist

import kit
import provisor
from kit import linux_only, only, small_project, snapshot, write
from provisor.support.events import Reporter


@pytest.fixture(autouse=True)
def _isolated(tmp_path):
    with surface.isolated(tmp_path):
        yield


def read_json(path):
    return json.loads(path.read_bytes())


def is_subsequence(old, new):
    remaining = iter(new)
    return all(item in remaining for item in old)


def accepts_old_calls(old, new):
    """New parameters must be optional, and must not move a positional one."""
    positional = [item for item in old if item[1].startswith("POSITIONAL")]
    added = [item for item in new if item not in old]
    return (
        is_subsequence(old, new)
        and new[: len(positional)] == positional
        and all(default != "required" or kind.startswith("VAR") for _, kind, default in added)
    )


def find_breaks(old, new, path=""):
    """List what `new` has removed from `old` or changed in it."""
    if isinstance(old, dict) and isinstance(new, dict):
        removed = [f"{path}/{key}: removed" for key in old if key not in new]
        return removed + [
            item for key in old if key in new for item in find_breaks(old[key], new[key], f"{path}/{key}")
        ]
    if isinstance(old, list) and isinstance(new, list):
        if path.endswith("/parameters") and accepts_old_calls(old, new):
            return []
        if path.endswith("/cmake_args") and is_subsequence(old, new):
            return []
        if len(old) == len(new):
            return [
                item
                for index, pair in enumerate(zip(old, new, strict=True))
                for item in find_breaks(*pair, f"{path}/{index}")
            ]
    return [] if (type(old), old) == (type(new), new) else [f"{path}: was {old!r}, is {new!r}"]


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[linux_only] if name == "template-variables" else []) for name in surface.DESCRIBERS],
)
def test_nothing_recorded_is_removed_or_changed(name, tmp_path):
    breaks = find_breaks(read_json(RECORDS / f"{name}.json"), surface.DESCRIBERS[name](tmp_path))
    assert not breaks, "\n".join(breaks)


@pytest.mark.parametrize(
    "name", ["BuildOptions", "BuildResult", "InitResult", "ReleaseOptions", "Selection", "SuiteOptions", "Waiver"]
)
def test_dataclasses_take_each_field_by_keyword_and_in_replace(name):
    parameters = read_json(RECORDS / "exports.json")["provisor"][name]["parameters"]
    cls = getattr(provisor, name)
    instance = cls(**{field: "text" for field, _, default in parameters if default == "required"})
    values = {field: getattr(instance, field) for field, _, _ in parameters}
    assert cls(**values) == dataclasses.replace(instance, **values) == instance
    assert is_subsequence(values, [field.name for field in dataclasses.fields(cls)])


@linux_only
def test_build_and_run_suites_return_the_same_results(tmp_path):
    class Steps(Reporter):
        def step(self, title):
            titles.append(title)
            return super().step(title)

    titles = []
    project = small_project(tmp_path / "demo", "sdk: {}\ntests: {smoke: {command: 'true', install: [sdk]}}\n")
    result = provisor.build(project, options=provisor.BuildOptions(wheel=True, sdk=True), reporter=Steps())
    assert isinstance(result, provisor.BuildResult)
    assert titles
    assert result.report.ok
    assert sorted(path.suffix for path in result.artifacts) == [".gz", ".whl"]
    (suite,) = provisor.run_suites(project)
    assert (suite.suite, suite.cell, suite.state) == ("smoke", result.plan.cells[0].id, "passed")
    assert {"python", "detail"} <= set(dir(suite))


def test_docs_returns_the_same_result(tmp_path):
    kit.commit(small_project(tmp_path, "docs: {command: 'sphinx-build docs {out}'}\n"))
    result = provisor.docs(tmp_path, dry_run=True)
    fields = {"branch", "folder", "dry_run", "commit", "committed", "pushed", "versions", "stable"}
    assert fields <= set(dir(result))
    assert {"format", *fields} <= set(result.to_json())


def test_entry_points():
    assert [item.value for item in entry_points(group="console_scripts", name="provisor")] == ["provisor.cli:main"]
    assert kit.provisor("--version").stdout.split() == ["provisor", provisor.__version__]


def test_each_flag_is_parsed_with_hyphens_and_with_underscores():
    for command, entry in read_json(RECORDS / "commands.json").items():
        for flag, takes in entry.items():
            if flag.startswith("--") and flag not in ("--help", "--version"):
                values = (
                    [f"={item}" for item in takes] if isinstance(takes, dict) else ["" if takes == "none" else "=1"]
                )
                for name in {flag[2:].replace("-", "_"), flag[2:].replace("_", "-")}:
                    for value in values:
                        cli(*command.split()[1:], f"--{name}{value}", "--help")
    cli("plan", "--no-such-flag", "--help", code=2)


@linux_only
def test_provider_flags_onnx_runtime_spellings_and_response_files(tmp_path):
    manifest = """
        providers: {my-npu: {defines: {WITH_NPU: true}, sdks: {npukit: {libraries: [npu], define: NPU_ROOT}}}}
        flavors: {cpu: {}, npu: {providers: [my-npu]}}
    """
    project = small_project(tmp_path / "demo", manifest)
    home = write(tmp_path / "npu home", {"lib/libnpu.so": "", "include/npu.h": ""})
    arguments = f"""
        --use_my_npu --npukit_home "{home}"  # A comment.
        --config Debug --build_dir trees --parallel 3 --skip_tests --skip_submodule_sync
        --cmake_extra_defines FIRST=1 SECOND=2 -D THIRD=3 --build_shared_lib --build_wheel
    """
    write(tmp_path, {"arguments.txt": arguments})
    done = kit.provisor("build", project, "@arguments.txt", "--dry-run")
    expected = ["WITH_NPU=ON", f"NPU_ROOT={home}", "=Debug", "FIRST=1", "SECOND=2", "THIRD=3", "BUILD_SHARED_LIBS=ON"]
    assert [word for word in [*expected, "trees"] if word not in done.stdout + done.stderr] == []
    cli("build", project, "--use_unknown", "--dry-run", code=2)


def test_exit_codes(tmp_path):
    project = small_project(tmp_path / "demo")
    kit.provisor("plan", project, code=0)
    kit.provisor("validate", surface.write_invalid_wheel(tmp_path), code=1)
    kit.provisor("no-such-command", code=2)
    del os.environ["SOURCE_DATE_EPOCH"]  # A nightly version then needs a commit, and there is none.
    kit.provisor("plan", project, "--nightly", code=3)
    for code, call in (
        (1, lambda: provisor.lock(project, check=True)),
        (2, lambda: provisor.plan(project, selection=provisor.Selection(flavor="unknown"))),
        (3, lambda: provisor.plan(project, nightly=True)),
    ):
        with pytest.raises(provisor.ProvisorError) as caught:
            call()
        assert caught.value.exit_code == code


@linux_only
def test_an_interrupted_command_exits_with_130(tmp_path):
    started = tmp_path / "started"
    cmake = f'file(TOUCH "{started}")\nexecute_process(COMMAND sleep 60)\n'
    command = [sys.executable, "-m", "provisor", "build", small_project(tmp_path / "demo", cmake=cmake)]
    with subprocess.Popen(command) as process:
        while not started.exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 130


def test_each_rule_can_be_explained_and_waived():
    rules = read_json(RECORDS / "rules.json")
    for rule in rules:
        cli("explain", rule)
    waivers = [f"--waive={rule}=A reason" for rule in rules if not rule.startswith("diff-")]  # Those take --accept.
    cli("validate", only(STORED / "release-1.0.0", "*.whl"), *waivers)


def test_each_template_and_cmake_module_keeps_its_name(tmp_path):
    project = write(copy_example("tinyrt", tmp_path), {".git/HEAD": ""})
    templates = copy_stored("templates", project)
    append(project / "provisor.yaml", "templates: templates\n")
    for name in ("github", "azure", "gitlab"):
        append(templates / f"{name}.yml.j2", "# overridden\n")
    generated = provisor.generate_pipelines(project)
    assert all("# overridden" in (generated.root / name).read_text(encoding="utf-8") for name in generated.files)
    write(templates, {"unknown.j2": ""})
    cli("ci", "generate", project, code=2)

    modules = {path.name: path.read_text(encoding="utf-8") for path in Path(cli("cmake-dir").strip()).glob("*.cmake")}
    assert {"ProvisorConfig.cmake", "FindTensorRT.cmake", "FindcuDNN.cmake"} <= set(modules)
    for name in ("provisor_add_provider", "provisor_install_library", "provisor_install_package"):
        assert any(f"({name}" in text for text in modules.values())


def test_a_stored_lock_is_current_and_keeps_its_pins(tmp_path):
    project = copy_stored("locked", tmp_path)
    before = tomllib.loads((project / "provisor.lock").read_text(encoding="utf-8"))
    cli("lock", project, "--check")
    assert not provisor.lock(project).changed
    assert find_breaks(before, tomllib.loads((project / "provisor.lock").read_text(encoding="utf-8"))) == []
    manifest = project / "provisor.yaml"
    manifest.write_bytes(manifest.read_bytes().replace(b"zlib=1.3", b"zlib=1.2"))
    cli("lock", project, "--check", code=1)


def test_a_stored_sdist_gives_its_commit_and_date(tmp_path):
    project = unpack_sdist("1.0.0", tmp_path)
    del os.environ["SOURCE_DATE_EPOCH"]
    plan = cli_json("plan", project, "--nightly")
    assert (plan["commit"], plan["version"]) == (
        read_json(project / "provisor-origin.json")["commit"],
        "1.0.0.dev20261225",
    )


def test_a_stored_release_is_checked_again_and_compared_with_the_previous_one(tmp_path):
    project, release = unpack_sdist("1.1.0", tmp_path), copy_stored("release-1.1.0", tmp_path)
    before, checksums = read_json(release / "release.json"), (release / "SHA256SUMS").read_bytes()
    cli("release", release, "--project", project, "--previous", STORED / "release-1.0.0")
    assert find_breaks({**before, "previous": "1.0.0"}, read_json(release / "release.json")) == []
    assert (release / "SHA256SUMS").read_bytes() == checksums
    for digest, name in map(str.split, checksums.decode().splitlines()):
        assert hashlib.sha256((release / name).read_bytes()).hexdigest() == digest


def test_a_stored_release_is_published_only_while_its_hashes_match(tmp_path):
    release = copy_stored("release-1.0.0", tmp_path)
    cli("publish", release, "--static-index", "index", "--nuget-feed", tmp_path / "feed")
    assert snapshot(STORED / "index").keys() <= snapshot(tmp_path / "index").keys()
    assert only(tmp_path / "feed", "**/*.nupkg").read_bytes() == only(release, "*.nupkg").read_bytes()
    shutil.copy(only(STORED / "release-1.1.0", "*.whl"), only(release, "*.whl"))
    with pytest.raises(provisor.ProvisorError):
        provisor.publish(release, static_index="other")


def test_publishing_to_a_stored_index_keeps_its_entries(tmp_path):
    index = copy_stored("index", tmp_path)
    cli("publish", copy_stored("release-1.1.0", tmp_path), "--static-index", index)
    for name, content in snapshot(STORED / "index").items():
        if name.name == "index.json" and "files" in (old := json.loads(content)):
            new = {item["filename"]: item for item in read_json(index / name)["files"]}
            assert find_breaks({item["filename"]: item for item in old["files"]}, new) == []
            assert len(new) == 2 * len(old["files"])
            assert all(file in (index / name).with_suffix(".html").read_text(encoding="utf-8") for file in new)
        elif name.name == "index.json":
            assert find_breaks(old, read_json(index / name)) == []
        elif name.suffix != ".html":
            assert (index / name).read_bytes() == content


def test_pipelines_with_a_stored_header_are_replaced_and_others_are_not(tmp_path):
    headers = read_json(STORED / "pipelines/headers.json")
    project = write(copy_example("tinyrt", tmp_path), {".git/HEAD": "", **headers})
    cli("ci", "generate", project, "--check", code=1)
    cli("ci", "generate", project)
    cli("ci", "generate", project, "--check")
    assert all((project / name).stat().st_size > len(header) for name, header in headers.items())
    write(project, {"azure-pipelines.yml": "# Written by hand.\n"})
    cli("ci", "generate", project, code=2)
