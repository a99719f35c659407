from provisor.cli.changes import show_diff
from provisor.cli.output import print_json
from provisor.cli.parsing import Parser, add_verbosity
from provisor.cli.reports import add_reports, wants_reports, write_reports
from provisor.cli.terminal import terminal
from provisor.manifest.release import USUAL_GROWTH
from provisor.release.diff.command import diff


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("old", metavar="OLD", help="a package, a folder of them, or name==version on an index")
    add("new", metavar="NEW", help="the same")
    add("--index-url", metavar="URL", help="the simple index for name==version (default: pip's)")
    add("--feed", metavar="URL_OR_DIR", help="look for name==version on this NuGet feed")
    add("--only", metavar="GLOB", help="of folders and versions, only the files whose names hold this")
    add("--all", action="store_true", help="of two versions on an index, every file and not one wheel")
    add(
        "--max-growth",
        default=USUAL_GROWTH,
        metavar="SHARE_OR_SIZE",
        help="the growth that counts as a jump (default: 20%%)",
    )
    add("--stat", action="store_true", help="leave out the changed lines of text")
    add("--json", action="store_true", help="print one JSON document")
    add_reports(parser)
    add_verbosity(parser, runs_commands=False)


def run(parser: Parser, arguments: list[str]) -> int:
    add_arguments(parser)
    args = parser.read(arguments)
    with terminal(args, "Compare") as reporter:
        found = diff(
            args.old,
            args.new,
            index=args.index_url,
            feed=args.feed,
            only=args.only,
            every=args.all,
            max_growth=args.max_growth,
            reporter=reporter,
        )
    if wants_reports(args):
        from provisor.release.report.views import diff_view

        write_reports(args, diff_view(found))
    if args.json:
        print_json(found.to_json())
    else:
        show_diff(found, with_text=not (args.stat or args.html))
    return 1 if found.differs else 0
