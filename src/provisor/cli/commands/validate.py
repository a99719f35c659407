from argparse import Namespace
from pathlib import Path

from provisor import api
from provisor.cli.findings import print_report
from provisor.cli.parsing import Parser, add_checks, add_optional_project, add_verbosity, parse_waivers
from provisor.cli.reports import add_reports, is_report_requested, write_reports
from provisor.cli.terminal import terminal


def add_arguments(parser: Parser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="FILE_OR_DIR", help="packages, or folders of them")
    add_optional_project(parser, "also check them against this manifest's plan")
    add_checks(parser)
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print one JSON document")
    output.add_argument("--sarif", action="store_true", help="print SARIF 2.1.0")
    add_reports(parser)
    add_verbosity(parser)


def run(args: Namespace) -> int:
    with terminal(args, "Validate") as reporter:
        report = api.validate(
            args.paths,
            manifest=args.manifest,
            project=args.project,
            resolve=args.resolve,
            install=args.install,
            strict=args.strict,
            waivers=parse_waivers(args),
            reporter=reporter,
        )
    if is_report_requested(args):
        from provisor.release.report.views import validation_view

        write_reports(args, validation_view(report))
    print_report(report, json=args.json, sarif=args.sarif, quiet=args.quiet)
    return 0 if report.ok else 1
