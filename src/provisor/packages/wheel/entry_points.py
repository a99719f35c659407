"""Reads a wheel's entry_points.txt as pip does, through importlib.metadata, and keeps the lines that it cannot."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from provisor.audit.artifact import Artifact

_REFERENCE = re.compile(r"([\w.]+)\s*(?::\s*([\w.]+)\s*)?(?:\[.*\])?")


@dataclass(frozen=True)
class EntryPoint:
    line: str
    group: str | None
    """None before the first section."""
    name: str
    value: str | None
    """None if the line has no equals sign."""
    module: str | None
    """None if the value is no object reference."""
    attribute: str | None

    @property
    def is_script(self) -> bool:
        return self.group in ("console_scripts", "gui_scripts")


def list_entry_points(artifact: Artifact) -> Iterator[EntryPoint]:
    group, text = None, artifact.text(artifact.dist_info("entry_points.txt")) or b""
    for line in map(str.strip, text.decode(errors="replace").splitlines()):
        if line.startswith("[") and line.endswith("]"):
            group = line.strip("[]")
        elif line and not line.startswith("#"):
            name, equals, value = map(str.strip, line.partition("="))
            module, attribute = match.groups() if (match := _REFERENCE.fullmatch(value)) else (None, None)
            yield EntryPoint(line, group, name, value if equals else None, module, attribute)
