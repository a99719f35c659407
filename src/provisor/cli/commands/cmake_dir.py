from provisor.cli.parsing import Parser
from provisor.support.files import data_dir


def add_arguments(parser: Parser) -> None:
    """It takes none."""


def run(parser: Parser, arguments: list[str]) -> int:
    parser.read(arguments)
    print(data_dir("cmake").as_posix())
    return 0
