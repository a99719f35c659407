"""Progress, colour, quiet and verbose."""

import json
import sys

import pytest

from kit import TINYRT, linux_only, only, provisor, run, small_project
from kit.packages import wheel
from kit.terminal import COLOUR, on_a_terminal
from provisor.cli.terminal import Activity

PROVISOR = (sys.executable, "-m", "provisor")
ERASE_LINE, SHOW_CURSOR = "\x1b[2K", "\x1b[?25h"


@pytest.mark.parametrize(
    ("progress", "detail"),
    [
        ((3, 9, "Linking"), "[3/9] Linking"),
        ((3, 0, "\x1b[2J"), "[3/?] \\x1b[2J"),
        ((120_300_000, 542_000_000, "bytes of libbig.so"), "120.3 MB of 542.0 MB  libbig.so"),
        ((1500, 0, "bytes"), "1.5 kB"),
        ((1, 2, "bytes.whl"), "[1/2] bytes.whl"),
    ],
)
def test_progress_is_a_count_or_a_size(progress, detail):
    assert Activity("Work", progress=progress).detail == detail


@linux_only
def test_a_build_gets_a_live_bar(tmp_path):
    with on_a_terminal(*PROVISOR, "build", small_project(tmp_path)) as screen:
        assert screen.wait() == 0
    assert "[2/2] Linking C shared library" in screen.raw


@linux_only
def test_work_outside_a_step_gets_a_bar_that_is_gone_before_the_result():
    program = """if True:
        from provisor.cli.terminal import Terminal
        with Terminal().working("Validate") as reporter:
            reporter.progress(120_300_000, 542_000_000, "bytes of libbig.so")
            input()
            reporter.warn("mind this")
        print("the result")
    """
    with on_a_terminal(sys.executable, "-c", program) as screen:
        screen.wait_for("120.3 MB of 542.0 MB  libbig.so")
        screen.type("\n")
        assert screen.wait() == 0
    assert f"{ERASE_LINE}warning: mind this" in COLOUR.sub("", screen.raw)
    assert screen.raw.endswith(f"{ERASE_LINE}the result\r\n")


@linux_only
@pytest.mark.parametrize(
    "arguments",
    [
        ["validate", "{wheel}", "--json"],
        ["inspect", "{wheel}", "--json"],
        ["diff", "{wheel}", "{wheel}", "--json"],
        ["release", "{folder}", "--json"],
        ["merge", "{wheel}"],
    ],
)
def test_a_slow_command_shows_progress_and_keeps_it_out_of_the_results(arguments, tmp_path):
    """It is slow because opening the package waits for a key."""
    program = """if True:
        import sys, threading
        from provisor.cli import main
        once = threading.Lock()
        def wait(event, details):
            if event == "open" and str(details[0]).endswith(".whl") and once.acquire(blocking=False):
                input()
        sys.addaudithook(wait)
        sys.exit(main())
    """
    (folder := small_project(tmp_path) / "packages").mkdir()
    package = wheel(folder)
    words = [word.format(wheel=package, folder=folder) for word in arguments]
    with (
        (tmp_path / "results").open("w") as results,
        on_a_terminal(sys.executable, "-c", program, *words, stdout=results, cwd=tmp_path) as screen,
    ):
        screen.wait_for("━━━━")
        screen.type("\n")
        assert screen.wait() in (0, 1)
    assert SHOW_CURSOR in screen.raw
    printed = (tmp_path / "results").read_text()
    assert json.loads(printed)["format"] == 1 if "--json" in words else printed == f"dist/{package.name}\n"


@linux_only
@pytest.mark.parametrize(
    ("env", "is_terminal", "is_coloured"),
    [
        ({}, True, True),
        ({"NO_COLOR": "1"}, True, False),
        ({"NO_COLOR": ""}, True, True),
        ({"TERM": "dumb"}, True, False),
        ({}, False, False),
        ({"FORCE_COLOR": "1"}, False, True),
        ({"FORCE_COLOR": "1", "TERM": "dumb"}, False, True),
        ({"FORCE_COLOR": "1", "NO_COLOR": "1"}, False, False),
    ],
)
def test_colour_follows_the_environment(env, is_terminal, is_coloured):
    program = """if True:
        from provisor.cli.output import print_line, print_table
        from provisor.cli.terminal import Terminal
        with Terminal().step("Work"):
            pass
        print_line(("line", "red"))
        print_table(["Heading"], [[("cell", "red")]])
    """
    if is_terminal:
        with on_a_terminal(sys.executable, "-c", program, env=env) as screen:
            assert screen.wait() == 0
        shown = screen.raw
    else:
        done = run(sys.executable, "-c", program, env=env)
        shown = done.stderr + done.stdout
    assert [f"m{word}\x1b[0m" in shown for word in ("ok", "line", "cell")] == [is_coloured] * 3
    assert bool(COLOUR.search(shown)) == is_coloured
    assert (ERASE_LINE in shown) == (is_terminal and "TERM" not in env)


@linux_only
def test_quiet_keeps_only_warnings_and_verbose_adds_the_commands(tmp_path):
    small_project(tmp_path)
    quiet = provisor("build", "--wheel", "-q", "-DNEVER_READ=1", cwd=tmp_path)
    assert quiet.stdout == ""
    assert [line.partition(":")[0] for line in quiet.stderr.splitlines()] == ["warning"]
    assert only(tmp_path, "dist/*.whl")
    usual, verbose = (provisor("build", *flags, cwd=tmp_path).stderr for flags in ([], ["-v"]))
    assert "Configure" in usual
    assert ("--build" in usual, "--build" in verbose) == (False, True)


def test_quiet_validation_names_only_what_is_wrong(tmp_path):
    good, bad = wheel(tmp_path), tmp_path / "bad-1.0-py3-none-any.whl"
    bad.write_bytes(b"not a zip")
    shown = provisor("validate", "--quiet", tmp_path, code=1).stdout
    assert (good.name in shown, bad.name in shown) == (False, True)


@pytest.mark.parametrize("arguments", [["--help"], ["plan", TINYRT], ["explain"], ["validate", "."]])
def test_piped_output_does_not_load_rich(arguments, tmp_path):
    wheel(tmp_path)
    imported = provisor(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}, cwd=tmp_path).stderr
    assert "provisor.cli.app" in imported
    assert " rich" not in imported
