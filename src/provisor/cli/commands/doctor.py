from argparse import Namespace
from dataclasses import asdict

from provisor import api
from provisor.cli.output import print_json, print_table
from provisor.cli.parsing import Parser, add_project, add_verbosity
from provisor.cli.terminal import terminal
from provisor.support.errors import PrerequisiteError

_STATES = {
    "found": ("found", "green"),
    "automatic": ("on demand", "cyan"),
    "optional": ("not found", "yellow"),
    "missing": ("missing", "bold red"),
}


def add_arguments(parser: Parser) -> None:
    add_project(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    add_verbosity(parser, runs_commands=False)


def run(args: Namespace) -> int:
    with terminal(args, "Check this machine"):
        checks = api.doctor(args.project or ".", manifest=args.manifest)
    ok = all(check.state != "missing" for check in checks)
    if args.json:
        print_json({"format": 1, "ok": ok, "checks": [asdict(check) for check in checks]})
    elif rows := [(c.name, _STATES[c.state], c.detail) for c in checks if c.state == "missing" or not args.quiet]:
        print_table(["What", "State", "Detail"], rows)
    return 0 if ok else PrerequisiteError.exit_code
