import re
from pathlib import Path

from provisor.api.releasing import ReleaseOptions, check_release
from provisor.cli.findings import add_checks, annotate, show, waivers
from provisor.cli.parsing import Parser, add_selection, selected
from provisor.cli.reports import add_reports, wants_reports, write_reports
from provisor.cli.terminal import Terminal, print_json, printable
from provisor.manifest.release import RISK_KINDS, Accepted
from provisor.planning.model import Selection
from provisor.release.diff.wording import counted
from provisor.release.index import REPORT_FILE
from provisor.release.report.views import release_view
from provisor.support.errors import UsageError, suggest
from provisor.support.files import display


def run(parser: Parser, arguments: list[str]) -> int:
    add = parser.add_argument
    add("folder", nargs="?", type=Path, metavar="FOLDER", help="the packages (default: dist, in the project)")
    add("--project", type=Path, metavar="DIR", help="the source folder (default: the manifest's, or this one)")
    add("--manifest", type=Path, metavar="FILE", help="the manifest, if it is not the project's provisor.yaml")
    add("--no-sdist", action="store_true", help="do not demand an sdist")
    add("--no-rebuild", action="store_true", help="do not build a wheel from the sdist")
    add("--no-sign", action="store_true", help="do not run the manifest's sign.packages")
    add("--json", action="store_true", help="print one JSON document: the index, the findings and the diff")
    add("-v", "--verbose", action="store_true", help="show the commands that are run, and what they print")
    add_reports(parser, html=False)
    add = parser.add_argument_group("what to compare with").add_argument
    add("--previous", metavar="WHAT", help="a folder, a version, name==version, latest or none")
    add("--index-url", metavar="URL", help="the simple index that has it (default: release.index, or pip's)")
    add("--feed", metavar="URL_OR_DIR", help="the NuGet feed that has it")
    add("--accept", action="append", default=[], metavar="RISK[:GLOB]=REASON", help="let a change pass; repeatable")
    add_selection(parser)
    add_checks(parser)
    args = parser.read(arguments)
    options = ReleaseOptions(
        selection=Selection(**selected(args)),
        nightly=args.nightly,
        previous=args.previous,
        index=args.index_url,
        feed=args.feed,
        accept=tuple(map(_accepted, args.accept)),
        sdist=not args.no_sdist,
        rebuild=not args.no_rebuild,
        sign=not args.no_sign,
        resolve=args.resolve,
        install=args.install,
        strict=args.strict,
        waivers=waivers(args),
    )
    folder = args.folder or Path(args.project or "", "dist")
    result = check_release(
        folder, project=args.project, manifest=args.manifest, options=options, reporter=Terminal(verbose=args.verbose)
    )
    if wants_reports(args):
        write_reports(args, release_view(result))
    index = result.index
    if args.json:
        print_json(result.to_json())
        annotate(result.report, beside_json=True)
    else:
        show(result.report)
        verdict = f"is ready to publish, in {counted(len(index.artifacts), 'file')}" if index.ok else "is not ready"
        print(printable(f"{index.name} {index.version} {verdict}. The report is {display(folder / REPORT_FILE)}"))
    return 0 if result.ok else 1


def _accepted(text: str) -> Accepted:
    match = re.fullmatch(r"(\w+)(?::([^=]+))?=(.*\S.*)", text, re.DOTALL)
    if not match:
        raise UsageError(f'--accept "{text}" has no reason. Write it as RISK=REASON or RISK:GLOB=REASON.')
    for kind in RISK_KINDS:
        if kind == match[1]:
            return Accepted(risk=kind, match=(match[2],) if match[2] else (), reason=match[3])
    raise UsageError(f'there is no kind of risk "{match[1]}". {suggest(match[1], RISK_KINDS)}')
