"""The HTTP client, against servers on loopback."""

import hashlib
import select
import socket
import sys
import time
from contextlib import suppress

import pytest

from kit import linux_only, run, write
from kit.registries import basic, own_certificate, serving
from provisor.support import http
from provisor.support.errors import PrerequisiteError, WorkError
from provisor.support.events import Reporter


def test_a_login_follows_a_redirect_on_its_own_host_only():
    logins = {}

    def answer(request):
        logins[request.path] = request.headers["Authorization"]
        target = {"/first": "/second", "/second": f"{other}/third"}.get(request.path)
        return (302, "", {"Location": target}) if target else (200, "end", {})

    with serving(answer) as other, serving(answer) as url:
        assert http.Client({}).page(url.replace("//", "//ada:s%40@") + "/first", "*/*") == (b"end", f"{other}/third")
    assert logins == {"/first": basic("ada", "s@"), "/second": basic("ada", "s@"), "/third": None}
    assert not http.keeps_credentials("https://index.example/a", "http://index.example/b")


@pytest.mark.parametrize(
    ("reply", "error", "said"),
    [
        ((200, "half", {"Content-Length": 8}), PrerequisiteError, "truncated"),
        ((200, b"x" * (2**20 + 1), {}), PrerequisiteError, "past the limit"),
        ((302, "", {"Location": "/"}), PrerequisiteError, "too many times"),
        ((302, "", {"Location": "file:///absent"}), WorkError, "not an HTTP URL"),
    ],
    ids=["short", "long", "circle", "file"],
)
def test_a_bad_response_raises(reply, error, said, monkeypatch):
    monkeypatch.setattr(http, "_MAX_PAGE_MIB", 1)
    with serving(lambda request: reply) as url, pytest.raises(error, match=said):
        http.Client({}).page(url, "*/*")


def test_a_busy_server_is_retried(monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    statuses = [503, 429, 200, 500, 500, 500, 200]
    with serving(lambda request: (statuses.pop(0), "page", {})) as url:
        assert http.Client({}).page(url, "*/*")[0] == b"page"
        with pytest.raises(PrerequisiteError, match="answers 500"):
            http.Client({}).page(url, "*/*")


def test_an_address_may_contain_any_letter():
    with serving(lambda request: (200, request.target, {})) as url:
        assert http.Client({}).page(f"{url}/grö ße%21", "*/*")[0] == b"/gr%C3%B6%20%C3%9Fe%21"


def test_pips_proxy_is_used(monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with serving(lambda request: (200, "direct", {})) as url, serving(lambda asked: (200, asked.target, {})) as proxy:
        assert http.Client({"proxy": proxy}).page(f"{url}/a", "*/*")[0] == f"{url}/a".encode()


def test_netrc_has_the_login(tmp_path, monkeypatch):
    monkeypatch.setenv("NETRC", str(write(tmp_path, {"netrc": "machine 127.0.0.1 login ada password s"}) / "netrc"))
    with serving(lambda request: (200, request.headers["Authorization"], {})) as url:
        assert http.Client({}).page(url, "*/*")[0].decode() == basic("ada", "s")


@linux_only
def test_a_certificate_is_trusted_only_as_pip_is_told(tmp_path):
    with serving(lambda request: (200, "page", {}), own_certificate(tmp_path)) as url:
        with pytest.raises(PrerequisiteError, match="certificate"):
            http.Client({"trusted-host": "other"}).page(url, "*/*")
        for pip in ({"cert": str(tmp_path / "cert.pem")}, {"trusted-host": "127.0.0.1"}):
            assert http.Client(pip).page(url, "*/*")[0] == b"page"


def test_a_download_with_another_hash_leaves_the_earlier_file(tmp_path):
    bodies, wanted = [b"right", b"wrong"], hashlib.sha256(b"right").hexdigest()
    with serving(lambda request: (200, bodies.pop(0), {})) as url:
        http.Client({}).download(url, tmp_path / "file", wanted, Reporter())
        with pytest.raises(WorkError, match=hashlib.sha256(b"wrong").hexdigest()):
            http.Client({}).download(url, tmp_path / "file", wanted, Reporter())
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"right"]


@pytest.mark.parametrize("dropped", [None, (200, "stale and lo", {"Content-Length": 99})], ids=["before", "midway"])
def test_a_dropped_download_is_retried(dropped, tmp_path, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    replies = [dropped, dropped, (200, "whole", {}), *[dropped] * 3, (200, "unused", {})]
    with serving(lambda request: replies.pop(0)) as url:
        http.Client({}).download(url, tmp_path / "file", hashlib.sha256(b"whole").hexdigest(), Reporter())
        with pytest.raises(PrerequisiteError, match="cannot read") as failure:
            http.Client({}).download(f"{url}/?key=hunter2", tmp_path / "other", None, Reporter())
    assert ([path.read_bytes() for path in tmp_path.iterdir()], len(replies)) == ([b"whole"], 1)
    assert "hunter2" not in str(failure.value)


def test_a_proxy_gets_its_login_and_is_chosen_again_after_a_redirect(monkeypatch):
    def redirect(request):
        assert request.headers["Proxy-Authorization"] == basic("ada", "s@")
        return 302, "", {"Location": direct}

    with serving(lambda asked: (200, str(asked.headers["Proxy-Authorization"]), {})) as direct:
        monkeypatch.setenv("no_proxy", direct.removeprefix("http://"))
        with serving(redirect) as proxy, serving(lambda request: (200, "bypassed", {})) as url:
            client = http.Client({"proxy": proxy.replace("http://", "ada:s%40@")})
            assert client.page(url, "*/*") == (b"None", direct)


@linux_only
def test_a_trusted_host_does_not_exempt_the_host_that_it_redirects_to(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    tls = own_certificate(tmp_path)
    with (
        serving(lambda request: (200, "page", {}), tls) as other,
        serving(lambda request: (302, "", {"Location": other}), tls) as url,
        pytest.raises(PrerequisiteError, match="certificate"),
    ):
        http.Client({"trusted-host": url.removeprefix("https://")}).page(url, "*/*")


@linux_only
def test_https_goes_through_a_proxys_tunnel(tmp_path, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    logins = []

    def tunnel(handler):
        logins.append((handler.headers["Proxy-Authorization"], handler.headers["Authorization"]))
        with socket.create_connection(("127.0.0.1", int(handler.path.rpartition(":")[2]))) as server:
            handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            peers = {server: handler.connection, handler.connection: server}
            with suppress(ConnectionError):
                while data := (source := select.select(peers, [], [])[0][0]).recv(65536):
                    peers[source].sendall(data)

    with (
        serving(lambda request: (200, request.headers["Authorization"], {}), own_certificate(tmp_path)) as url,
        serving(lambda request: None, early=tunnel) as proxy,
    ):
        client = http.Client({"proxy": proxy.replace("//", "//bob:p@"), "cert": str(tmp_path / "cert.pem")})
        assert client.page(url.replace("//", "//ada:s@"), "*/*")[0].decode() == basic("ada", "s")
    assert logins == [(basic("bob", "p"), None)]


def test_quick_commands_do_not_load_urllib3():
    run(
        sys.executable,
        "-c",
        "import sys, provisor.cli, provisor.toolchains.fetching; assert 'urllib3' not in sys.modules",
    )
