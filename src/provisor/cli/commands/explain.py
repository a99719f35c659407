import textwrap

from provisor.audit.rules.folder import all_rules, how_to_accept
from provisor.cli.output import print_table
from provisor.cli.parsing import Parser
from provisor.support.errors import UsageError, suggest


def add_arguments(parser: Parser) -> None:
    parser.add_argument("rule", nargs="?", metavar="RULE", help="such as library-missing (default: list them all)")


def run(parser: Parser, arguments: list[str]) -> int:
    add_arguments(parser)
    name = parser.read(arguments).rule
    if name is None:
        print_table(
            ["Rule", "Severity", "Finds"],
            [(key, rule.severity.value, rule.summary) for key, rule in all_rules().items()],
        )
        return 0
    rule = all_rules().get(name.lower().replace("_", "-"))
    if rule is None:
        raise UsageError(f'there is no rule "{name}". {suggest(name, list(all_rules()))}')
    paragraphs = [textwrap.fill(text, 88, break_on_hyphens=False) for text in rule.explanation.split("\n\n")]
    print(f"{rule.id} ({rule.severity})", *paragraphs, f"To accept it: {how_to_accept(rule.id)}", sep="\n\n")
    return 0
