"""Fetching, the lock and the cache, against a channel and an index on loopback."""

import hashlib
import os
import re
import shutil
import subprocess
import sys

import pytest

from kit import linux_only, only, provisor, provisor_json, small_project, write
from kit.channel import add_greeter, add_package, serving
from kit.packages import wheel
from provisor.support.errors import PrerequisiteError
from provisor.toolchains.lockfile import Lock, read_lock, write_lock
from provisor.toolchains.packages import LockedPackage, PackageRequest

pytestmark = linux_only
MANIFEST = "toolchain:\n  packages:\n    - greeter\n"
GREET = """
    execute_process(COMMAND greeter OUTPUT_VARIABLE said COMMAND_ERROR_IS_FATAL ANY)
    file(WRITE "${PROJECT_BINARY_DIR}/said" "${said}")
"""


@pytest.fixture
def mirror(tmp_path):
    with serving(tmp_path / "mirror") as server:
        add_greeter(server.channel, "1.0")
        yield server


@pytest.fixture
def env(mirror, tmp_path):
    return {"PROVISOR_CACHE_DIR": tmp_path / "cache", "PROVISOR_CONDA_MIRROR": f"{mirror.url}/conda-forge"}


@pytest.fixture
def project(tmp_path):
    return small_project(tmp_path / "project", MANIFEST, GREET)


def said(project):
    return only(project, "build/*/Release/tree/said").read_text().strip()


def start(project, env):
    command = [sys.executable, "-m", "provisor", "build", project, "--update"]
    variables = {**os.environ, **{name: str(value) for name, value in env.items()}}
    return subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def downloads(mirror):
    return [path for path in mirror.requests if path.endswith(".tar.bz2")]


def lock(project, env, *flags, **settings):
    return provisor("lock", project, "--python", "3.11", *flags, env=env, **settings)


def add_wheel(mirror, tmp_path, text):
    (tmp_path / text).mkdir()
    path = wheel(tmp_path / text, {"demo/__init__.py": f"text = {text!r}"}, tag="py3-none-any")
    link = f'<a href="{path.name}#sha256={hashlib.sha256(path.read_bytes()).hexdigest()}">{path.name}</a>'
    write(mirror.root, {f"simple/demo/{path.name}": path.read_bytes(), "simple/demo/index.html": link})


def test_it_says_what_it_fetches_and_then_needs_no_network(project, mirror, env):
    refusal = provisor("build", project, "--offline", env=env, code=3).stderr
    assert ("greeter must be fetched, and --offline forbids" in refusal, mirror.requests) == (True, [])
    assert "Would fetch" in provisor("build", project, "--dry-run", env=env).stderr
    told = provisor("build", project, env=env).stderr
    assert re.search(
        r"Fetching 30\d\.\d kB .*\n  greeter, from conda-forge: 1 package, 30.*LicenseRef-Test\n.*Installing", told
    )
    assert said(project) == "hello 1.0"
    mirror.requests.clear()
    add_greeter(mirror.channel, "2.0")
    for flags in (["--offline"], []):
        assert "Fetching" not in provisor("build", project, "--update", *flags, env=env).stderr
    assert (said(project), mirror.requests) == ("hello 1.0", [])


@pytest.mark.parametrize(
    "settings",
    [
        "channel_alias: {url}",
        "custom_channels: {{conda-forge: '{url}'}}",
        "channels: ['{url}/conda-forge/', defaults]",
        "mirrored_channels: {{conda-forge: ['{url}/conda-forge']}}",
    ],
)
def test_condas_mirror_is_used(settings, project, mirror, env, tmp_path):
    write(tmp_path, {"condarc": settings.format(url=mirror.url)})
    provisor("build", project, "--update", env=env | {"PROVISOR_CONDA_MIRROR": "", "CONDARC": tmp_path / "condarc"})
    assert len(downloads(mirror)) == 1


def test_condas_proxy_is_used(project, mirror, env, tmp_path):
    with serving(tmp_path / "proxy") as proxy:
        add_greeter(proxy.channel, "1.0")
        write(tmp_path, {"condarc": f"proxy_servers: {{http: '{proxy.url}'}}"})
        provisor(
            "build", project, "--update", env=env | {"CONDARC": tmp_path / "condarc", "NO_PROXY": "", "no_proxy": ""}
        )
    assert (downloads(proxy), mirror.requests) == ([f"{mirror.url}/conda-forge/noarch/greeter-1.0-0.tar.bz2"], [])


