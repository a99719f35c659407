"""The `flags` section: a project's own switches and options."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated

from provisor.manifest.interpolation import Defines, Environment
from provisor.manifest.section import Section, key
from provisor.manifest.steps import Steps
from provisor.manifest.values import FreeText, Name, PlatformName, Scalar, dashed, matching_scalar
from provisor.registry import PACKAGE_KINDS
from provisor.support.errors import suggest


def _parse_flag_name(text: str) -> str:
    name = text.removeprefix("--")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([_-][A-Za-z0-9]+)*", name):
        raise ValueError(f'"{text}" is not a flag\'s name. Use letters, digits, - and _, as in enable_lto.')
    return name


def _parse_kind(text: str) -> str:
    known = [name for name, kind in PACKAGE_KINDS.items() if kind.flag_help and not kind.is_for_project]
    if text not in known:
        raise ValueError(f'"{text}" is not a kind of package that is compiled. {suggest(text, known)}')
    return text


FlagName = Annotated[str, replace(Scalar(_parse_flag_name), identity=dashed)]
KindName = Annotated[str, Scalar(_parse_kind)]
CMakeArgument = Annotated[
    str,
    matching_scalar(
        r"--[a-z][\w-]*(=.*)?|-[WAT].+", "an option of CMake such as --log-level=DEBUG or -Wno-dev. For -D, use defines"
    ),
]


class FlagSettings(Section):
    """What a flag changes in a cell. An override may change these, and no other key of a flag."""

    defines: Defines = key(dict, "Cache variables, which win over the flavor's. `{flag:NAME}` is a flag's value.")
    env: Environment = key(dict, "Environment variables for the build, which win over the flavor's.")
    cmake_args: tuple[CMakeArgument, ...] = key((), "More options for CMake's configure command.")
    steps: Steps = key(dict, "Its steps before configuring, or its changes to the project's.")
    unsupported: str | None = key(None, "Refuse it, and give this as the reason.")


class Choice(FlagSettings):
    flavor: Name | None = key(None, "The flavor that it selects.")
    providers: tuple[Name, ...] = key((), "The providers that it selects, as `--provider` does.")
    platform: PlatformName | None = key(None, "The platform that it selects.")
    implies: tuple[FlagName, ...] = key((), "Flags that count as given with it.")
    requires: tuple[FlagName, ...] = key((), "Flags that must be given with it.")
    conflicts: tuple[FlagName, ...] = key((), "Flags that must not be given with it.")


class Flag(Choice):
    help: str = key("", "One line for `provisor build --help`.")
    value: str | None = key(None, "The name of its value in the help, such as `FILE`. With none, it is a switch.")
    choices: Mapping[str, Choice] = key(dict, "The values that it accepts, or globs for them, and what each sets.")
    many: bool = key(False, "It takes several values, which `{flag:NAME}` joins with `;`.")
    path: bool = key(False, "Its value is a path from the current folder, and is made absolute.")
    const: FreeText | None = key(None, "Its value when it is given without one. For a switch, ON by default.")
    default: FreeText | None = key(None, "Its value when it is not given. For a switch, OFF by default.")
    needed_by: tuple[KindName, ...] = key((), "It counts as given whenever one of these kinds of package is packed.")
    extends: bool = key(False, "The built-in flag of this name keeps its meaning, and is not replaced.")

    @property
    def is_switch(self) -> bool:
        return not (self.value or self.choices or self.many or self.path)


Flags = Mapping[FlagName, Flag]
