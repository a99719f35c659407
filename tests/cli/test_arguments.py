import pytest

from kit import TINYRT, linux_only, provisor, provisor_json, small_project, write
from provisor.cli.parsing import expand_response_files


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["biuld"], 'Did you mean "build"?'),
        (["-v", "build"], "Write `provisor build -v`"),
        (["build", "-q", "-v"], "not allowed with"),
        (["ci", "generat"], 'Did you mean "generate"?'),
        (["build", TINYRT, "--weel"], 'Did you mean "--wheel"?'),
        (["build", TINYRT, "--use_tensort"], 'Did you mean "--use_tensorrt"?'),
        (["build", TINYRT, "--cudn_home", "x"], 'Did you mean "--cudnn_home"?'),
        (["build", TINYRT, "--flavor", "gpus"], 'Did you mean "gpu"?'),
        (["build", TINYRT, "--flavor", "cpu", "--use_cuda"], 'flavor "cpu" does not have cuda'),
        (["build", TINYRT, "--cuda", "13.0"], "does not use CUDA"),
        (["build", TINYRT, "--config", "Relase"], 'Did you mean "Release"?'),
        (["build", TINYRT, "--jobs", "many"], "Give a whole number"),
        (["build", TINYRT, "--cmake_extra_defines", "A"], "Write it as NAME=VALUE"),
        (["build", TINYRT, "--use_cuda", "--platform", "macos-arm64"], 'provider "cuda" exists on linux-*'),
        (["build", "@nowhere"], "cannot read nowhere"),
        (["plan"], "there is no provisor.yaml"),
        (["plan", "nowhere", "--json"], "nowhere is not a folder"),
        (["validate", "nowhere.whl"], "there is no nowhere.whl"),
        (["validate", "."], "contains no package"),
    ],
)
def test_bad_usage_exits_2_and_says_why(arguments, message, tmp_path):
    done = provisor(*arguments, cwd=tmp_path, code=2)
    assert message in done.stderr
    assert done.stdout == ""


def test_response_files(tmp_path):
    lines = f'# ours\r\n--build_dir "a b" \\\r\n  C:\\x\\y A="1 2" B=#3 # rest isn\'t read\r\n@{tmp_path}/inner'
    write(tmp_path, {"outer": lines.encode("utf-16"), "inner": "--wheel"})
    assert expand_response_files([f"@{tmp_path}/outer", "x"]) == [
        "--build_dir",
        "a b",
        "C:\\x\\y",
        "A=1 2",
        "B=#3",
        "--wheel",
        "x",
    ]


@linux_only
def test_onnx_runtimes_spellings_mean_what_ours_do(cuda):
    ours = "--provider tensorrt --cuda 13.0 --build-dir b --wheel --nuget --jobs 3"
    theirs = "--use_tensorrt --cuda_version=13.0 --build_dir b --build_wheel --build_nuget --parallel 3"
    first, second = (
        provisor("build", TINYRT, "--dry-run", *flags.split(), env=cuda).stdout for flags in (ours, theirs)
    )
    assert first == second
    assert "--parallel 3" in first


@linux_only
def test_build_json_is_alone_on_stdout(tmp_path):
    report = provisor_json("build", "--wheel", "--verbose", cwd=small_project(tmp_path))
    assert (report["ok"], [(tmp_path / item["path"]).is_file() for item in report["artifacts"]]) == (True, [True])
