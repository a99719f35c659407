from provisor import api
from provisor.cli.parsing import Parser, add_project, add_selection, selected
from provisor.cli.terminal import print_json, print_table
from provisor.planning.describe import describe


def run(parser: Parser, arguments: list[str]) -> int:
    add_project(parser)
    add_selection(parser)
    change = parser.add_argument_group("only the cells that a change affects").add_mutually_exclusive_group()
    change.add_argument("--changed", nargs="*", action="extend", metavar="PATH", help="paths from PROJECT")
    change.add_argument("--since", metavar="REV", help="what has changed since this branch parted from REV")
    parser.add_argument("--json", action="store_true", help="print one JSON document, with the CMake arguments")
    args = parser.read(arguments)
    selection = api.Selection(**selected(args))
    plan = describe(
        api.plan(
            args.project or ".",
            manifest=args.manifest,
            selection=selection,
            nightly=args.nightly,
            changed=args.changed,
            since=args.since,
        )
    )
    if args.json:
        print_json(plan)
        return 0
    cells = plan["cells"]
    print(f"{plan['name']} {plan['version']}: {len(cells)} cell{'s' * (len(cells) != 1)}")
    if not cells:
        return 0
    print()
    rows = [
        (
            cell["id"],
            " ".join(cell["providers"]),
            " ".join(cell["architectures"]) or "-",
            ", ".join(f"{item['name']} ({item['kind']})" for item in cell["artifacts"]),
        )
        for cell in cells
    ]
    print_table(["Cell", "Providers", "GPU architectures", "Packages"], rows)
    return 0
