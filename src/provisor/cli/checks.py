"""The flags that say how to validate."""

import argparse
import re

from provisor.cli.parsing import Parser
from provisor.manifest.model import Waiver
from provisor.support.errors import UsageError


def add_checks(parser: Parser) -> None:
    add = parser.add_argument_group("how to validate").add_argument
    add("--resolve", action="store_true", help="fetch the dependencies, and look for needed libraries in them")
    add("--install", action="store_true", help="install, import and open the plugins; this runs the package's code")
    add("--strict", action="store_true", help="fail on warnings too")
    add("--waive", action="append", default=[], metavar="RULE[:PATH]=REASON", help="accept its findings; repeatable")


def waivers(args: argparse.Namespace) -> tuple[Waiver, ...]:
    parts = [with_reason(text, "--waive", "RULE", "PATH") for text in args.waive]
    return tuple(
        Waiver(rule=rule, path=tuple(path.replace("\\", "/") for path in paths), reason=reason)
        for rule, paths, reason in parts
    )


def with_reason(text: str, flag: str, what: str, where: str) -> tuple[str, tuple[str, ...], str]:
    """The three parts of WHAT[:WHERE]=REASON."""
    match = re.fullmatch(r"([\w-]+)(?::([^=]+))?=(.*\S.*)", text, re.DOTALL)
    if not match:
        raise UsageError(f'{flag} "{text}" has no reason. Write it as {what}=REASON or {what}:{where}=REASON.')
    return match[1], (match[2],) if match[2] else (), match[3]
