"""Whatever happens to a build, it ends with a clear error or recovers, and the earlier packages stay as they were."""

import os
import random
import shutil
import signal
import subprocess
import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import pytest
from filelock import FileLock

import provisor as api
from kit import linux_only, members, only, provisor, run, small_project, snapshot, write
from kit.faults import PAUSE, alive, files_up_to, held_to_permissions, paused, small_disk, wait_until

pytestmark = linux_only
MANIFEST = "sign: {binaries: 'sh pause.sh sign {file}'}"
CMAKE = """
    set(pause ${PROJECT_SOURCE_DIR}/pause.sh)
    execute_process(COMMAND sh ${pause} configure)
    add_custom_target(pause ALL sh ${pause} compile)
    enable_testing()
    add_test(NAME pause COMMAND sh ${pause} test)
    install(CODE "execute_process(COMMAND sh ${pause} install)")
"""
STEPS = {
    **{name: name for name in ("configure", "compile", "test", "install", "sign")},
    "pack": r"os\.rename .*/pack/[^/]*\.whl",
    "validate": r"open .*/pack/[^/]*\.whl r",
    "deliver": r"os\.rename .*/dist/[^/]*\.whl",
}


def build(folder):
    api.build(folder, options=api.BuildOptions(wheel=True))


def visible(folder):
    return {name: content for name, content in snapshot(folder).items() if not name.name.startswith(".")}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """One project for all the faults, since each test ends by showing that it builds as it did."""
    folder = small_project(tmp_path_factory.mktemp("faults"), MANIFEST, CMAKE, {"pause.sh": PAUSE})
    build(folder)
    work = only(folder, "build/*/Release")
    return SimpleNamespace(folder=folder, work=work, out=folder / "dist", packages=snapshot(folder / "dist"))


def assert_recovers(built):
    assert visible(built.out) == built.packages
    build(built.folder)
    assert snapshot(built.out) == built.packages


def stops():
    """SIGINT and SIGTERM take one path through Provisor, so the default run has each at one step."""
    quick = {("test", signal.SIGINT), ("deliver", signal.SIGTERM), *((step, signal.SIGKILL) for step in STEPS)}
    for step, number in product(STEPS, (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)):
        yield pytest.param(
            step, number, id=f"{step}-{number.name}", marks=[pytest.mark.slow] * ((step, number) not in quick)
        )


@pytest.mark.parametrize(("step", "number"), list(stops()) if sys.platform == "linux" else [])
def test_a_build_is_stopped_at_each_step(step, number, built, tmp_path):
    if step == "configure":
        (built.folder / "CMakeLists.txt").touch()
    with paused(STEPS[step], tmp_path / "mark", "build", built.folder, "--wheel") as (process, family):
        process.send_signal(number)
        told = process.stderr.read()
        if number == signal.SIGKILL:
            wait_until(lambda: not alive(family))
        else:
            assert (process.wait(), told.endswith("Interrupted.\n"), "Traceback" in told) == (130, True, False)
            assert (alive(family), snapshot(built.out)) == ([], built.packages)
    assert_recovers(built)


def test_a_child_that_ignores_signals_ends_when_the_whole_group_is_killed(built, tmp_path):
    write(built.folder, {"pause.sh": f"trap '' TERM INT HUP\n{PAUSE}"})
    with paused("compile", tmp_path / "mark", "build", built.folder, "--wheel") as (process, family):
        write(built.folder, {"pause.sh": PAUSE})
        os.killpg(process.pid, signal.SIGKILL)
        wait_until(lambda: not alive(family))
    assert_recovers(built)


def test_a_second_build_waits_for_the_first_and_takes_over_when_that_is_killed(built, tmp_path):
    command = [sys.executable, "-m", "provisor", "build", built.folder, "--wheel"]
    with (
        paused(STEPS["deliver"], tmp_path / "mark", *command[3:]) as (first, _),
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as second,
    ):
        has_waited = any("Waiting for another build" in line for line in second.stderr)
        first.kill()
        first.wait()
        told = second.stderr.read()
    assert (has_waited, second.returncode) == (True, 0), told
    assert snapshot(built.out) == built.packages


