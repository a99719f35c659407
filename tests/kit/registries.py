"""Servers on loopback to publish to: the real pypiserver, and doubles of what cannot run here."""

import base64
import hashlib
import io
import json
import os
import re
import socket
import ssl
import subprocess
import sys
import threading
import time
import zipfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.message import Message
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from kit import run
from provisor.release.index import Index, IndexedFile, write_index

_KINDS = {".whl": "wheel", ".gz": "sdist", ".nupkg": "nuget"}
AMBIENT = re.compile(r"TWINE_.*|NUGET_(API_KEY|FEED_.*)|.*_ID_TOKEN.*|GITLAB_CI|PROVISOR_PAGES_TOKEN")
"""The variables through which a developer's or a CI job's own credentials would get into a test."""


def passed(folder, *, ok=True, nightly=False, cuda=None):
    """Writes the index that `provisor release` would. `cuda` has the majors by the start of a file's name."""
    files = tuple(
        IndexedFile(
            file=path.name,
            kind=_KINDS.get(path.suffix, "sdk"),
            name=None,
            version=None,
            size=path.stat().st_size,
            sha256=hashlib.sha256(path.read_bytes()).hexdigest(),
            cuda=next((major for start, major in (cuda or {}).items() if path.name.startswith(start)), None),
        )
        for path in sorted(folder.iterdir())
        if path.name != "release.json"
    )
    write_index(folder, Index(name="demo", version="1.0", commit=None, ok=ok, nightly=nightly, artifacts=files))
    return folder


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def own_certificate(folder):
    """For a server's `tls`. It leaves the certificate in cert.pem."""
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "key.pem", "-out", "cert.pem"]
    run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", *names, cwd=folder)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(folder / "cert.pem", folder / "key.pem")
    return tls


