"""The flags that say how to validate."""

import argparse
from typing import TYPE_CHECKING

from provisor.cli.parsing import Parser

if TYPE_CHECKING:
    from provisor.manifest.model import Waiver


def add_checks(parser: Parser) -> None:
    add = parser.add_argument_group("how to validate").add_argument
    add("--resolve", action="store_true", help="fetch the dependencies, and look for needed libraries in them")
    add("--install", action="store_true", help="install, import and open the plugins; this runs the package's code")
    add("--strict", action="store_true", help="fail on warnings too")
    add("--waive", action="append", default=[], metavar="RULE[:PATH]=REASON", help="accept its findings; repeatable")


def waivers(args: argparse.Namespace) -> tuple["Waiver", ...]:
    if not args.waive:
        return ()
    from provisor.manifest.option_parsing import (
        parse_waiver,  # It loads the manifest's model, which `validate` can do without.
    )

    return tuple(parse_waiver(text, "--waive") for text in args.waive)
