import sys
from argparse import Namespace
from pathlib import Path

from provisor.ci.generate import generate_pipelines, select_jobs
from provisor.cli.output import printable
from provisor.cli.parsing import (
    Parser,
    add_optional_project,
    add_project,
    add_selection,
    add_verbosity,
    selection_fields,
)
from provisor.cli.terminal import terminal
from provisor.registry import CI_SYSTEMS
from provisor.support.errors import UsageError, WorkError, suggest
from provisor.support.files import display
from provisor.support.process import quote

_ACTIONS = {
    "generate": "write the pipelines at the top of the repository, or check them",
    "select": "in a pull request's first job: print the jobs that the change affects",
    "install": "in a build job: install and import the packages that this machine can run, and record that",
}


def add_arguments(parser: Parser) -> None:
    parser.add_commands("action", _ACTIONS)
    for action in (parser.commands["generate"], parser.commands["select"]):
        add_project(action)
        add_verbosity(action, runs_commands=False)
    add = parser.commands["generate"].add_argument
    add("--check", action="store_true", help="write nothing, and exit 1 with a diff if they differ")
    add("--system", action="repeat", choices=tuple(CI_SYSTEMS), help="only this CI system's files")
    add = parser.commands["select"].add_argument
    add("--system", required=True, choices=tuple(CI_SYSTEMS), help="the CI system to format them for (required)")
    add("--since", metavar="REV", help="the base of the change (default, or if empty: every cell)")
    install = parser.commands["install"]
    install.add_argument("folder", type=Path, metavar="FOLDER", help="the packages")
    install.add_argument("--records", type=Path, required=True, metavar="DIR", help="where the record goes (required)")
    add_optional_project(install, "the manifest, if it is not the project's provisor.yaml")
    add_verbosity(install)
    add_selection(install)


def parse_arguments(parser: Parser, arguments: list[str]) -> Namespace:
    add_arguments(parser)
    if not arguments or arguments[0].startswith("-"):
        parser.parse_known_args([word for word in arguments if word.startswith("-")])
        raise UsageError(f"an action comes first. {suggest('', _ACTIONS)}")
    action, *rest = arguments
    if action not in _ACTIONS:
        raise UsageError(f'there is no action "{action}". {suggest(action, _ACTIONS)}')
    return Namespace(action=action, **vars(parser.commands[action].read(rest)))


def run(args: Namespace) -> int:
    return {"generate": _generate, "select": _select, "install": _install}[args.action](args)


def _generate(args: Namespace) -> int:
    with terminal(args, "Generate") as reporter:
        result = generate_pipelines(
            args.project or ".", manifest=args.manifest, systems=args.system, check=args.check, reporter=reporter
        )
    if not result.changes and not args.quiet:
        print(f"Up to date: {', '.join(result.files) or 'ci.systems names no system'}")
    for change in result.changes:
        if args.check:
            print("\n".join(map(printable, change.diff.removesuffix("\n").split("\n"))))
        elif not args.quiet:
            print(f"{'Removed' if change.new is None else 'Wrote'} {display(result.root / change.name)}")
    if args.check and result.changes:
        sys.stdout.flush()
        foreign = [f" Provisor did not write {item.name}: move it first." for item in result.changes if item.is_foreign]
        manifest = ["--manifest", args.manifest] if args.manifest else []
        command = quote(["provisor", "ci", "generate", *filter(None, [args.project]), *manifest])
        advice = f"Run `{command}`, and commit the files.{''.join(foreign)}"
        raise WorkError(f"the pipelines have drifted from the manifest. {advice}")
    return 0


def _select(args: Namespace) -> int:
    with terminal(args, "Select") as reporter:
        text = select_jobs(
            args.project or ".", system=args.system, manifest=args.manifest, since=args.since, reporter=reporter
        )
    sys.stdout.buffer.write(text.encode())
    return 0


def _install(args: Namespace) -> int:
    from provisor.ci.install import install_packages
    from provisor.cli.findings import print_report
    from provisor.planning.model import Selection

    with terminal(args, "Install") as reporter:
        report = install_packages(
            args.folder,
            args.records,
            project=args.project,
            manifest=args.manifest,
            selection=Selection(**selection_fields(args)),
            nightly=args.nightly,
            reporter=reporter,
        )
    print_report(report, quiet=args.quiet)
    return 0 if report.ok else 1
