from argparse import Namespace

import shtab

from provisor.audit.rules.folder import load_all_rules
from provisor.cli.app import whole_parser
from provisor.cli.parsing import Parser
from provisor.cmake.options import CONFIGS

_FOLDERS = ("PROJECT", "DIR", "FOLDER", "URL_OR_DIR")
_FILES = ("FILE", "FILE_OR_DIR", "PATH", "VERSION_OR_PATH", "OLD", "NEW")


def add_arguments(parser: Parser) -> None:
    parser.add_argument("shell", choices=["bash", "zsh", "fish"], help="the shell to print the script for")


def run(args: Namespace) -> int:
    whole = whole_parser()
    # These take other spellings too, so their parsers have no `choices`.
    offered = {"rule": list(load_all_rules()), "config": CONFIGS}
    groups = [actions for parser in whole.walk() for actions in parser.groups().values()]
    for action in (action for actions in groups for action in actions):
        if action.dest in offered:
            action.choices = offered[action.dest]
        elif action.metavar in (*_FOLDERS, *_FILES):
            action.complete = shtab.DIRECTORY if action.metavar in _FOLDERS else shtab.FILE  # type: ignore[attr-defined]
    print(shtab.complete(whole, args.shell))
    return 0
