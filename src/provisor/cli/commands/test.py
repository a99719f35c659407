from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from provisor.cli.output import print_json, print_table
from provisor.cli.parsing import Parser, add_project, add_selection, add_verbosity, selection_fields
from provisor.cli.project_flags import parse_with_flags
from provisor.cli.terminal import Terminal
from provisor.planning.model import Selection
from provisor.support.files import display
from provisor.testing.suites import SuiteOptions, export_suite_files, run_suites


class _EchoingTerminal(Terminal):
    """Shows the tests' output even without --verbose."""

    def output(self, line: str) -> None:
        self.note(line)


def add_arguments(parser: Parser) -> None:
    add_project(parser)
    add_selection(parser)
    add = parser.add_argument
    add("--cell", metavar="ID", help="one cell, as `provisor plan` names it (default: each that has packages)")
    add("--suite", action="repeat", metavar="NAME", help="only this suite, which must be able to run")
    add("--python", action="repeat", metavar="VERSION_OR_PATH", help="only this Python (default: each wheel's)")
    add("--packages", action="repeat", type=Path, metavar="DIR", help="the packages' folder (default: PROJECT/dist)")
    add("--json", action="store_true", help="print one JSON document")
    add_verbosity(parser)
    add = parser.add_argument_group("the files that suites take from the build").add_argument
    add("--build-dir", "--build_dir", type=Path, metavar="DIR", help="the build folder (default: PROJECT/build)")
    add("--config", default="Release", metavar="NAME", help="the build configuration (default: Release)")
    add("--export", type=Path, metavar="DIR", help="run nothing, and pack them there for another machine")
    add("--files", type=Path, metavar="DIR", help="take them from what --export wrote")


def parse_arguments(parser: Parser, arguments: list[str]) -> Namespace:
    return parse_with_flags(parser, arguments, lambda parser, source: add_arguments(parser))


def run(args: Namespace) -> int:
    options = SuiteOptions(
        selection=Selection(**selection_fields(args)),
        cell=args.cell,
        suites=tuple(args.suite),
        pythons=tuple(args.python),
        packages=tuple(args.packages),
        files=args.files,
        build_dir=args.build_dir,
        config=args.config,
    )
    project = args.project or "."
    if args.export:
        archive = display(export_suite_files(project, args.export, manifest=args.manifest, options=options))
        print_json({"format": 1, "files": archive}) if args.json else print(f"Wrote {archive}")
        return 0
    with _EchoingTerminal(verbose=args.verbose, quiet=args.quiet).working("Test") as reporter:
        results = run_suites(project, manifest=args.manifest, options=options, reporter=reporter)
    ok = all(result.state != "failed" for result in results)
    if args.json:
        print_json({"format": 1, "ok": ok, "results": [asdict(result) for result in results]})
    else:
        rows = [(r.suite, r.cell, r.python or "-", ": ".join(filter(None, [r.state, r.detail]))) for r in results]
        print_table(["Suite", "Cell", "Python", "Result"], rows)
    return 0 if ok else 1
