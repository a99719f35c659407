"""A small conda channel on loopback, which can be asked what it served and made to stall."""

import hashlib
import io
import json
import random
import tarfile
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from kit import write

# What `provisor lock` asks for on Linux, whatever the project.
STAND_INS = {"gxx_impl_linux-64": "14.1", "sysroot_linux-64": "2.28", "ccache": "4.0", "python": "3.11.0"}


def add_package(channel, name, version, files=None):
    index = {"name": name, "version": version, "build": "0", "build_number": 0, "subdir": "noarch"}
    index |= {"noarch": "generic", "depends": [], "license": "LicenseRef-Test", "timestamp": 1700000000000}
    files = files or {f"share/{name}": b""}
    paths = [{"_path": path, "path_type": "hardlink"} for path in files]
    info = {"info/index.json": index, "info/paths.json": {"paths": paths, "paths_version": 1}}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:bz2") as archive:
        for path, content in ({path: json.dumps(value).encode() for path, value in info.items()} | files).items():
            member = tarfile.TarInfo(path)
            member.size, member.mode = len(content), 0o755
            archive.addfile(member, io.BytesIO(content))
    file, listing = f"{name}-{version}-0.tar.bz2", channel / "noarch/repodata.json"
    packages = json.loads(listing.read_bytes())["packages"] if listing.exists() else {}
    packages[file] = index | {"size": buffer.tell(), "sha256": hashlib.sha256(buffer.getvalue()).hexdigest()}
    write(channel, {f"noarch/{file}": buffer.getvalue(), "noarch/repodata.json": json.dumps({"packages": packages})})
    return channel / "noarch" / file


def add_greeter(channel, version):
    script = f"#!/bin/sh\necho hello {version}\n".encode()
    return add_package(
        channel, "greeter", version, {"bin/greeter": script, "share/bulk": random.Random(0).randbytes(300_000)}
    )


class _Handler(SimpleHTTPRequestHandler):
    def translate_path(self, path):
        return super().translate_path(urlsplit(path).path)  # A proxy is given the whole URL.

    def copyfile(self, source, target):
        if self.path.endswith(".tar.bz2") and self.server.stall:
            target.write(source.read(100_000))
            target.flush()
            self.server.stalled.set()
            self.server.go_on.wait(60)
            if self.server.stall == "break":
                self.server.stall = None
                return
        super().copyfile(source, target)

    def log_request(self, *args):
        self.server.requests.append(self.path)

    def log_message(self, *args):
        pass


@contextmanager
def serving(root):
    """Serves `root`, in which the channel is `conda-forge`."""
    write(root, {"conda-forge/linux-64/repodata.json": '{"packages": {}}'})
    for name, version in STAND_INS.items():
        add_package(root / "conda-forge", name, version)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=root)) as server:
        server.handle_error = lambda *args: None  # A client that is killed.
        server.root, server.channel, server.url = root, root / "conda-forge", f"http://127.0.0.1:{server.server_port}"
        server.requests, server.stall, server.stalled, server.go_on = [], None, threading.Event(), threading.Event()
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
        try:
            yield server
        finally:
            server.go_on.set()
            server.shutdown()