@contextmanager
def _serving(handler, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


def file_server(folder):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    return _serving(partial(Quiet, directory=folder))


@contextmanager
def pypiserver(folder):
    folder.mkdir(exist_ok=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = ["-i", "127.0.0.1", "-p", str(port), "-a", ".", "-P", ".", "--disable-fallback", "--hash-algo", "sha256"]
    with subprocess.Popen([sys.executable, "-m", "pypiserver", "run", *options, folder]) as server:
        try:
            deadline = time.monotonic() + 60
            while True:
                assert server.poll() is None
                assert time.monotonic() < deadline
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}/"
        finally:
            server.kill()


@dataclass
class Request:
    method: str
    target: str
    headers: Message
    body: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def parts(self):
        """The name, the file name and the content of each part of a form."""
        parts = []
        for part in (b"\r\n" + self.body).split(b"\r\n--" + self.headers.get_boundary().encode())[1:-1]:
            head, _, content = part.partition(b"\r\n\r\n")
            names = dict(re.findall(r'(\w*name)="?([^";\r]*)', head.decode()))
            parts.append((names["name"], names.get("filename"), content))
        return parts


@contextmanager
def serving(answer, tls=None, early=lambda handler: None):
    """`answer` maps a Request to (status, body, headers), or to None to hang up. `early` answers before the body."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            reply = early(self)
            if reply is None:
                body = self.rfile.read(size := int(self.headers.get("Content-Length", 0)))
                if len(body) < size:
                    return
                while self.headers.get("Transfer-Encoding") == "chunked" and (size := int(self.rfile.readline(), 16)):
                    body += self.rfile.read(size + 2)[:-2]
                reply = answer(Request(self.command, self.path, self.headers, body))
            if reply is None:
                return
            status, body, headers = reply
            body = body if isinstance(body, bytes) else (body if isinstance(body, str) else json.dumps(body)).encode()
            with suppress(ConnectionError):
                self.send_response(status)
                for name, value in {"Content-Length": len(body), **headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else body)

        do_CONNECT = do_GET = do_HEAD = do_POST = do_PUT = respond

        def log_message(self, *_):
            pass

    with _serving(Handler, tls) as url:
        yield url


class Registry:
    """A double of PyPI, of nuget.org, and of GitHub's issuer of identity tokens."""

    def __init__(self):
        self.url = None
        self.requests = []
        self.files = {}
        """Uploads in their order, by file name; a NuGet package's is the one that the feed serves it under."""
        self.hidden = set()
        """Files that it has and does not list yet."""
        self.secret = None
        """The password or API key that an upload needs."""
        self.script = []
        """Replies to the next uploads, or functions that give them."""

    @property
    def uploads(self):
        return [request for request in self.requests if request.path in ("/legacy/", "/api/v2/package/")]

    @property
    def flags(self):
        return ["--index", f"{self.url}/legacy/", "--nuget-feed", f"{self.url}/v3/index.json"]

    def __call__(self, request):
        self.requests.append(request)
        path, login = request.path, request.headers.get("Authorization")
        shown = {name: data for name, data in self.files.items() if name not in self.hidden}
        if path in ("/legacy/", "/api/v2/package/"):
            reply = self.script.pop(0) if self.script else self.accept
            return reply(request) if callable(reply) else reply
        if path.startswith("/simple/"):
            files = [
                {"filename": name, "url": f"/files/{name}", "hashes": {"sha256": hashlib.sha256(data).hexdigest()}}
                for name, data in shown.items()
                if name.startswith(path.split("/")[2].replace("-", "_") + "-")
            ]
            return 200 if files else 404, {"files": files}, {"Content-Type": "application/vnd.pypi.simple.v1+json"}
        if path == "/v3/index.json":
            kinds = {"PackagePublish/2.0.0": "api/v2/package", "PackageBaseAddress/3.0.0": "flat/"}
            resources = [{"@id": f"{self.url}/{place}", "@type": kind} for kind, place in kinds.items()]
            return 200, {"version": "3.0.0", "resources": resources}, {}
        if (match := re.fullmatch(r"/flat/([^/]+)/([^/]+)/(\1\.\2\.nupkg)", path)) and match[3] in shown:
            return 200, shown[match[3]], {}
        if path == "/github" and login == "Bearer job-secret":
            return 200, {"value": "identity-for-" + parse_qs(urlsplit(request.target).query)["audience"][0]}, {}
        if path == "/_/oidc/audience":
            return 200, {"audience": "double"}, {}
        if path == "/_/oidc/mint-token":
            if json.loads(request.body) == {"token": "identity-for-double"}:
                return 200, {"success": True, "token": self.secret}, {}
            return 422, {"errors": [{"code": "invalid-publisher", "description": request.body.decode()}]}, {}
        if path == "/api/v2/token":
            asked = (login, json.loads(request.body))
            if asked == (f"Bearer identity-for-{self.url}", {"username": "ada", "tokenType": "ApiKey"}):
                return 200, {"apiKey": self.secret}, {}
            return 401, {"error": "No matching trust policy"}, {}
        return 404, "", {}

    def accept(self, request):
        if request.method == "PUT":
            allowed, data = request.headers.get("X-NuGet-ApiKey") == self.secret, request.parts[0][2]
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                nuspec = archive.read(next(name for name in archive.namelist() if name.endswith(".nuspec"))).decode()
            name = ".".join([*re.search("<id>(.*?)<.*?<version>(.*?)<", nuspec, re.S).groups(), "nupkg"]).lower()
        else:
            allowed = request.headers.get("Authorization") == basic("__token__", self.secret)
            ((name, data),) = [(file, content) for part, file, content in request.parts if part == "content"]
        if self.secret and not allowed:
            return 403, f"Refused: {request.headers.items()}", {}
        if name in self.files:
            return (409, "", {}) if request.method == "PUT" else (400, "File already exists.", {})
        self.files[name] = data
        return 201 if request.method == "PUT" else 200, "", {}


@contextmanager
def registry_double(**settings):
    registry = Registry()
    with serving(registry, **settings) as registry.url:
        yield registry


def git_server(root, login):
    """git's own HTTP back end, which takes pushes from `login` alone."""

    def answer(request):
        if request.headers.get_all("Authorization") != [login]:
            return 403, "", {}
        env = {
            "GIT_PROJECT_ROOT": str(root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "test",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path,
            "QUERY_STRING": urlsplit(request.target).query,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
        }
        done = subprocess.run(
            ["git", "http-backend"], input=request.body, env=os.environ | env, capture_output=True, check=True
        )
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        return 200, body, dict(line.split(": ", 1) for line in head.decode().splitlines())

    return serving(answer)
