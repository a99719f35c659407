import argparse
import sys

from provisor.api.pipelines import generate_pipelines, select_jobs
from provisor.cli.parsing import Parser, add_project
from provisor.cli.terminal import Terminal, printable
from provisor.manifest.ci import SYSTEMS
from provisor.support.errors import UsageError, WorkError, suggest
from provisor.support.files import display
from provisor.support.process import quote

_ACTIONS = {
    "generate": "write the pipelines at the top of the repository, or check them",
    "select": "in a pull request's first job: print the jobs that the change affects",
}


def run(parser: Parser, arguments: list[str]) -> int:
    if not arguments or arguments[0].startswith("-"):
        parser.usage = "provisor ci ACTION [options]"
        parser.epilog = "actions:\n" + "\n".join(f"  {name:<10}{text}" for name, text in _ACTIONS.items())
        parser.parse_known_args(arguments)
        raise UsageError(f"an action comes first. {suggest('', _ACTIONS)}")
    action, *rest = arguments
    if action not in _ACTIONS:
        raise UsageError(f'there is no action "{action}". {suggest(action, _ACTIONS)}')
    parser = Parser(prog=f"provisor ci {action}", description=f"{_ACTIONS[action].capitalize()}.")
    add_project(parser)
    return _generate(parser, rest) if action == "generate" else _select(parser, rest)


def _generate(parser: Parser, arguments: list[str]) -> int:
    parser.add_argument("--check", action="store_true", help="write nothing, and exit 1 with a diff if they differ")
    parser.add_argument("--system", action="append", default=[], choices=SYSTEMS, help="only this one's files")
    args = parser.read(arguments)
    result = generate_pipelines(
        args.project or ".", manifest=args.manifest, systems=args.system, check=args.check, reporter=Terminal()
    )
    if not result.changes:
        print(f"Up to date: {', '.join(result.files) or 'ci.systems names no system'}")
    for change in result.changes:
        if args.check:
            print("\n".join(map(printable, change.diff.removesuffix("\n").split("\n"))))
        else:
            print(f"{'Removed' if change.new is None else 'Wrote'} {display(result.root / change.name)}")
    if args.check and result.changes:
        sys.stdout.flush()
        foreign = "".join(
            f" Provisor did not write {item.name}: move it first." for item in result.changes if item.is_foreign
        )
        raise WorkError(
            f"the pipelines have drifted from the manifest. Run `{_repeated(args)}`, and commit the files.{foreign}"
        )
    return 0


def _repeated(args: argparse.Namespace) -> str:
    words = ["provisor", "ci", "generate", *filter(None, [args.project])]
    return quote([*words, *(["--manifest", args.manifest] if args.manifest else [])])


def _select(parser: Parser, arguments: list[str]) -> int:
    parser.add_argument("--system", required=True, choices=SYSTEMS, help="whose form to print")
    parser.add_argument("--since", metavar="REV", help="the base of the change (default, or if empty: every cell)")
    args = parser.read(arguments)
    text = select_jobs(
        args.project or ".", system=args.system, manifest=args.manifest, since=args.since, reporter=Terminal()
    )
    sys.stdout.buffer.write(text.encode())
    return 0
