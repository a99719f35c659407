"""A corrupt cache is repaired by the next build."""

import hashlib
import os
import shutil
import signal
import subprocess
import sys

import pytest

import provisor as api
from kit import linux_only, only, provisor, small_project, write
from kit.channel import add_greeter, serving
from kit.packages import wheel

pytestmark = linux_only
CMAKE = """
    execute_process(COMMAND greeter OUTPUT_VARIABLE said COMMAND_ERROR_IS_FATAL ANY)
    execute_process(COMMAND ${Python_EXECUTABLE} -Bc "import demo; print(demo.text)" OUTPUT_VARIABLE text
      WORKING_DIRECTORY ${PROJECT_BINARY_DIR})
    file(WRITE "${PROJECT_BINARY_DIR}/said" "${said}${text}")
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A project that needs a conda package and a wheel. uv's cache is its own too, since files are linked from it."""
    root = tmp_path_factory.mktemp("damage")
    with serving(root / "mirror") as mirror, pytest.MonkeyPatch.context() as patch:
        add_greeter(mirror.channel, "1.0")
        path = wheel(root, {"demo/__init__.py": "text = 'whole'"}, tag="py3-none-any")
        link = f'<a href="{path.name}#sha256={hashlib.sha256(path.read_bytes()).hexdigest()}">{path.name}</a>'
        write(mirror.root, {f"simple/demo/{path.name}": path.read_bytes(), "simple/demo/index.html": link})
        patch.setenv("PROVISOR_CACHE_DIR", str(root / "cache"))
        patch.setenv("PROVISOR_CONDA_MIRROR", f"{mirror.url}/conda-forge")
        patch.setenv("UV_CACHE_DIR", str(root / "uv"))
        patch.setenv("UV_DEFAULT_INDEX", f"{mirror.url}/simple")
        small_project(root / "project", "toolchain: {packages: [greeter]}\ncmake: {requires: [demo]}", CMAKE)
        assert_builds(root)
        yield root


def assert_builds(root):
    for said in root.glob("project/build/*/Release/tree/said"):
        said.unlink()
    api.build(root / "project", options=api.BuildOptions(reconfigure=True, build=False, test=False))
    assert only(root, "project/build/*/Release/tree/said").read_text() == "hello 1.0\nwhole\n"


def corrupt(root, pattern, content):
    paths = [path for path in root.glob(f"cache/{pattern}") if not path.is_symlink()]
    paths = [path for path in paths if path.is_file() or "**" not in pattern]
    assert paths
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        if content is None:
            path.unlink(missing_ok=True)
        else:
            path.write_bytes(content)


@pytest.mark.parametrize(
    "changes",
    [
        {"toolchains/*/prefix/bin/greeter": b"#!/bin/sh\n"},
        {"toolchains/*/prefix": None, "downloads/**/*": b"junk"},
        {"toolchains/*[0-9a-f]": b"a file"},
        {"environments/*/env": None},
        {"environments/*/env/lib/*/site-packages/demo/__init__.py": b"text = 0"},
        {"solutions/*": b"{}"},
        {"**/*": b""},
        {"solutions/*": b"\xff", "repodata/**/*": b"junk"},
    ],
    ids=", ".join,
)
def test_the_next_build_repairs_the_cache(changes, root):
    for pattern, content in changes.items():
        corrupt(root, pattern, content)
    assert_builds(root)


def test_offline_a_toolchain_is_repaired_from_its_download_or_the_lack_is_named(root):
    corrupt(root, "toolchains/*/prefix/bin/greeter", None)
    told = provisor("build", root / "project", "--update", "--offline").stderr
    assert "bin/greeter is damaged or gone, so greeter is installed again." in told
    corrupt(root, "toolchains/*/prefix/bin/greeter", None)
    corrupt(root, "downloads/**/*", b"")
    assert "greeter must be fetched" in provisor("build", root / "project", "--update", "--offline", code=3).stderr
    assert_builds(root)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_an_interrupt_in_mid_download_leaves_no_part_of_it(name, tmp_path):
    project = small_project(tmp_path / "project", "toolchain: {packages: [greeter]}")
    with serving(tmp_path / "mirror") as mirror:
        add_greeter(mirror.channel, "1.0")
        mirror.stall = True
        env = {"PROVISOR_CACHE_DIR": str(tmp_path / "cache"), "PROVISOR_CONDA_MIRROR": f"{mirror.url}/conda-forge"}
        with subprocess.Popen(
            [sys.executable, "-m", "provisor", "build", project],
            env=os.environ | env,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as build:
            assert mirror.stalled.wait(300)
            build.send_signal(getattr(signal, name))
            told = build.stderr.read()
    assert (build.returncode, told.endswith("Interrupted.\n"), "Traceback" in told) == (130, True, False), told
    assert list(tmp_path.glob("cache/downloads/*/*")) == []
