from argparse import Namespace

from provisor.cli.output import print_json
from provisor.cli.parsing import Parser
from provisor.manifest.schema import json_schema


def add_arguments(parser: Parser) -> None:
    """The command has no arguments."""


def run(args: Namespace) -> int:
    print_json(json_schema())
    return 0
