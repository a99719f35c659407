"""A test double for the `podman` command, with just what cibuildwheel asks of it.

The "image" is the folder in PODMAN_DOUBLE_ROOT, whatever its name, which bwrap mounts read-only. A "container" is the
few folders that a build writes, under PODMAN_DOUBLE_STATE. The host's own files are not mounted.
"""

import json
import os
import shutil
import sys
from pathlib import Path

WRITABLE = ("project", "output", "tmp", "root")
# What a real image has built in, or a real engine provides: the network's settings.
FROM_HOST = ("/etc/resolv.conf", "/etc/ssl/certs/ca-certificates.crt")
CERTIFICATES = ("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE")


def enter(container, command):
    root = Path(os.environ["PODMAN_DOUBLE_ROOT"])
    words = ["bwrap", "--die-with-parent", "--unshare-user", "--unshare-pid", "--bind", container, "/"]
    for path in root.iterdir():
        if path.is_symlink():
            words += [] if (container / path.name).is_symlink() else ["--symlink", path.readlink(), f"/{path.name}"]
        elif path.name not in (*WRITABLE, "proc", "dev"):
            words += ["--ro-bind", path, f"/{path.name}"]
    for name in FROM_HOST:
        words += ["--ro-bind-try", name, name]
    for name, prefix in json.loads(os.environ["PODMAN_DOUBLE_MOUNTS"]).items():
        words += ["--ro-bind", prefix, name]
    env = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": "/root", **dict.fromkeys(CERTIFICATES, FROM_HOST[-1])}
    env |= json.loads((container / "env.json").read_text())
    os.execve(
        shutil.which("bwrap"), [*map(str, words), "--proc", "/proc", "--dev", "/dev", "--chdir", "/", *command], env
    )


def main(verb, *arguments):
    state = Path(os.environ["PODMAN_DOUBLE_STATE"])
    if verb in ("--version", "version"):
        json.dump({"Client": {"Version": "5.0.0"}}, sys.stdout)
    elif verb == "image":
        sys.stdout.write("linux/amd64\n")
    elif verb == "create":
        name = next(word.removeprefix("--name=") for word in arguments if word.startswith("--name="))
        for folder in WRITABLE:
            (state / name / folder).mkdir(parents=True)
        passed = [word.removeprefix("--env=") for word in arguments if word.startswith("--env=")]
        (state / name / "env.json").write_text(
            json.dumps({key: os.environ[key] for key in passed if key in os.environ})
        )
        (state / "image").write_text(arguments[-2])
    elif verb == "start":
        enter(state / arguments[-1], ["/bin/bash"])
    elif verb == "exec":
        enter(state / arguments[1], arguments[2:])
    elif verb == "cp":
        name, _, path = arguments[0].partition(":/")
        shutil.copytree(state / name / path, arguments[1], dirs_exist_ok=True)
    elif verb == "rm":
        shutil.rmtree(state / arguments[-1])
    else:
        sys.exit(f"the double for podman has no command {verb}")


if __name__ == "__main__":
    main(*sys.argv[1:])
