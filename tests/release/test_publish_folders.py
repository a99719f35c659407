"""Publishing into folders: the static index and NuGet's folder feeds."""

import html
import json
import os
import re
import sys

import pytest

from kit import linux_only, members, run, snapshot, write
from kit.dotnet import run_consumer
from kit.packages import nupkg, wheel
from kit.registries import file_server, passed, serving
from provisor.publishing.publish import publish
from provisor.support.errors import UsageError, WorkError

CUDA = {"demo_cu12": 12, "demo_cu13": 13}


def release(folder, version="1.0", names=("demo", "demo-cu12", "demo-cu13"), **settings):
    for name in names:
        needs = "" if name == "demo" else f"\nRequires-Dist: demo=={version}"
        wheel(folder / version, name=name, version=version, metadata=f"Requires-Python: >=3.8,<4{needs}", **settings)
    return passed(folder / version, cuda=CUDA)


def page(folder):
    return json.loads((folder / "index.json").read_bytes())


def resolved(url, name):
    options = ["--no-config", "--no-cache", "--no-header", "--no-annotate", "--python", sys.executable]
    return run(
        sys.executable, "-m", "uv", "pip", "compile", *options, "--default-index", url, "-", input=name, code=None
    )


def test_each_cuda_major_has_a_folder(tmp_path):
    site = tmp_path / "site"
    publish(release(tmp_path), static_index=site)
    publish(release(tmp_path, "2.0+local", ["demo", "demo-cu13"]), static_index=site)
    assert {view: [item["name"] for item in page(site / view)["projects"]] for view in ("", "cpu", "cu12", "cu13")} == {
        "": ["demo", "demo-cu12", "demo-cu13"],
        "cpu": ["demo"],
        "cu12": ["demo", "demo-cu12"],
        "cu13": ["demo", "demo-cu13"],
    }
    assert len(list(site.rglob("*.whl"))) == 5
    assert 'data-requires-python="&gt;=3.8,&lt;4"' in (site / "cu12/demo/index.html").read_text()
    with file_server(site) as url:
        assert resolved(f"{url}/cu12", "demo-cu12").stdout.split() == ["demo==1.0", "demo-cu12==1.0"]
        assert resolved(f"{url}/cu13", "demo-cu13").stdout.split() == ["demo==2.0+local", "demo-cu13==2.0+local"]
        assert "No solution found" in resolved(f"{url}/cu12", "demo-cu13").stderr


def test_pip_reads_the_json_pages_and_heeds_a_yank(tmp_path):
    site = tmp_path / "site"
    publish(release(tmp_path), static_index=site)
    publish(release(tmp_path, "2.0"), static_index=site)
    (record := page(site / "demo"))["files"][1]["yanked"] = '"<b>broken'
    write(site, {"demo/index.json": json.dumps(record)})
    publish(tmp_path / "1.0", static_index=site)
    yanked = re.findall('data-yanked="([^"<]*)"', (site / "cpu/demo/index.html").read_text())
    assert list(map(html.unescape, yanked)) == ['"<b>broken']

    def negotiate(request):
        path = site / (request.path[1:] + "index.json" * request.path.endswith("/"))
        kind = "application/vnd.pypi.simple.v1+json" if path.suffix == ".json" else "application/octet-stream"
        return 200, path.read_bytes(), {"Content-Type": kind}

    with serving(negotiate) as url:
        pip = [sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check", "download", "--no-cache-dir"]
        done = run(*pip, "-i", f"{url}/cpu", "-d", tmp_path / "got", "demo", env={"PIP_CONFIG_FILE": os.devnull})
    assert ".whl.metadata" in done.stdout
    assert [path.name for path in (tmp_path / "got").iterdir()] == ["demo-1.0-py3-none-any.whl"]


@pytest.mark.parametrize("lost", ["**/index.html", "**/index.*", "demo/*.whl", "cu12/**/index.*"])
def test_a_half_written_index_is_finished(tmp_path, lost):
    site, dist = tmp_path / "site", release(tmp_path)
    publish(dist, static_index=site)
    whole = snapshot(site)
    for path in list(site.glob(lost)):
        path.unlink()
    if lost.endswith(".whl"):
        write(site, {"demo/.demo-1.0-py3-none-any.whl.7.partial": "half"})
    assert snapshot(site) != whole
    publish(dist, static_index=site)
    assert snapshot(site) == whole


@pytest.mark.parametrize("flag", ["static_index", "nuget_feed"])
def test_a_published_file_is_never_replaced(tmp_path, flag):
    def dist(content):
        nupkg(tmp_path / "1.0", {"a": content})
        return release(tmp_path, files={"a": content})

    publish(dist("one"), **{flag: tmp_path / "out"})
    before = snapshot(tmp_path / "out")
    assert {item.state for item in publish(tmp_path / "1.0", **{flag: tmp_path / "out"}).files} == {"present"}
    with pytest.raises(WorkError, match="another hash"):
        publish(dist("two"), **{flag: tmp_path / "out"})
    assert snapshot(tmp_path / "out") == before


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"site/index.html": "My site"}, "did not write"),
        ({"site/demo/index.json": "[]"}, "did not write"),
        ({"site/demo/index.json": "{\n,"}, "index.json:2:1: this is not JSON"),
        ({"site": ""}, "is a file"),
    ],
)
def test_someone_elses_pages_are_left_alone(tmp_path, files, said):
    dist = release(tmp_path)
    before = snapshot(write(tmp_path, files))
    with pytest.raises(UsageError, match=said):
        publish(dist, static_index=tmp_path / "site")
    assert snapshot(tmp_path) == before


def test_a_destination_for_which_there_is_nothing(tmp_path):
    with pytest.raises(UsageError, match="has no package for"):
        publish(release(tmp_path), nuget_feed=tmp_path / "feed")


@linux_only
def test_a_nested_feed_stays_nested(tmp_path, dotnet):
    feed = tmp_path / "feed"
    old = nupkg(tmp_path, name="Old").read_bytes()
    nuspec = members(tmp_path / "Old.1.0.0.nupkg")["Old.nuspec"]
    write(feed / "old/1.0.0", {"old.1.0.0.nupkg": old, "old.1.0.0.nupkg.sha512": "AA==", "old.nuspec": nuspec})
    publish(passed(nupkg(tmp_path / "dist").parent), nuget_feed=feed)
    assert list(feed.glob("*.nupkg")) == []
    packages = {"Old": "1.0.0", "Demo": "1.0.0"}
    assert run_consumer(tmp_path / "app", dotnet, feed, packages, 'Console.Write("restored");') == "restored"
