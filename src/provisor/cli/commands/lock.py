from argparse import Namespace

from provisor import api
from provisor.cli.output import print_table
from provisor.cli.parsing import Parser, add_project, add_verbosity
from provisor.cli.terminal import terminal
from provisor.support.files import display, size_text


def add_arguments(parser: Parser) -> None:
    add_project(parser)
    add = parser.add_argument
    add("--host", action="repeat", metavar="PLATFORM", help="lock for these machines only")
    add("--python", action="repeat", metavar="VERSION", help="in addition to wheel.pythons")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--upgrade", action="store_true", help="pin the newest versions, and keep no earlier pin")
    mode.add_argument("--check", action="store_true", help="change nothing, and exit 1 if the lock is stale")
    add_verbosity(parser)


def run(args: Namespace) -> int:
    with terminal(args, "Lock") as reporter:
        result = api.lock(
            args.project or ".",
            manifest=args.manifest,
            hosts=args.host,
            pythons=args.python,
            upgrade=args.upgrade,
            check=args.check,
            reporter=reporter,
        )
    if args.quiet:
        return 0
    rows = [
        (request.platform, request.what, str(len(packages)), size_text(sum(item.size for item in packages)))
        for request in sorted(result.changed, key=lambda request: request.platform)
        if (packages := result.lock.pins[request])
    ]
    if rows:
        print_table(["Platform", "Pinned", "Packages", "Download"], rows)
    print(f"{'Wrote' if result.changed or result.dropped else 'Up to date:'} {display(result.lock.path)}")
    return 0
