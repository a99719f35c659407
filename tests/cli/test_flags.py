"""A project's own flags, from the manifest to CMake."""

import json
import zipfile

import jsonschema
import pytest
import yaml

import provisor
import provisor.backend
from kit import linux_only, only, provisor_json, small_project, write
from kit import provisor as run_provisor
from provisor.backend.hooks import plan_metadata, read_settings
from provisor.builder.cibuildwheel import build_flags
from provisor.cli.commands import build as build_command
from provisor.cli.commands import test as test_command
from provisor.cli.parsing import Parser, selection_fields
from provisor.manifest.loader import load_manifest
from provisor.manifest.schema import json_schema
from provisor.support.errors import UsageError
from provisor.support.events import Reporter
from provisor.support.spelling import find_close_flag
from provisor.toolchains.lockfile import Lock
from provisor.toolchains.locking import _list_requests

MANIFEST = """
format: 1
project: {name: demo, version: 1.0.0}
platforms: [linux-x86_64, windows-x86_64]
cmake: {defines: {THREADS: {fill: "{flag:nvcc_threads}"}, LTO: false}}
providers: {vino: {defines: {VINO: true}}}
flavors: {cpu: {}, gpu: {providers: cuda, cuda: 12.9}}
flags:
  bindings: {needed-by: wheel, defines: {PYTHON: true}}
  build_shared_lib: {defines: {OWN_SHARED: true}}
  enable-lto: {help: Optimise 100% at link time, defines: {LTO: true}, env: {AR: gcc-ar}}
  official: {implies: enable-lto, cmake-args: -Wno-dev}
  nvcc_threads: {value: N, default: 1}
  use_cuda: {flavor: gpu}
  use_vino: {providers: vino, const: CPU, choices: {CPU: {defines: {ON_CPU: true}}, "AUTO:*": {}}}
  minimal: {many: true, const: "", conflicts: bindings, defines: {PARTS: {fill: "{flag:minimal}"}}}
  ops: {value: FILE, path: true, requires: minimal, defines: {OPS: {fill: "{flag:ops}"}}}
  windows: {platform: windows-x86_64}
  use_cache: {extends: true, defines: {CACHED: true}}
  as_root: {}
  use_java: {unsupported: nobody maintains it}
overrides:
  - {when: {flag: official}, flavors: {cpu: {wheel-name: demo-official}}}
  - {when: {platform: windows-*}, flags: {enable-lto: {unsupported: it overflows the linker}}}
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write(tmp_path / "demo", {"provisor.yaml": MANIFEST})


def parse(line, command=build_command):
    parser = Parser(prog="provisor build")
    parser.set_defaults(launcher={})
    return command.parse_arguments(parser, line.split() if isinstance(line, str) else line)


def plan(line):
    args = parse(line)
    return provisor.plan(args.project, selection=provisor.Selection(**selection_fields(args))).cells


@pytest.mark.parametrize(
    ("line", "changes"),
    [
        ("demo --as_root", {}),
        ("demo --enable_lto", {"LTO": "ON"}),
        ("--official demo", {"LTO": "ON"}),
        ("demo --build-shared-lib --nvcc_threads=4", {"OWN_SHARED": "ON", "THREADS": "4"}),
        ("--use_vino cpu demo", {"VINO": "ON", "ON_CPU": "ON"}),
        ("--use_vino demo", {"VINO": "ON", "ON_CPU": "ON"}),
        ("demo --use_vino AUTO:GPU,CPU", {"VINO": "ON"}),
        ("--minimal a --minimal b demo", {"PARTS": "a;b", "PYTHON": None}),
    ],
)
def test_flags_change_defines(project, line, changes):
    expected = {"THREADS": "1", "LTO": "OFF", "PYTHON": "ON"} | changes
    assert plan(line)[0].defines == {name: value for name, value in expected.items() if value}


def test_flags_select_cells_and_overrides(project):
    assert [cell.wheel_name for cell in plan("demo --use_cuda --windows")] == ["demo-gpu"]
    assert [(cell.id, cell.wheel_name) for cell in plan("demo --official --flavor cpu")] == [
        ("cpu-linux-x86_64", "demo-official")
    ]


def test_a_path_starts_at_the_current_folder_even_if_it_is_a_project(project, tmp_path):
    write(tmp_path / "other", {"provisor.yaml": "format: 1"})
    assert plan("--ops other demo --minimal")[0].defines["OPS"] == (tmp_path / "other").as_posix()


def test_a_built_in_flag_is_replaced_unless_it_is_extended(project):
    args = parse("demo --build_shared_lib --nvcc_threads 2 --use_cache")
    assert (args.build_shared_lib, args.nvcc_threads, args.use_cache) == (False, None, True)
    assert args.flags == {"build_shared_lib": [], "nvcc_threads": ["2"], "use_cache": []}
    assert parse("--manifest=demo/provisor.yaml --use_cache", test_command).flags == {"use_cache": []}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--use_java", "--use_java is not supported: nobody maintains it."),
        ("--official --windows", "in cpu-windows-x86_64, --enable-lto is not supported: it overflows the linker."),
        ("--use_cuda --flavor cpu", '--flavor selects flavor "cpu", and --use_cuda selects flavor "gpu"'),
        ("--use_vino TPU", '--use_vino cannot be "TPU"'),
        ("--ops x", "--ops needs --minimal"),
        ("--ops= --minimal", "--ops needs a path"),
        ("--minimal --bindings", "--minimal and --bindings cannot be combined"),
        ("--nvcc_threads", "expected one argument"),
    ],
)
def test_bad_flags(project, line, message):
    with pytest.raises(UsageError, match=message):
        plan(f"demo {line}")


def test_every_unknown_flag_is_reported_at_once(project):
    with pytest.raises(UsageError) as caught:
        parse("demo --enable_ltoo --use_mpi x --use_java --use_jaba --cudn_home=x")
    assert str(caught.value).split("\n  ") == [
        'there is no option --enable_ltoo. Did you mean "--enable-lto"?',
        "there is no option --use_mpi.",
        "there is no option --use_jaba.",
        'there is no option --cudn_home. Did you mean "--cudnn_home"?',
        "See `provisor build --help`.",
        "--use_java is not supported: nobody maintains it.",
    ]


@pytest.mark.parametrize(
    ("flag", "close"),
    [("--biuld", "--build"), ("--build_weel", "--build_wheel"), ("--verb", "--verbose"), ("--build_wasm", None)],
)
def test_only_a_close_flag_is_suggested(flag, close):
    assert find_close_flag(flag, ["--build", "--build_wheel", "--build_dir", "--verbose"]) == close


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("flags: {platform: {}}", "Provisor needs --platform itself"),
        ("flags: {a_b: {}, a-b: {}}", "a-b"),
        ("flags: {-x: {}}", "not a flag's name"),
        ("flags: {a: {flavor: cpus}}", 'no flavor "cpus". Did you mean "cpu"'),
        ("flags: {a: {choices: {x: {providers: cudas}}}}", 'no provider "cudas"'),
        ("flags: {a: {implies: b}, b: {value: N}}", "cannot be implied"),
        ("flags: {a: {needed-by: wheel, implies: b}, b: {flavor: cpu}}", "--b has `flavor`"),
        ("flags: {a: {needed-by: wheels}}", 'Did you mean "wheel"'),
        ("flags: {a: {cmake-args: -DX=1}}", "use defines"),
        ("overrides: [{when: {flag: a}}]", 'there is no flag "a"'),
        ("flags: {a: {}}\noverrides: [{when: {flavor: cpu}, flags: {a: {value: N}}}]", "cannot change it"),
        ("cmake: {defines: {A: {fill: '{flag:a}'}}}", 'there is no flag "a"'),
    ],
)
def test_bad_declarations(tmp_path, text, message):
    write(tmp_path, {"provisor.yaml": f"format: 1\nproject: {{name: demo, version: 1.0.0}}\n{text}"})
    with pytest.raises(UsageError, match=message) as caught:
        provisor.plan(tmp_path)
    assert "provisor.yaml:" in caught.value.line


def test_the_schema_accepts_flags():
    jsonschema.validate(yaml.safe_load(MANIFEST), json_schema())


def test_help_plan_and_response_files(project, tmp_path):
    text = " ".join(run_provisor("build", "--help", cwd=project).stdout.split())
    for part in ("--enable-lto Optimise 100% at link time", "--build_shared_lib set OWN_SHARED", "--use_java nobody"):
        assert part in text
    assert "BUILD_SHARED_LIBS" not in text
    write(tmp_path, {"ours": "--official\n--nvcc_threads 3"})
    cell = provisor_json("plan", "@ours", project, "--why", cwd=tmp_path)["cells"][0]
    assert cell["flags"] == {"bindings": [], "enable-lto": [], "official": [], "nvcc_threads": ["3"]}
    assert (cell["env"], cell["cmake_args"][0]) == ({"AR": "gcc-ar"}, "-Wno-dev")
    assert "provisor.yaml:10:" in next(row["where"][0] for row in cell["why"] if row["key"] == "defines.LTO")


def test_the_api_checks_its_flags(project):
    def cells(**flags):
        return provisor.plan(project, selection=provisor.Selection(flags=flags)).cells

    assert cells(nvcc_threads=2, enable_lto=False)[0].defines == {"THREADS": "2", "LTO": "OFF", "PYTHON": "ON"}
    for flags, message in (({"offical": True}, "--official"), ({"as_root": "x"}, "a switch"), ({"ops": True}, "value")):
        with pytest.raises(UsageError, match=message):
            cells(**flags)


def test_config_settings(project):
    flags = load_manifest(project).flags
    given = {"--enable_lto": "", "as_root": "no", "nvcc-threads": "2", "use_cache": "1", "minimal": ["a", "b"]}
    options = read_settings(given, flags).options
    assert (options.nvcc_threads, options.compiler_cache) == (None, True)
    assert options.with_flags_applied(load_manifest(project)).selection.flags == {
        "enable-lto": (),
        "nvcc_threads": ("2",),
        "minimal": ("a", "b"),
        "use_cache": (),
    }
    with pytest.raises(UsageError, match="--wheel needs --bindings, but --minimal and --bindings cannot be combined"):
        plan_metadata(project, None, options, Reporter())
    with pytest.raises(UsageError, match=r'(?s)"offical"\. Did you mean "official".*no config-setting "other"'):
        read_settings({"offical": "", "other": ""}, flags)


def test_cibuildwheel_passes_the_flags_on_and_keeps_the_built_in_ones(project):
    selection = provisor.Selection(flags={"minimal": True, "ops": project / "x"})
    options = provisor.BuildOptions(selection=selection, nvcc_threads=2).with_flags_applied(load_manifest(project))
    cell = provisor.plan(project, selection=selection).cells[0]
    args = parse(["demo", *build_flags(cell, "Release", options, lambda path: f"/host/{path.name}")])
    assert (args.flags, args.nvcc_threads) == ({"minimal": [], "ops": ["/host/x"]}, "2")


def test_the_lock_covers_what_a_flag_adds(tmp_path):
    manifest = """
        platforms: [linux-x86_64]
        flags: {with_zlib: {}}
        overrides: [{when: {flag: with_zlib}, native: {z: zlib}}]
    """
    project = small_project(tmp_path, manifest)
    requests = _list_requests(Lock(tmp_path, (), (), {}), load_manifest(project), project)
    assert any("zlib" in request.specs for request in requests)


@linux_only
def test_a_changed_flag_never_leaves_a_stale_build(tmp_path, monkeypatch):
    manifest = """
        flags:
          answer: {value: N, defines: {ANSWER: {fill: "{flag:answer}"}}}
          lenient: {cmake-args: --compile-no-warning-as-error, env: {MORE: "1"}}
    """
    cmake = """
        set(ANSWER 42 CACHE STRING "")
        target_compile_definitions(demo PRIVATE ANSWER=${ANSWER}$ENV{MORE})
        set_target_properties(demo PROPERTIES COMPILE_WARNING_AS_ERROR ON)
        file(GENERATE OUTPUT answer.txt CONTENT "${ANSWER}$ENV{MORE}")
        install(FILES ${CMAKE_BINARY_DIR}/answer.txt DESTINATION .)
    """
    project = small_project(tmp_path, manifest, cmake)

    def answer():
        with zipfile.ZipFile(only(project / "dist", "*.whl")) as wheel:
            text = wheel.read("demo/answer.txt").decode()
        (command,) = json.loads(only(project / "build", "*/Release/tree/compile_commands.json").read_text())
        return text, "-Werror" in command["command"]

    run_provisor("build", "--wheel", "--answer", "7", "--lenient", cwd=project)
    assert answer() == ("71", False)
    run_provisor("build", "--wheel", cwd=project)
    assert answer() == ("42", True)
    monkeypatch.chdir(project)
    provisor.backend.build_wheel("dist", {"answer": "9", "build-dir": "build"})
    assert answer() == ("9", True)
