"""What one CMake build is asked to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from provisor.planning.model import Cell
from provisor.support.errors import UsageError, suggest
from provisor.toolchains.toolchain import Toolchain

CONFIGS = ("Release", "Debug", "RelWithDebInfo", "MinSizeRel")


@dataclass(frozen=True, kw_only=True)
class Phases:
    """What to do to a tree. A tree that is not configured as it should be is always configured first."""

    reconfigure: bool = False
    clean: bool = False
    build: bool = True
    test: bool = True
    targets: tuple[str, ...] = ()
    generator: str = "Ninja"
    jobs: int | None = None
    compiler_threads: int | None = None
    """How many architectures each GPU compiler works on at once."""


@dataclass(frozen=True, kw_only=True)
class CMakeBuild:
    """One cell in one configuration."""

    cell: Cell
    defines: Mapping[str, str]
    env: Mapping[str, str]
    """These two are the cell's, with the host's placeholders filled in."""
    toolchain: Toolchain
    config: str
    phases: Phases
    components: tuple[str, ...]
    """What to install. With none, there is no stage."""
    project: Path
    work: Path
    timestamp: int


def choose_configs(names: Sequence[str]) -> list[str]:
    known = {config.lower(): config for config in CONFIGS}
    for name in names:
        if name.lower() not in known:
            raise UsageError(f'there is no configuration "{name}". {suggest(name, CONFIGS)}')
    return list(dict.fromkeys(known[name.lower()] for name in names)) or [CONFIGS[0]]