def test_a_mirrors_password_reaches_no_message(project, mirror, env):
    (mirror.channel / "noarch/greeter-1.0-0.tar.bz2").unlink()
    secret = {"PROVISOR_CONDA_MIRROR": env["PROVISOR_CONDA_MIRROR"].replace("//", "//user:hunter2@")}
    message = provisor("build", project, env=env | secret, code=3).stderr
    assert ("could not download noarch/greeter" in message, "hunter2" in message) == (True, False)


def test_what_the_channel_lacks_names_its_line(tmp_path, env):
    project = small_project(tmp_path / "p", MANIFEST.replace("greeter", "greter"))
    assert "provisor.yaml:6:7: greter was not found" in provisor("build", cwd=project, env=env, code=3).stderr


def test_two_builds_at_once_download_once(project, mirror, env, tmp_path):
    mirror.stall = "wait"
    builds = [start(path, env) for path in (project, shutil.copytree(project, tmp_path / "second"))]
    assert mirror.stalled.wait(60)
    assert "a build is using the cache" in provisor("cache", "prune", "--all", env=env, code=1).stderr
    mirror.go_on.set()
    assert ([build.wait() for build in builds], len(downloads(mirror))) == ([0, 0], 1)
    assert said(tmp_path / "second") == "hello 1.0"


def test_a_kill_in_mid_download_leaves_nothing_in_the_way(project, mirror, env):
    mirror.stall = "wait"
    with start(project, env) as build:
        assert mirror.stalled.wait(60)
        build.kill()
    mirror.stall = None
    assert "unfinished" in provisor("cache", env=env).stdout
    provisor("build", project, env=env)
    assert said(project) == "hello 1.0"
    provisor("cache", "prune", env=env)
    assert not list(env["PROVISOR_CACHE_DIR"].rglob("*.partial"))


def test_a_transfer_that_breaks_off_is_tried_again(project, mirror, env):
    mirror.stall = "break"
    mirror.go_on.set()
    provisor("build", project, "--update", env=env)
    assert (said(project), len(downloads(mirror))) == ("hello 1.0", 2)


def test_the_cache_is_listed_and_pruned_by_age(project, env):
    provisor("build", project, env=env)
    write(env["PROVISOR_CACHE_DIR"], {"not-ours/file": "kept"})
    (entry,) = [item for item in provisor_json("cache", env=env)["entries"] if item["what"] == "greeter"]
    assert 300_000 < entry["size"] < 310_000
    assert [item["what"] for item in provisor_json("cache", "prune", env=env)["entries"]] == ["downloaded archives"]
    os.utime(f"{entry['path']}/.complete", (0, entry["used"] - 31 * 86400))
    assert [item["what"] for item in provisor_json("cache", "prune", env=env)["entries"]] == ["greeter"]
    provisor("build", project, "--update", env=env)
    provisor("cache", "prune", "--all", env=env)
    assert provisor_json("cache", env=env)["entries"] == []
    assert (env["PROVISOR_CACHE_DIR"] / "not-ours/file").exists()


def test_the_lock_names_no_mirror_and_applies_until_it_is_upgraded(project, mirror, env, tmp_path):
    lock(project, env)
    text = (project / "provisor.lock").read_text()
    assert ("://" in text, "127.0.0.1" in text, 'name = "greeter", version = "1.0"' in text) == (False, False, True)
    add_greeter(mirror.channel, "2.0")
    assert "Up to date" in lock(project, env).stdout
    assert (project / "provisor.lock").read_text() == text
    # Another machine, with another mirror.
    other = {"PROVISOR_CACHE_DIR": tmp_path / "other", "PROVISOR_CONDA_MIRROR": mirror.channel}
    provisor("build", project, "--update", env=other)
    assert said(project) == "hello 1.0"
    lock(project, other, "--upgrade")
    provisor("build", project, "--update", env=other)
    assert said(project) == "hello 2.0"


def test_a_conda_package_that_differs_from_the_lock_is_refused(project, mirror, env):
    lock(project, env)
    shutil.copyfile(add_greeter(mirror.channel, "6.6"), mirror.channel / "noarch/greeter-1.0-0.tar.bz2")
    message = provisor("build", cwd=project, env=env, code=1).stderr
    assert re.search(r"greeter-1.0-0.tar.bz2 is refused: its SHA-256 is \w{64}, and provisor.lock has \w{64}", message)
    assert not list(env["PROVISOR_CACHE_DIR"].rglob("*greeter*"))


