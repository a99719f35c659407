"""tinyrt, from its sources to indexes and feeds, and from those into programs that run it."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
import yaml

from kit import TINYRT, clean_python, commit, evaluate, git, linux_only, provisor, provisor_json, run
from kit.dotnet import run_consumer
from kit.registries import AMBIENT, file_server, pypiserver, registry_double, serving

pytestmark = linux_only

# 3 - 1 = 2, and 2 * 3 + 1 + 1 = 8.
PYTHON = "import tinyrt; print(tinyrt.InferenceSession([tinyrt.Layer([[1, -1], [2, 1]], [0, 1])]).run([[3, 1]]))"
CSHARP = """
    using TinyRT;
    using var session = new InferenceSession(new[] { new Layer(new float[,] { { 2, 1 } }, new[] { 1f }) }, "cpu");
    Console.WriteLine(session.Run(new float[,] { { 3, 1 } })[0, 0]);
"""
DOCS = {"command": "sphinx-build -W docs {out}", "requires": ["sphinx>=8"]}


@pytest.fixture(autouse=True)
def _no_credentials(monkeypatch):
    for name in list(filter(AMBIENT.fullmatch, os.environ)):
        monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """With one cell and one Python, and without its C tests."""
    folder = tmp_path_factory.mktemp("publishing") / "tinyrt"
    shutil.copytree(TINYRT, folder, ignore=shutil.ignore_patterns("build", "dist", "provisor.lock"))
    whole = yaml.load((folder / "provisor.yaml").read_text(encoding="utf-8"), yaml.BaseLoader)
    manifest = {"docs": DOCS} | {
        key: whole[key] for key in whole.keys() & {"format", "project", "wheel", "nuget", "docs"}
    }
    manifest["wheel"]["pythons"] = ["{}.{}".format(*sys.version_info)]
    (folder / "provisor.yaml").write_text(yaml.safe_dump(manifest), encoding="utf-8")
    commit(folder)
    return folder


@pytest.fixture(scope="module")
def dist(project, dotnet):
    out = project.parent / "dist"
    provisor("build", project, "--wheel", "--nuget", "--sdist", "--out", out, env=dotnet)
    provisor("release", out, "--project", project, "--no-rebuild")
    return out


def install(tool, folder, index):
    """From that index alone, whatever this machine's settings say."""
    python = clean_python(folder)
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PIP_", "UV_"))}
    command = {
        "pip": ["pip", "--python", python, "install", "--disable-pip-version-check", "--no-cache-dir"],
        "uv": ["uv", "pip", "install", "--python", python, "--no-config", "--no-cache"],
    }[tool]
    arguments = [sys.executable, "-m", *command, "--index-url", index, "tinyrt"]
    subprocess.run(arguments, env=env | {"PIP_CONFIG_FILE": os.devnull}, check=True)
    return python


def states(*arguments):
    return [item["state"] for item in provisor_json("publish", *arguments)["files"]]


def test_pypiserver(dist, tmp_path):
    with pypiserver(tmp_path / "store") as url:
        assert set(states(dist, "--index", url)) == {"published"}
        assert set(states(dist, "--index", url)) == {"present"}
        for tool in ("pip", "uv"):
            assert evaluate(install(tool, tmp_path / tool, f"{url}simple/"), PYTHON) == "[[2.0, 8.0]]"
        assert sorted(path.suffix for path in (tmp_path / "store").iterdir()) == [".gz", ".whl"]
        next((tmp_path / "store").glob("*.whl")).write_bytes(b"other")
        assert "with another hash" in provisor("publish", dist, "--index", url, code=1).stderr


def test_static_index(dist, tmp_path):
    provisor("publish", dist, "--static-index", tmp_path / "site")
    assert evaluate(install("pip", tmp_path / "pip", (tmp_path / "site").as_uri()), PYTHON) == "[[2.0, 8.0]]"
    with file_server(tmp_path / "site") as url:
        assert evaluate(install("uv", tmp_path / "uv", f"{url}/cpu"), PYTHON) == "[[2.0, 8.0]]"


def test_folder_feed(dist, dotnet, tmp_path):
    provisor("publish", dist, "--nuget-feed", tmp_path / "feed")
    packages = {"TinyRT": "1.4.0", "TinyRT.Managed": "1.4.0"}
    assert run_consumer(tmp_path / "app", dotnet, tmp_path / "feed", packages, CSHARP) == "8"


def test_a_killed_publish_is_finished_by_the_next(dist, tmp_path):
    """It is killed when pypiserver has stored the first file, and before it hears so."""
    stored, killed = threading.Event(), threading.Event()

    def relay(request):
        connection = HTTPConnection(urlsplit(real).netloc)
        connection.request(request.method, request.target, request.body, dict(request.headers))
        response = connection.getresponse()
        reply = response.status, response.read(), {"Content-Type": response.headers.get_content_type()}
        connection.close()
        if request.method == "POST":
            stored.set()
            killed.wait(60)
        return reply

    with pypiserver(tmp_path / "store") as real, serving(relay) as url, registry_double() as feed:
        flags = [dist, "--index", url, *feed.flags[2:], "--static-index", tmp_path / "site"]
        with subprocess.Popen([sys.executable, "-m", "provisor", "publish", *flags]) as first:
            was_stored = stored.wait(60)
            first.kill()
        killed.set()
        assert (was_stored, len(list((tmp_path / "store").iterdir())), feed.files) == (True, 1, {})
        files = provisor_json("publish", *flags)["files"]
        uploads = [item["state"] for item in files if item["destination"] != "static-index"]
        assert uploads == ["present"] + ["published"] * (len(uploads) - 1)
        assert set(states(*flags)) == {"present"}
    arrived = [*(path.read_bytes() for path in (tmp_path / "store").iterdir()), *feed.files.values()]
    listed = json.loads((dist / "release.json").read_bytes())["artifacts"]
    assert {hashlib.sha256(data).hexdigest() for data in arrived} == {
        item["sha256"] for item in listed if item["kind"] in ("wheel", "sdist", "nuget")
    }


def test_sphinx_manual(project):
    assert provisor("docs", project).stdout == "Committed main/ on gh-pages.\n"
    git(project, "tag", "v1.4.0")
    assert provisor_json("docs", project)["stable"] == "1.4.0"
    assert provisor("docs", project).stdout == "Nothing changed in 1.4.0/ on gh-pages.\n"
    assert "tinyrt 1.4.0" in git(project, "show", "gh-pages:stable/index.html")
    assert "tinyrt_session_run" in git(project, "show", "gh-pages:main/c.html")
    assert run("git", "status", "--porcelain", "--ignored", "docs", cwd=project).stdout == ""
