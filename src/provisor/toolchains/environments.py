"""Create uv's commands, and describe the layout of a virtual environment."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from provisor.support.process import Command
from provisor.toolchains.mirrors import (
    forbids_indexes,
    is_available,
    list_find_links,
    read_pip_settings,
    translate_to_uv,
)


@dataclass(frozen=True)
class Environment:
    """A virtual environment."""

    root: Path
    site: Path

    @property
    def scripts(self) -> Path:
        return self.root / ("Scripts" if os.name == "nt" else "bin")

    def executable(self, name: str) -> Path:
        return self.scripts / (f"{name}.exe" if os.name == "nt" else name)


def uv_command(*arguments: str | Path, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> Command:
    """Return a uv command that uses pip's index, proxy and certificate settings."""
    from uv import find_uv_bin

    return Command([find_uv_bin(), *arguments], env or {}, cwd, secret_env=translate_to_uv(read_pip_settings()))


def uv_pip(
    action: str,
    *arguments: str | Path,
    find_links: Sequence[Path] = (),
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> Command:
    """Return a `uv pip` command that searches `find_links` as well as the user's indexes and links."""
    pip = read_pip_settings()
    configured = (
        location if "://" in location else str(Path(location).absolute()) for location in list_find_links(pip)
    )
    locations = filter(is_available, dict.fromkeys([*map(str, find_links), *configured]))
    links = [word for location in locations for word in ("--find-links", location)]
    return uv_command("pip", action, *links, *["--no-index"] * forbids_indexes(pip), *arguments, cwd=cwd, env=env)


uv_install = partial(uv_pip, "install")


def environment_at(root: Path, name: str) -> Environment:
    """Return the layout of a virtual environment for a Python version such as 3.12."""
    return Environment(root, root / ("Lib" if os.name == "nt" else f"lib/python{name}") / "site-packages")
