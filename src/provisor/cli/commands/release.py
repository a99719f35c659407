from argparse import Namespace
from pathlib import Path

from provisor.cli.findings import annotate, print_report
from provisor.cli.output import print_json, printable
from provisor.cli.parsing import (
    Parser,
    add_checks,
    add_optional_project,
    add_selection,
    add_verbosity,
    parse_waivers,
    selection_fields,
)
from provisor.cli.project_flags import parse_with_flags
from provisor.cli.reports import add_reports, is_report_requested, write_reports
from provisor.cli.terminal import terminal
from provisor.manifest.option_parsing import split_reason
from provisor.manifest.publishing import RISK_KINDS, Accepted
from provisor.planning.model import Selection
from provisor.release.check import ReleaseOptions, check_release
from provisor.release.diff.model import format_count
from provisor.release.index import REPORT_FILE
from provisor.release.report.views import release_view
from provisor.support.errors import UsageError, suggest
from provisor.support.files import display


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("folder", nargs="?", type=Path, metavar="FOLDER", help="the packages (default: dist, in the project)")
    add_optional_project(parser, "the manifest, if it is not the project's provisor.yaml")
    add("--no-sdist", action="store_true", help="do not require an sdist")
    add("--no-rebuild", action="store_true", help="do not build a wheel from the sdist")
    add("--no-install", action="store_true", help="do not install and import the packages that run on this machine")
    add("--install-records", type=Path, metavar="DIR", help="count what `provisor ci install` recorded there")
    add("--no-sign", action="store_true", help="do not run the manifest's sign.packages")
    add("--json", action="store_true", help="print one JSON document: the index, the findings and the diff")
    add_verbosity(parser)
    add_reports(parser, html=False)
    add = parser.add_argument_group("what to compare with").add_argument
    add("--previous", metavar="WHAT", help="a folder, a version, name==version, latest or none")
    add("--index-url", metavar="URL", help="the simple index that has it (default: release.index, or pip's)")
    add("--feed", metavar="URL_OR_DIR", help="the NuGet feed that has it")
    add("--accept", action="repeat", metavar="RISK[:GLOB]=REASON", help="accept a risky change")
    add_selection(parser)
    add_checks(parser)


def parse_arguments(parser: Parser, arguments: list[str]) -> Namespace:
    return parse_with_flags(parser, arguments, lambda parser, source: add_arguments(parser), is_positional=False)


def run(args: Namespace) -> int:
    if args.install and args.no_install:
        raise UsageError("--install and --no-install contradict each other. Leave one of them out.")
    options = ReleaseOptions(
        selection=Selection(**selection_fields(args)),
        nightly=args.nightly,
        previous=args.previous,
        index=args.index_url,
        feed=args.feed,
        accept=tuple(map(_parse_accept, args.accept)),
        sdist=not args.no_sdist,
        rebuild=not args.no_rebuild,
        sign=not args.no_sign,
        resolve=args.resolve,
        install=args.install,
        try_install=not args.no_install,
        install_records=args.install_records,
        strict=args.strict,
        waivers=parse_waivers(args),
    )
    folder = args.folder or Path(args.project or "", "dist")
    with terminal(args, "Check the release") as reporter:
        result = check_release(folder, project=args.project, manifest=args.manifest, options=options, reporter=reporter)
    if is_report_requested(args):
        write_reports(args, release_view(result))
    index = result.index
    if args.json:
        print_json(result.to_json())
        annotate(result.report, beside_json=True)
    else:
        print_report(result.report, quiet=args.quiet)
        if not args.quiet and (installed := sum(bool(item.installed) for item in index.artifacts)):
            print(f"Installed and loaded {format_count(installed, 'package')}.")
        verdict = (
            f"is ready to publish, in {format_count(len(index.artifacts), 'file')}" if index.ok else "is not ready"
        )
        print(printable(f"{index.name} {index.version} {verdict}. The report is {display(folder / REPORT_FILE)}"))
    return 0 if result.ok else 1


def _parse_accept(text: str) -> Accepted:
    name, globs, reason = split_reason(text, "--accept", "RISK", "GLOB")
    if kind := next((kind for kind in RISK_KINDS if kind == name), None):
        return Accepted(risk=kind, match=globs, reason=reason)
    raise UsageError(f'there is no kind of risk "{name}". {suggest(name, RISK_KINDS)}')
