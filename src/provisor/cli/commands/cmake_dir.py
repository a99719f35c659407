from argparse import Namespace

from provisor.cli.parsing import Parser
from provisor.support.files import data_dir


def add_arguments(parser: Parser) -> None:
    """The command has no arguments."""


def run(args: Namespace) -> int:
    print(data_dir("cmake").as_posix())
    return 0
