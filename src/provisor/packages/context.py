"""What every packer knows about the thing that it packs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from provisor.formats.writing import DEFAULT_TIMESTAMP
from provisor.manifest.project import Project
from provisor.planning.model import Cell, Context
from provisor.platforms.systems import RuntimeLibrary
from provisor.support.events import Reporter
from provisor.support.templates import Templates
from provisor.toolchains.materials import Material


@dataclass(frozen=True, kw_only=True)
class PackContext:
    project: Project
    folder: Path
    """The project's source folder."""
    outputs: tuple[Path, ...]
    """The folders that Provisor writes, which may lie among the sources and are none of them."""
    context: Context
    cell: Cell
    runtime: Mapping[str, Sequence[RuntimeLibrary]]
    """For each provider, the libraries that it adds to what must be there at run time."""
    templates: Templates
    reporter: Reporter
    links_own_runtime: bool = False
    """The compiler's C++ library is linked into the binaries."""
    materials: Sequence[Material] = ()

    @property
    def timestamp(self) -> int:
        return DEFAULT_TIMESTAMP if self.context.timestamp is None else self.context.timestamp
