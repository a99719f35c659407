from argparse import Namespace

from provisor.cli.output import print_json
from provisor.cli.parsing import Parser, add_project, add_verbosity
from provisor.cli.terminal import terminal
from provisor.publishing.docs import docs


def add_arguments(parser: Parser) -> None:
    add_project(parser)
    add = parser.add_argument
    add("--nightly", action="store_true", help="commit under main/, even on a release's tag")
    add("--release", action="store_true", help="commit under the version, even without its tag")
    add("--push", action="store_true", help="push the pages branch")
    add("--dry-run", action="store_true", help="show the command and the folder, and change nothing")
    add("--json", action="store_true", help="print one JSON document")
    add_verbosity(parser)


def run(args: Namespace) -> int:
    with terminal(args, "Build the documentation", dry_run=args.dry_run and not args.json) as reporter:
        result = docs(
            args.project or ".",
            manifest=args.manifest,
            nightly=args.nightly,
            release=args.release,
            push=args.push,
            dry_run=args.dry_run,
            reporter=reporter,
        )
    place = f"{result.folder}/ on {result.branch}"
    if args.json:
        print_json(result.to_json())
    elif result.dry_run:
        print(f"Would commit {place}{', and push it' * args.push}.")
    elif not args.quiet:
        print(f"{'Committed' if result.committed else 'Nothing changed in'} {place}.{' Pushed.' * result.pushed}")
    return 0
