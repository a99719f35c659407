"""The sections that say how a project is tested, and how its pipelines run."""

from dataclasses import MISSING, dataclass
from typing import Literal

from provisor.manifest.section import Section, key


@dataclass(frozen=True, kw_only=True)
class Suite(Section):
    command: tuple[str, ...] = key(MISSING, "The command that runs the tests.")


@dataclass(frozen=True, kw_only=True)
class Ci(Section):
    systems: tuple[Literal["github", "azure", "gitlab"], ...] = key((), "The CI systems that the project uses.")
