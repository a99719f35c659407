import textwrap
from argparse import Namespace

from provisor.audit.rules.folder import format_accept_flag, load_all_rules
from provisor.cli.output import print_table
from provisor.cli.parsing import Parser
from provisor.support.errors import UsageError, suggest


def add_arguments(parser: Parser) -> None:
    parser.add_argument("rule", nargs="?", metavar="RULE", help="such as library-missing (default: list them all)")


def run(args: Namespace) -> int:
    if args.rule is None:
        rows = [(key, rule.severity.value, rule.summary) for key, rule in load_all_rules().items()]
        print_table(["Rule", "Severity", "Finds"], rows)
        return 0
    rule = load_all_rules().get(args.rule.lower().replace("_", "-"))
    if rule is None:
        raise UsageError(f'there is no rule "{args.rule}". {suggest(args.rule, load_all_rules())}')
    paragraphs = [textwrap.fill(text, 88, break_on_hyphens=False) for text in rule.explanation.split("\n\n")]
    print(f"{rule.id} ({rule.severity})", *paragraphs, f"To accept it: {format_accept_flag(rule.id)}", sep="\n\n")
    return 0
