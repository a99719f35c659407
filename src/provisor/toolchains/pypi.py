"""Resolve and install PyPI's packages with uv."""

import re
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from provisor.platforms.table import PLATFORMS, Platform
from provisor.support.errors import PrerequisiteError, WorkError
from provisor.support.files import local_path, sha256_of, write_text
from provisor.support.process import Runner
from provisor.toolchains.environments import uv_command, uv_pip
from provisor.toolchains.mirrors import without_secrets
from provisor.toolchains.packages import LockedPackage, PackageRequest, UnavailableError

_ANY_PYTHON = "3.12"
_FIX = "Check the names and the connection. UV_DEFAULT_INDEX or PIP_INDEX_URL names another index."


def _target_options(want: PackageRequest, *, for_this_machine: bool) -> list[str]:
    options = ["--python", sys.executable, "--python-version", (want.python or _ANY_PYTHON).removesuffix("t")]
    if not for_this_machine and want.platform in PLATFORMS:
        options += ["--python-platform", Platform(want.platform).uv_platform]
    return options + ([] if want.with_dependencies else ["--no-deps", "--only-binary", ":all:"])


def solve(
    want: PackageRequest, runner: Runner, *, for_this_machine: bool, offline: bool = False
) -> list[LockedPackage]:
    from concurrent.futures import ThreadPoolExecutor

    # Away from the project, whose [tool.uv] is about its own environment.
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_text(folder / "wanted.in", "\n".join(want.specs))

        def compile_to(file: str, *options: str) -> str:
            target = _target_options(want, for_this_machine=for_this_machine)
            outcome = runner.run(
                uv_pip("compile", "wanted.in", "--quiet", "--output-file", file, *target, *options, cwd=folder)
            )
            if outcome.ok:
                return (folder / file).read_text(encoding="utf-8")
            if "No solution found" in outcome.tail and not offline:
                raise UnavailableError(want, without_secrets(outcome.tail))
            fix = "--offline forbids fetching it. Build once without that." if offline else _FIX
            raise PrerequisiteError(
                f"could not install {want.what}:\n{without_secrets(outcome.tail)}\n{fix}", want.where
            )

        entries = tomllib.loads(compile_to("pylock.toml")).get("packages", [])
        more: dict[str, list[str]] = {}
        if (want.python or "").endswith("t"):
            # uv cannot be asked for a free-threaded Python's wheels, so every file of the version is let through.
            for block in re.split(r"\n(?=\w)", compile_to("all.txt", "--generate-hashes", "--no-header")):
                more[block.partition("==")[0]] = re.findall(r"--hash=sha256:(\w+)", block)
        with ThreadPoolExecutor(8) as pool:
            return list(
                pool.map(lambda entry: _lock_package(entry, more.get(entry["name"], []), folder, offline), entries)
            )


def _lock_package(entry: dict[str, Any], more: Sequence[str], folder: Path, offline: bool) -> LockedPackage:
    from provisor.toolchains.remote_wheels import facts_of, sha256_at

    name, version = entry["name"], entry.get("version", "")
    if vcs := entry.get("vcs"):
        inner = f"#subdirectory={vcs['subdirectory']}" if "subdirectory" in vcs else ""
        return LockedPackage(name, version, f"{vcs['type']}+{vcs['url']}@{vcs['commit-id']}{inner}", (), 0, "")

    def url_of(file: dict[str, Any]) -> str:
        return str(file.get("url") or (folder / file["path"]).resolve().as_uri())

    own = entry.get("archive") or entry.get("directory")
    files = [own] if own else entry.get("wheels") or [entry["sdist"]]
    hashes = list(more)
    for file in files:
        if "sha256" in file.get("hashes", {}):
            hashes.append(file["hashes"]["sha256"])
        elif (path := local_path(url_of(file))) and path.is_file():
            hashes.append(sha256_of(path))
        elif not (own or offline) and (digest := sha256_at(url_of(file))):  # An older uv leaves that to its caller.
            hashes.append(digest)
    size, licence = (0, "") if offline and not local_path(url_of(files[0])) else facts_of(url_of(files[0]))
    return LockedPackage(
        name, version, url_of(own) if own else "", tuple(sorted(set(hashes))), files[0].get("size", size), licence
    )


def make_environment(python: str, root: Path, runner: Runner) -> None:
    outcome = runner.run(uv_command("venv", "--quiet", "--no-project", "--python", python, root, cwd=root.parent))
    if not outcome.ok:
        raise PrerequisiteError(
            f"could not make an environment of {python}:\n{outcome.tail}\n"
            "Check the cache's folder and its free space, or try another Python."
        )


def install(
    want: PackageRequest,
    packages: Sequence[LockedPackage],
    into: Path,
    runner: Runner,
    pinned_by: str,
    *,
    for_this_machine: bool,
) -> None:
    """Install pinned packages and check their hashes. `into` is an environment if `want` has an interpreter."""
    lines = [
        (f"{item.name} @ {item.file}" if item.file else f"{item.name}=={item.version}")
        + "".join(f" --hash=sha256:{digest}" for digest in item.sha256)
        for item in packages
    ]
    write_text(into.with_name("pins.txt"), "\n".join(lines))
    place: list[str | Path] = ["--python", into, "--no-deps"]
    if want.interpreter is None:
        place = ["--target", into, *_target_options(want, for_this_machine=for_this_machine)]

    def show(line: str) -> None:
        runner.reporter.progress(0, len(packages), line.strip())

    outcome = runner.run(uv_pip("install", *place, "--requirement", "pins.txt", cwd=into.parent), show)
    if "Hash mismatch" in outcome.tail:
        raise WorkError(
            f"{want.what} is refused, since its SHA-256 is not the one that {pinned_by} has:\n"
            f"{without_secrets(outcome.tail)}\nThe file or the pin was changed. Find out which before you go on."
        )
    if not outcome.ok:
        raise PrerequisiteError(f"could not install {want.what}:\n{without_secrets(outcome.tail)}\n{_FIX}", want.where)