def test_a_full_disk_under_the_log(built):
    (built.work / "build.log").unlink()
    (built.work / "build.log").symlink_to("/dev/full")
    told = provisor("build", built.folder, "--wheel", code=1).stderr
    (built.work / "build.log").unlink()
    assert "build.log: No space left on device" in told
    assert_recovers(built)


@pytest.mark.parametrize("step", ["Configuring", "Installing"])
def test_writes_that_break_off_under_cmake(step, built):
    lists = built.folder / "CMakeLists.txt"
    good = lists.read_text()
    bulk = 'string(REPEAT x 2000000 bulk)\nfile(WRITE ${PROJECT_BINARY_DIR}/bulk "${bulk}")\n'
    lists.write_text(f"{good}{bulk}install(FILES ${{PROJECT_BINARY_DIR}}/bulk DESTINATION .)")
    if step == "Installing":
        api.build(built.folder)
    told = provisor("build", built.folder, "--wheel", code=1, **files_up_to(1_000_000)).stderr
    lists.write_text(good)
    assert f"{step} failed" in told
    assert f"cmake was killed by signal {signal.SIGXFSZ.value}" in told or "File too large" in told
    assert_recovers(built)


def test_a_disk_that_fills_under_the_copy_of_pythons_headers(built):
    shutil.rmtree(built.work / "tree/_provisor/python/include")
    told = provisor("build", built.folder, "--wheel", code=1, **files_up_to(5000)).stderr
    assert told.count(".h: File too large") == told.count("File too large") == 1
    assert_recovers(built)


def test_a_package_that_does_not_fit(built):
    bulk = {f"demo/{name}.dat": random.Random(name).randbytes(90_000) for name in "ab"}
    provisor("build", write(built.folder, bulk), "--update")  # New files have it configure, which writes more.
    told = provisor("build", built.folder, "--wheel", code=1, **files_up_to(100_000)).stderr
    for name in bulk:
        (built.folder / name).unlink()
    assert ".whl: File too large. Check the path, its permissions and the free space." in told
    assert_recovers(built)


def test_a_full_disk_gets_all_of_the_packages_or_none(tmp_path):
    """The packages are built on another disk than the output's: a small one, or else /dev/shm with a size limit."""
    with small_disk(tmp_path / "small", "64k") as is_mounted, TemporaryDirectory(dir="/dev/shm") as other:
        out = tmp_path / "small"
        sources = write(Path(other), {"a.whl": bytes(1000), "b.whl": bytes(100_000)})
        earlier = snapshot(write(out, {"a.whl": "earlier", "b.whl": "earlier"}))
        script = (
            "import sys; from pathlib import Path; from provisor.support.files import move_into_place;"
            "move_into_place((Path(sys.argv[1], name), Path(sys.argv[2], name)) for name in ('a.whl', 'b.whl'))"
        )
        told = run(sys.executable, "-c", script, sources, out, code=1, **({} if is_mounted else files_up_to(64_000)))
        assert told.stderr.endswith(f": '{out / 'b.whl'}'\n")
        assert snapshot(out) == earlier


def test_a_disk_that_fills_under_the_compiler(tmp_path):
    """Where no tmpfs can be mounted, a step of the build writes to the device that is always full."""
    spill = "if(SPILL)\nadd_custom_target(spill ALL dd if=/dev/zero of=/dev/full count=1)\nendif()"
    project = small_project(tmp_path / "project", cmake=spill, files={"demo.c": "char bulk[9000000] = {1};"})
    with small_disk(project / "build", "8m") as is_mounted:  # With room for Python's headers.
        flags = [] if is_mounted else ["-DSPILL=ON"]
        assert "A disk is full. Free some space" in provisor("build", project, "--wheel", *flags, code=1).stderr
        build(small_project(project))
    assert "demo/lib/libdemo.so" in members(only(project, "dist/*"))


