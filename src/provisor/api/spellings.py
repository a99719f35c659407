"""Reads the values that a flag and a config-setting spell alike. `named` is what the user typed one after."""

import re

from provisor.manifest.model import Waiver
from provisor.support.errors import UsageError


def parse_count(text: str | None, named: str) -> int | None:
    if text is not None and not re.fullmatch("[0-9]{1,6}", text):
        raise UsageError(f'{named} is "{text}". Give a whole number.')
    return None if text is None else int(text)


def parse_define(text: str, form: str = "NAME=VALUE") -> tuple[str, str]:
    name, equals, value = text.removeprefix("-D").partition("=")
    if not name or not equals:
        raise UsageError(f'"{text}" is not a CMake define. Write it as {form}.')
    return name, value


def parse_waiver(text: str, named: str) -> Waiver:
    match = re.fullmatch(r"([\w-]+)(?::([^=]+))?=(.*\S.*)", text, re.DOTALL)
    if not match:
        raise UsageError(f'{named} "{text}" has no reason. Write it as RULE=REASON or RULE:PATH=REASON.')
    return Waiver(rule=match[1], path=(match[2].replace("\\", "/"),) if match[2] else (), reason=match[3])
