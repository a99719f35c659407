import argparse
from collections.abc import Iterator

import shtab

from provisor.audit.rules.folder import all_rules
from provisor.cli.app import whole_parser
from provisor.cli.parsing import Parser
from provisor.cmake.options import CONFIGS

_FOLDERS = ("PROJECT", "DIR", "FOLDER", "URL_OR_DIR")
_FILES = ("FILE", "FILE_OR_DIR", "PATH", "VERSION_OR_PATH", "OLD", "NEW")


def add_arguments(parser: Parser) -> None:
    parser.add_argument("shell", choices=["bash", "zsh", "fish"], help="whose script to print")


def run(parser: Parser, arguments: list[str]) -> int:
    add_arguments(parser)
    shell, whole = parser.read(arguments).shell, whole_parser()
    # These take other spellings too, so their parsers have no `choices`.
    offered = {"rule": list(all_rules()), "config": CONFIGS}
    for action in _actions(whole):
        if action.dest in offered:
            action.choices = offered[action.dest]
        elif action.metavar in (*_FOLDERS, *_FILES):
            action.complete = shtab.DIRECTORY if action.metavar in _FOLDERS else shtab.FILE  # type: ignore[attr-defined]
    print(shtab.complete(whole, shell))
    return 0


def _actions(parser: Parser) -> Iterator[argparse.Action]:
    for each in parser.walk():
        for actions in each.groups().values():
            yield from actions
