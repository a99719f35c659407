from typing import Any

from provisor import api
from provisor.cli.output import print_json, print_table
from provisor.cli.parsing import Parser, add_project, add_selection, add_verbosity, selected
from provisor.cli.terminal import terminal
from provisor.planning.describe import describe_plan
from provisor.support.errors import UsageError, suggest


def add_arguments(parser: Parser) -> None:
    add_project(parser)
    add_selection(parser)
    change = parser.add_argument_group("only the cells that a change affects").add_mutually_exclusive_group()
    change.add_argument("--changed", nargs="*", action="extend", metavar="PATH", help="paths from PROJECT")
    change.add_argument("--since", metavar="REV", help="what has changed since this branch parted from REV")
    parser.add_argument("--json", action="store_true", help="print one JSON document, with the CMake arguments")
    parser.add_argument(
        "--why",
        nargs="?",
        const="",
        metavar="TEXT",
        help="say which line decided each value, or each with TEXT in its key",
    )
    add_verbosity(parser, runs_commands=False)


def run(parser: Parser, arguments: list[str]) -> int:
    add_arguments(parser)
    args = parser.read(arguments)
    selection = api.Selection(**selected(args))
    with terminal(args, "Plan"):
        planned = api.plan(
            args.project or ".",
            manifest=args.manifest,
            selection=selection,
            nightly=args.nightly,
            changed=args.changed,
            since=args.since,
        )
        plan = describe_plan(planned, why=args.why is not None)
    if args.why:
        _keep_keys(plan["cells"], args.why)
    if args.json:
        print_json(plan)
        return 0
    cells = plan["cells"]
    print(f"{plan['name']} {plan['version']}: {len(cells)} cell{'s' * (len(cells) != 1)}")
    if not cells:
        return 0
    if args.why is not None:
        _print_reasons(cells)
        return 0
    print()
    rows = [
        (
            cell["id"],
            " ".join(cell["providers"]),
            " ".join(cell["architectures"]) or "-",
            ", ".join(
                f"{item['name']} ({'alias' if item.get('alias_of') else item['kind']})" for item in cell["artifacts"]
            ),
        )
        for cell in cells
    ]
    print_table(["Cell", "Providers", "GPU architectures", "Packages"], rows)
    return 0


def _keep_keys(cells: list[dict[str, Any]], text: str) -> None:
    keys = {row["key"]: None for cell in cells for row in cell["why"]}
    wanted = {key for key in keys if text.lower().replace("_", "-") in key.lower().replace("_", "-")}
    if cells and not wanted:
        raise UsageError(f'no cell has a value with "{text}" in its key. {suggest(text, keys)}')
    for cell in cells:
        cell["why"] = [row for row in cell["why"] if row["key"] in wanted]


def _print_reasons(cells: list[dict[str, Any]]) -> None:
    def shown(value: object) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(shown, value))}]"
        return "(unset)" if value is None else str(value).lower() if isinstance(value, bool) else str(value)

    for cell in (cell for cell in cells if cell["why"]):
        print(f"\n{cell['id']}")
        for row in cell["why"]:
            print(f"  {row['key']} = {shown(row['value'])}  ({', '.join(row['where'])})")
