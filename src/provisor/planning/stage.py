"""The installed files that the CMake layer passes to the packers."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from provisor.manifest.model import Contents

PLATLIB = "platlib"
TREES = (PLATLIB, "data", "headers", "scripts", "metadata", "null")
"""The folders of a stage, each named by a SKBUILD_<TREE>_DIR variable. The install prefix is in `platlib`."""
SYMBOLS = "symbols"
"""The stage's folder of debug information, next to the `TREES`."""
EVERYTHING = ""
"""The component name for an installation that names none."""
IMPORTS = "imports"
"""The group of a package's built files that has its targets' import libraries."""


@dataclass(frozen=True)
class NativeCode:
    """A file that contains code for the build machine's processor."""

    names: tuple[str, ...]
    """Its name as built, and any that it is installed under."""
    flag: str
    subject: str
    """What is compiled with the flag, such as: kernel.c of target "core"."""
    target: str | None = None

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        return cls(tuple(fields["names"]), fields["flag"], fields["subject"], fields["target"])


@dataclass(frozen=True)
class Stage:
    """A `cmake --install` tree, with copies of the built files that packages name. Nothing changes it afterwards."""

    root: Path
    prefix: Path
    by_component: Mapping[str, frozenset[Path]]
    link_dirs: tuple[Path, ...]
    """Where the linker found libraries, which the installed files no longer record."""
    tools: Mapping[str, str] = field(default_factory=dict)
    """The versions of CMake and the compilers that built it."""
    is_from_backend: bool = False
    """It is the unpacked wheel of a project's own backend, which has chosen the files already."""
    native_code: tuple[NativeCode, ...] = ()
    """What was built for this machine's processor, whether or not it was installed."""

    def files(self, components: Iterable[str], below: Path) -> dict[str, Path]:
        """Return the files of the components, keyed by their paths relative to `below`."""
        # As text, since pathlib takes seconds to compare and cut 100,000 paths.
        top = f"{below}{os.sep}"
        inside = {
            text[len(top) :].replace(os.sep, "/"): path
            for name in components
            for path in self.by_component.get(name, ())
            if (text := str(path)).startswith(top)
        }
        return {name: inside[name] for name in sorted(inside, key=lambda name: name.split("/"))}

    def built_files(self, kind: str, group: str = "files") -> dict[str, Path]:
        """Return the files of a package's `targets` and `build-files`, by their paths in it."""
        component = built_component(kind, group)
        return self.files([component], self.root / component)


def built_component(kind: str, group: str = "files") -> str:
    """Return the name of the component, and of the stage's folder, for files that no install rule names."""
    return f"built/{kind}/{group}"


def select_components(listed: Iterable[str], providers: Iterable[str]) -> tuple[str, ...]:
    """Return the components for a package: those that its section lists plus its providers', or else everything."""
    return tuple(dict.fromkeys([*listed, *providers])) if listed else (EVERYTHING,)


def list_components(section: "Contents", providers: Iterable[str]) -> tuple[str, ...]:
    """Return the section's components, which are none if it does not use the install rules."""
    return select_components(section.components, providers) if section.is_installed else ()
