"""Fills a template's placeholders from the plan, and leaves those that need the host to the driver."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from packaging.version import Version

from provisor.manifest.interpolation import FROM_PLAN, Fill, Placeholder, parts_of
from provisor.manifest.toolkits import ToolkitVersion
from provisor.manifest.values import Text, origin
from provisor.planning.versions import cmake_version
from provisor.registry import TOOLKITS
from provisor.support.errors import UsageError

if TYPE_CHECKING:
    from provisor.toolkits.interface import Architecture


class UnresolvedTemplate(Text):
    """Text that still has placeholders. Its `parts` tell them from braces that are only text."""

    parts: tuple[str | Placeholder, ...] = ()


@dataclass(frozen=True, kw_only=True)
class TemplateValues:
    """What the plan knows of one cell."""

    name: str
    version: Version
    flavor: str
    platform: str
    toolkit: ToolkitVersion | None
    architectures: "Sequence[Architecture]"

    def filled(self, template: str) -> str:
        parts = [self._value(part, template) if isinstance(part, Placeholder) else part for part in parts_of(template)]
        text = (UnresolvedTemplate if any(isinstance(part, Placeholder) for part in parts) else Text)(
            "".join(map(str, parts))
        )
        text.where = origin(template)
        if isinstance(text, UnresolvedTemplate):
            text.parts = tuple(parts)
        return text

    def _value(self, part: Placeholder, template: str) -> str | Placeholder:
        if part.name not in FROM_PLAN:
            return part
        if part.name == "version":
            version = self.version
            numbers = {"major": version.major, "minor": version.minor, "patch": version.micro}
            return str({"": version, "release": cmake_version(version), **numbers}[part.argument])
        if part.name in ("name", "flavor", "platform"):
            return str(getattr(self, part.name))
        toolkit, name = self.toolkit, part.name.removesuffix("_major")
        if toolkit is None or name not in (toolkit.name, "architectures"):
            needed = TOOLKITS[name].title if name in TOOLKITS else " or ".join(item.title for item in TOOLKITS.values())
            raise UsageError(
                f'"{part}" needs {needed}, which flavor "{self.flavor}" does not use on {self.platform}. '
                "Move this to a provider that does.",
                origin(template),
            )
        if part.name != "architectures":
            return toolkit.version if part.name == name else toolkit.major
        usual = " " if part.argument == "gencode" else ";"
        words = [word for item in self.architectures for word in item.spell(part.argument or "cmake")]
        return (usual if part.separator is None else part.separator).join(words)

    def layered(self, *layers: Mapping[str, str | tuple[str, ...] | Fill | None]) -> dict[str, str]:
        """Defines or variables, the later winning, with lists joined and templates filled."""
        return {
            name: self.filled(value.fill)
            if isinstance(value, Fill)
            else value
            if isinstance(value, str)
            else ";".join(value)
            for name, value in winners(layers).items()
            if value is not None
        }


def winners(
    layers: Iterable[Mapping[str, str | tuple[str, ...] | Fill | None]],
) -> dict[str, str | tuple[str, ...] | Fill | None]:
    """The last word on each name. `NAME:BOOL` and `NAME` are one."""
    by_name = {name.partition(":")[0]: (name, value) for layer in layers for name, value in layer.items()}
    return dict(by_name.values())


def resolve_template(text: str, value_of: Callable[[Placeholder, str], str]) -> str:
    """`value_of` gets the placeholder, and the text for its errors."""
    if not isinstance(text, UnresolvedTemplate):
        return text
    return "".join(part if isinstance(part, str) else value_of(part, text) for part in text.parts)


def resolved_values(values: Mapping[str, str]) -> dict[str, str]:
    """Those that need nothing of the host."""
    return {name: value for name, value in values.items() if not isinstance(value, UnresolvedTemplate)}
