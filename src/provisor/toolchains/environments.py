"""uv's commands, and the layout of the environments that it makes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from provisor.toolchains.mirrors import forbids_indexes, hand_to_uv, is_there, link_places, pip_settings


def uv_command(*arguments: str | Path) -> list[str | Path]:
    from uv import find_uv_bin

    hand_to_uv(pip_settings())
    return [find_uv_bin(), *arguments]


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


def uv_pip(action: str, *arguments: str | Path, find_links: Sequence[Path] = ()) -> list[str | Path]:
    """`uv pip`, which looks in `find_links` as well as wherever the user's settings for uv or pip say."""
    pip = pip_settings()
    own = (place if "://" in place else str(Path(place).absolute()) for place in link_places(pip))
    places = [*map(str, find_links), *own]
    links = [word for place in dict.fromkeys(places) if is_there(place) for word in ("--find-links", place)]
    return uv_command("pip", action, *links, *["--no-index"] * forbids_indexes(pip), *arguments)


def uv_install(*arguments: str | Path, find_links: Sequence[Path] = ()) -> list[str | Path]:
    return uv_pip("install", *arguments, find_links=find_links)


def environment_at(root: Path, name: str) -> Environment:
    """The layout of an environment of Python `name`."""
    return Environment(root, root / ("Lib" if os.name == "nt" else f"lib/python{name}") / "site-packages")