@pytest.mark.parametrize("name", ["dist", "build/*/Release"])
def test_a_read_only_folder_is_named(name, built):
    folder = only(built.folder, name)
    folder.chmod(0o555)
    told = run(
        *held_to_permissions(), sys.executable, "-m", "provisor", "build", built.folder, "--wheel", code=1
    ).stderr
    folder.chmod(0o755)
    assert (str(folder) in told.splitlines()[-1], "Permission denied" in told, ".partial" in told) == (
        True,
        True,
        False,
    )
    assert_recovers(built)


def test_a_read_only_folder_that_the_project_installs_is_replaced(tmp_path):
    stage = write(tmp_path / "stage", {"share/data": "old"})
    (stage / "share").chmod(0o555)
    script = "import sys, pathlib, provisor.support.ownership as f; f.empty_folder(pathlib.Path(sys.argv[1]))"
    run(*held_to_permissions(), sys.executable, "-c", script, stage)
    assert list(stage.iterdir()) == []


def test_an_output_folder_that_is_a_file_is_named(built, tmp_path):
    write(tmp_path, {"out": "mine"})
    told = provisor("build", built.folder, "--wheel", "--out", tmp_path / "out", code=1).stderr
    assert (f"{tmp_path / 'out'}: " in told, (tmp_path / "out").read_text()) == (True, "mine")


@pytest.mark.parametrize(
    ("pattern", "content"),
    [
        ("tree/CMakeFiles/demo.dir/*.o", b""),
        ("tree/libdemo.so", b"\x7fELF"),
        ("tree/cmake_install.cmake", b""),
        ("tree/build.ninja", b"rule"),
        ("tree/CMakeFiles/rules.ninja", None),
        ("tree/CMakeFiles/*/CMakeCCompiler.cmake", b"set("),
        ("tree/.ninja_*", b"\xff" * 99),
        ("tree/.cmake/api/v1/reply/*", b"[]"),
        ("tree/provisor-[cs]*.json", b"[1]"),
        ("**/*", b"\xff"),
        ("tree", b"a file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_tree_gives_the_same_packages(pattern, content, built):
    paths = [path for path in built.work.glob(pattern) if path.is_file() or pattern == "tree"]
    paths = [path for path in paths if path.resolve().is_relative_to(built.work)]  # Its links lead to the shared cache.
    assert paths
    for path in paths:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
        if content is not None:
            path.write_bytes(content)
    assert_recovers(built)


def test_what_ninja_compiled_by_hand_is_kept(built):
    (built.folder / "demo.c").touch()
    run("cmake", "--build", built.work / "tree")
    compiled = only(built.work, "tree/CMakeFiles/demo.dir/*.o").stat().st_mtime_ns
    assert_recovers(built)
    assert only(built.work, "tree/CMakeFiles/demo.dir/*.o").stat().st_mtime_ns == compiled


def test_builds_with_their_configurations_in_another_order_do_not_wait_for_each_other(built):
    command = [sys.executable, "-m", "provisor", "build", built.folder, "--config", "Release", "--config", "Debug"]
    with (
        FileLock(built.work.with_name("Debug.lock")),
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as second,
    ):
        try:
            assert any("Waiting for another build" in line for line in second.stderr)
            with FileLock(f"{built.work}.lock", timeout=0) as release:
                assert release.is_locked
        finally:
            second.kill()


def test_an_output_that_cannot_be_written_is_found_before_compiling(tmp_path):
    project = small_project(tmp_path, files={"dist": "a file"})
    assert "name another folder with --out" in provisor("build", project, "--wheel", code=1).stderr
    assert not (project / "build").exists()


def test_a_folder_whose_name_is_in_no_encoding_is_refused(tmp_path):
    assert "is not UTF-8" in provisor("build", small_project(tmp_path / os.fsdecode(b"caf\xe9")), code=2).stderr
