"""The `steps` section: commands that run before CMake configures."""

import posixpath
import re
from collections.abc import Mapping
from pathlib import PureWindowsPath
from typing import Annotated

from provisor.manifest.interpolation import Environment, check_template, parse_command_line
from provisor.manifest.section import Section, key
from provisor.manifest.values import ANY_SCALAR, Name, Scalar

# What CMake, the build tools and Provisor keep at the top of a build folder.
_RESERVED = re.compile(r"CMakeCache\.txt|CMakeFiles|build\.ninja|Makefile|\.cmake|\.ninja_\w+|\.?provisor(-.*)?")


def _parse_word(text: str) -> str:
    check_template(re.sub(r"\{value:[\w-]+\}", "", text), "build")
    return text


def _parse_input(text: str) -> str:
    if not text.strip():
        raise ValueError('this is not a path. Write "." for the project\'s own folder.')
    return _parse_word(text.replace("\\", "/"))


def _parse_output(text: str) -> str:
    path = posixpath.normpath(text.replace("\\", "/").removeprefix("{build}/"))
    top = path.partition("/")[0]
    if top in ("", ".", "..") or PureWindowsPath(path).drive or re.search(r"[{*?]", path):
        raise ValueError(
            f'"{text}" is not a file or a folder inside the CMake build folder, which is where a step writes. '
            "Give a relative path, without wildcards or placeholders."
        )
    if _RESERVED.fullmatch(top):
        raise ValueError(f'"{top}" belongs to CMake or to Provisor. Have the step write somewhere else.')
    return path


StepWord = Annotated[str, Scalar(_parse_word, ANY_SCALAR)]
StepLine = Annotated[str, Scalar(lambda text: _parse_word(parse_command_line(text)))]
StepValue = Annotated[str, Scalar(lambda text: check_template(text, "build"), ANY_SCALAR)]
StepInput = Annotated[str, Scalar(_parse_input)]
StepOutput = Annotated[str, Scalar(_parse_output)]


class Step(Section):
    command: StepLine | tuple[StepWord, ...] = key(
        (), "One command, or a list of its words. `{build}` is the CMake build folder."
    )
    inputs: tuple[StepInput, ...] = key((), "The files, folders or globs that it reads.")
    outputs: tuple[StepOutput, ...] = key((), "The files or folders that it writes, from the CMake build folder.")
    env: Environment = key(dict, "Environment variables, on top of the build's.")
    values: Mapping[Name, StepValue | None] = key(
        dict, "The text of each `{value:NAME}`. A word or an input that is left empty is dropped."
    )
    enabled: bool = key(True, "If false, it runs only where a provider, a flavor or an override enables it.")


Steps = Mapping[Name, Step | None]
