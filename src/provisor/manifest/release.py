"""The section that says what a release must hold, and what it must not have lost."""

from dataclasses import dataclass

from provisor.manifest.section import Section, key
from provisor.manifest.values import PathPattern


@dataclass(frozen=True, kw_only=True)
class Release(Section):
    extra_files: tuple[PathPattern, ...] = key((), "Patterns for other files that the folder must hold.")
