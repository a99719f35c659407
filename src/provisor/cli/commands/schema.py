from provisor.cli.output import print_json
from provisor.cli.parsing import Parser
from provisor.manifest.schema import json_schema


def add_arguments(parser: Parser) -> None:
    """It takes none."""


def run(parser: Parser, arguments: list[str]) -> int:
    parser.read(arguments)
    print_json(json_schema())
    return 0