def test_pips_index_is_used_and_a_wheel_that_differs_from_the_lock_is_refused(mirror, env, tmp_path):
    project = small_project(tmp_path / "p", "cmake: {requires: [demo]}")
    for name in ("cmake", "ninja"):
        path = wheel(
            write(tmp_path / name, {"empty": ""}), {f"{name}.py": ""}, name=name, version="99.0", tag="py3-none-any"
        )
        write(mirror.root, {f"simple/{name}/{path.name}": path.read_bytes()})
    add_wheel(mirror, tmp_path, "first")
    write(tmp_path, {"pip.conf": f"[global]\nindex_url = {mirror.url}/simple\n"})
    env |= {"PIP_CONFIG_FILE": tmp_path / "pip.conf", "UV_NO_CACHE": "1", "PIP_INDEX_URL": ""}
    running = f"3.{sys.version_info.minor}"
    add_package(mirror.channel, "python", f"{running}.0")
    lock(project, env, "--python", running)
    assert "127.0.0.1" not in (project / "provisor.lock").read_text()
    add_wheel(mirror, tmp_path, "second")
    assert (
        "is refused, since its SHA-256 is not the one that provisor.lock has"
        in provisor("build", cwd=project, env=env, code=1).stderr
    )


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("- greeter", "- greeter\n    - ccache", "7:7"),
        ("toolchain:", "toolchain:\n  glibc: 2.17", "5:3"),
        ("toolchain:", "cmake:\n  requires: [six]\ntoolchain:", "5:14"),
        ("install-dir: demo", "install-dir: demo, pythons: [3.11, 3.13]", "3:55"),
        ("toolchain:", "flavors:\n  gpu: {providers: [cuda], cuda: [12.9]}\ntoolchain:", "5:35"),
    ],
)
def test_a_stale_lock_names_the_line_that_made_it_so(old, new, line, project, env):
    lock(project, env)
    provisor("lock", "--check", cwd=project, env=env)
    manifest = project / "provisor.yaml"
    manifest.write_text(manifest.read_text().replace(old, new))
    for command, code in ((["lock", "--check"], 1), (["build"], 2)):
        assert (
            f"provisor.yaml:{line}: provisor.lock is stale"
            in provisor(*command, cwd=project, env=env, code=code).stderr
        )


def test_locked_needs_a_lock_that_pins_what_is_asked_for(project, env):
    assert "Run `provisor lock`" in provisor("build", project, "--locked", env=env, code=2).stderr
    lock(project, env)
    assert "does not pin Python 3.9" in provisor("build", project, "--locked", "--python=3.9", env=env, code=2).stderr


FORMAT_1 = f"""# Written by `provisor lock`. Keep it in version control, and do not edit it.
format = 1
hosts = ["linux-x86_64"]
pythons = ["3.13t"]

[[pins]]
what = "ccache"
source = "conda-forge"
platform = "linux-x86_64"
specs = ["ccache"]
packages = [
  {{ name = "ccache", version = "4.14", file = "linux-64/ccache-4.14-h0_0.conda", sha256 = ["{"a" * 64}"], size = 9, license = "GPL-3.0-only" }},
]

[[pins]]
what = "six"
source = "pypi"
platform = "linux-x86_64"
specs = ["six"]
python = "3.13t"
dependencies = false
available = false
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_lock_of_format_1_round_trips(encoding, tmp_path):
    path = write(tmp_path, {"provisor.lock": FORMAT_1.replace("\n", "\r\n").encode(encoding)}) / "provisor.lock"
    write_lock(read_lock(path))
    assert path.read_text() == FORMAT_1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "format = 2", "provisor.lock:2:1: this release reads format 1 only"),
        ("a" * 64, "abc", "provisor.lock:12:1: this entry is corrupt: a SHA-256 has 64"),
        ("linux-64/", "../../", "provisor.lock:12:1: this entry is corrupt"),
        ('specs = ["six"]\n', "", "provisor.lock:15:1: this entry lacks 'specs'"),
        ("packages = [", "<<<<<<< HEAD\npackages = [", "provisor.lock:11:1: a merge left a conflict"),
        ("size = 9", "size = ", "provisor.lock:12:1: this is not TOML"),
    ],
)
def test_a_corrupt_lock_says_where(old, new, message, tmp_path):
    project = small_project(tmp_path, files={"provisor.lock": FORMAT_1.replace(old, new)})
    assert message in provisor("build", cwd=project, code=2).stderr


def test_a_lock_that_could_not_be_read_again_is_not_written(tmp_path):
    pins = {
        PackageRequest("the build requirements", "pypi", "linux-x86_64", ("demo",)): [
            LockedPackage("demo", "1.0", "", (), 0, "")
        ]
    }
    with pytest.raises(PrerequisiteError, match="cannot pin demo: its index lists no SHA-256"):
        write_lock(Lock(path=tmp_path / "provisor.lock", hosts=(), pythons=(), pins=pins))
    assert list(tmp_path.iterdir()) == []
