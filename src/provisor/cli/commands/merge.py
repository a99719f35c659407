from pathlib import Path

from provisor import api
from provisor.cli.parsing import Parser
from provisor.cli.terminal import Terminal, printable
from provisor.support.files import display


def run(parser: Parser, arguments: list[str]) -> int:
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="FILE_OR_DIR", help="packages, or folders with them at any depth")
    add("--out", type=Path, default=Path("dist"), metavar="DIR", help="where they go (default: dist)")
    add("--manifest", type=Path, metavar="FILE", help="for its templates and nuget.split-above")
    add("--project", type=Path, metavar="DIR", help="the source folder (default: the manifest's, or this one)")
    args = parser.read(arguments)
    for path in api.merge(args.paths, args.out, manifest=args.manifest, project=args.project, reporter=Terminal()):
        print(printable(display(path)))
    return 0
