from argparse import Namespace
from pathlib import Path

from provisor import api
from provisor.cli.output import printable
from provisor.cli.parsing import Parser, add_optional_project, add_verbosity
from provisor.cli.terminal import terminal
from provisor.support.files import display


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="FILE_OR_DIR", help="packages, or folders with them at any depth")
    add("--out", type=Path, default=Path("dist"), metavar="DIR", help="where they go (default: dist)")
    add_optional_project(parser, "the manifest, for its templates and nuget.split-above")
    add_verbosity(parser, runs_commands=False)


def run(args: Namespace) -> int:
    with terminal(args, "Merge") as reporter:
        paths = api.merge(args.paths, args.out, manifest=args.manifest, project=args.project, reporter=reporter)
    for path in paths:
        print(printable(display(path)))
    return 0
