"""Fills the placeholders that the plan had to leave: folders and variables of this machine."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from provisor.manifest.interpolation import Placeholder
from provisor.manifest.values import origin
from provisor.planning.interpolation import resolve_template
from provisor.support.environment import environ
from provisor.support.errors import PrerequisiteError


@dataclass(frozen=True)
class HostPaths:
    project: Path
    roots: Mapping[str, Path]
    own: Mapping[str, str] = field(default_factory=dict)
    """The placeholders of one step, such as `prefix`."""
    env: Mapping[str, str] = field(default_factory=dict)
    """What Provisor sets on top of its own environment."""

    def filled(self, text: str) -> str:
        return resolve_template(text, self._value)

    def all_filled(self, values: Mapping[str, object]) -> dict[str, str]:
        return {name: self.filled(value) for name, value in values.items() if isinstance(value, str)}

    def _value(self, part: Placeholder, text: str) -> str:
        if part.name == "env":
            return self.env.get(part.argument, environ().get(part.argument, ""))
        if part.name != "root":
            return self.project.as_posix() if part.name == "project" else self.own[part.name]
        if part.argument not in self.roots:
            raise PrerequisiteError(
                f"{part.argument} was not found, so {part} has no value. Install it, or mark the SDK `required`.",
                origin(text),
            )
        return self.roots[part.argument].as_posix()
