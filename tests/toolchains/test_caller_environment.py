"""pip's and conda's settings take effect without a change to the calling process's environment."""

import os
import ssl
import sys
from types import SimpleNamespace

import pytest

import provisor
from kit import linux_only, run, small_project, write
from kit.channel import STAND_INS, add_greeter, add_package
from kit.packages import wheel
from kit.registries import basic, serving
from provisor.support.errors import PrerequisiteError
from provisor.toolchains.pypi import uv_install

pytestmark = linux_only
RUNNING = f"3.{sys.version_info.minor}"


def create_certificate(folder):
    """Create a certificate that is not marked as a CA's, which uv and rattler would reject from a server."""
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    files = ["-subj", "/CN=test", "-nodes", "-keyout", "key.pem", "-out", "cert.pem"]
    run("openssl", "req", "-x509", "-newkey", "rsa:2048", *extensions, *files, cwd=folder)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(folder / "cert.pem", folder / "key.pem")
    return tls


@pytest.fixture(autouse=True)
def _no_inherited_settings(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith(("PIP_", "UV_", "SSL_", "CONDA", "PROVISOR_CONDA")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PROVISOR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("UV_NO_CONFIG", "1")


@pytest.fixture(params=["certificate", "proxy"])
def mirror(request, tmp_path):
    """Serve an index and a channel that can be read only with the configured certificate, or through the proxy."""
    root, asked = write(tmp_path / "mirror", {"conda-forge/linux-64/repodata.json": '{"packages": {}}'}), []
    add_greeter(root / "conda-forge", "1.0")
    for name, version in (STAND_INS | {"python": f"{RUNNING}.0"}).items():
        add_package(root / "conda-forge", name, version)
    for name in ("helper", "cmake", "ninja"):
        path = wheel(root / "simple" / name, {f"{name}.py": ""}, name=name, version="99.0")
        write(path.parent, {"index.html": f'<a href="{path.name}">{path.name}</a>'})

    def answer(received):
        asked.append(received.path)
        path = root / received.path.strip("/")
        path = path / "index.html" if path.is_dir() else path
        return (200, path.read_bytes(), {"Content-Type": "text/html"}) if path.is_file() else (404, "", {})

    def answer_as_proxy(received):
        return answer(received) if received.headers["Proxy-Authorization"] == basic("ada", "s") else (407, "", {})

    is_tls, tls = request.param == "certificate", create_certificate(tmp_path)
    with (
        serving(answer, tls) if is_tls else serving(lambda received: (404, "", {})) as url,
        serving(answer_as_proxy) as proxy,
    ):
        proxy, cert = proxy.replace("//", "//ada:s@"), tmp_path / "cert.pem"
        pip = f"[global]\nindex-url = {url}/simple\ncert = {cert}\n" + f"proxy = {proxy}\n" * (not is_tls)
        conda = f"channel_alias: {url}\nssl_verify: {cert}\nproxy_servers: {{http: '{proxy}'}}\n"
        write(tmp_path, {"pip.conf": pip, ".condarc": conda})
        yield SimpleNamespace(url=url, asked=asked)


@pytest.fixture
def project(tmp_path):
    return small_project(tmp_path / "project", "toolchain: {packages: [greeter]}\ncmake: {requires: [helper]}")


def test_build(mirror, project):
    before = dict(os.environ)
    provisor.build(project)
    assert dict(os.environ) == before
    assert {"/simple/helper/", "/conda-forge/noarch/greeter-1.0-0.tar.bz2"} <= set(mirror.asked)


def test_lock(mirror, project):
    before = dict(os.environ)
    provisor.lock(project, pythons=[RUNNING])
    assert dict(os.environ) == before
    assert {"/simple/helper/", "/conda-forge/noarch/repodata.json"} <= set(mirror.asked)


def test_validate(mirror, tmp_path):
    write(tmp_path, {"dep.c": "int f(void) { return 0; }", "ext.c": "int f(void); int g(void) { return f(); }"})
    run("cc", "-shared", "-fPIC", "dep.c", "-o", "libdep.so", cwd=tmp_path)
    run("cc", "-shared", "-fPIC", "ext.c", "-o", "ext.so", "-L.", "-ldep", cwd=tmp_path)
    files = {"demo/ext.so": (tmp_path / "ext.so").read_bytes()}
    before = dict(os.environ)
    provisor.validate(
        wheel(tmp_path, files, tag="py3-none-linux_x86_64", metadata="Requires-Dist: helper"), resolve=True
    )
    assert dict(os.environ) == before
    assert "/simple/helper/" in mirror.asked


@pytest.mark.parametrize("mirror", ["proxy"], indirect=True)
def test_no_proxy_overrides_condas_proxy(mirror, tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "localhost, 127.0.0.1")
    with pytest.raises(PrerequisiteError):
        provisor.build(small_project(tmp_path / "project", "toolchain: {packages: [greeter]}"))
    assert mirror.asked == []


def test_a_command_does_not_show_pips_login(tmp_path):
    write(tmp_path, {"pip.conf": "[global]\nindex-url = http://ada:hunter2@127.0.0.1/simple\n"})
    command = uv_install("demo")
    assert "hunter2" in command.secret_env["UV_DEFAULT_INDEX"]
    assert "hunter2" not in f"{command} {command!r}"
