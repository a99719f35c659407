"""Create uv's commands, and describe the layout of a virtual environment."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from provisor.support.process import Command
from provisor.toolchains.mirrors import forbids_indexes, is_there, link_places, pip_settings, uv_variables


@dataclass(frozen=True)
class Environment:
    """A virtual environment."""

    root: Path
    site: Path

    @property
    def scripts(self) -> Path:
        return self.root / ("Scripts" if os.name == "nt" else "bin")

    def program(self, name: str) -> Path:
        return self.scripts / (f"{name}.exe" if os.name == "nt" else name)


def uv_command(*arguments: str | Path, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> Command:
    """Return a uv command that uses pip's index, proxy and certificate settings."""
    from uv import find_uv_bin

    return Command([find_uv_bin(), *arguments], env or {}, cwd, secret_env=uv_variables(pip_settings()))


def uv_pip(
    action: str,
    *arguments: str | Path,
    find_links: Sequence[Path] = (),
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> Command:
    """Return a `uv pip` command that searches `find_links` as well as the user's indexes and links."""
    pip = pip_settings()
    own = (place if "://" in place else str(Path(place).absolute()) for place in link_places(pip))
    places = [*map(str, find_links), *own]
    links = [word for place in dict.fromkeys(places) if is_there(place) for word in ("--find-links", place)]
    return uv_command("pip", action, *links, *["--no-index"] * forbids_indexes(pip), *arguments, cwd=cwd, env=env)


def uv_install(
    *arguments: str | Path,
    find_links: Sequence[Path] = (),
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> Command:
    """Return a `uv pip install` command."""
    return uv_pip("install", *arguments, find_links=find_links, cwd=cwd, env=env)


def environment_at(root: Path, name: str) -> Environment:
    """Return the layout of a virtual environment for a Python version such as 3.12."""
    return Environment(root, root / ("Lib" if os.name == "nt" else f"lib/python{name}") / "site-packages")
