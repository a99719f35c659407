from pathlib import Path

from provisor import api
from provisor.cli.findings import add_checks, show, waivers
from provisor.cli.parsing import Parser
from provisor.cli.reports import add_reports, wants_reports, write_reports
from provisor.cli.terminal import Terminal


def run(parser: Parser, arguments: list[str]) -> int:
    parser.add_argument("paths", nargs="+", type=Path, metavar="FILE_OR_DIR", help="packages, or folders of them")
    parser.add_argument("--manifest", type=Path, metavar="FILE", help="also hold them against this manifest's plan")
    parser.add_argument(
        "--project", type=Path, metavar="DIR", help="the source folder (default: the manifest's, or this one)"
    )
    add_checks(parser)
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print one JSON document")
    output.add_argument("--sarif", action="store_true", help="print SARIF 2.1.0")
    add_reports(parser)
    parser.add_argument("-v", "--verbose", action="store_true", help="show what --resolve and --install run")
    args = parser.read(arguments)
    report = api.validate(
        args.paths,
        manifest=args.manifest,
        project=args.project,
        resolve=args.resolve,
        install=args.install,
        strict=args.strict,
        waivers=waivers(args),
        reporter=Terminal(verbose=args.verbose),
    )
    if wants_reports(args):
        from provisor.release.report.views import validation_view

        write_reports(args, validation_view(report))
    show(report, json=args.json, sarif=args.sarif)
    return 0 if report.ok else 1
