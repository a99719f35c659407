from contextlib import nullcontext

import pytest

from kit import provisor
from kit.pages import parse
from provisor.cli import main
from provisor.cli.app import whole_parser
from provisor.cli.examples import EXAMPLES

PARSERS = {parser.prog: parser for parser in whole_parser().walk()}


@pytest.mark.parametrize("command", PARSERS)
def test_help_has_examples_and_explains_every_argument(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split()[1:], "--help"])
    shown = capsys.readouterr().out
    assert EXAMPLES[command]
    assert all(example in shown.partition("\nexamples:\n")[2] for example in EXAMPLES[command])
    assert all(
        action.help for actions in PARSERS[command].groups().values() for action in actions if action.option_strings
    )


@pytest.mark.parametrize(("command", "example"), [(name, line) for name in PARSERS for line in EXAMPLES[name]])
def test_every_example_parses(command, example):
    assert command in example
    with pytest.raises(SystemExit, match="0") if "--help" in example else nullcontext():
        parse(example)


@pytest.mark.parametrize("arguments", [["help", "validate"], ["--help", "validate"], ["validate", "-h"]])
def test_help_is_asked_for_in_the_usual_ways(arguments):
    assert provisor(*arguments).stdout.startswith("usage: provisor validate FILE_OR_DIR... [options]\n")


def test_every_command_that_does_work_can_be_quiet():
    flags = {name: parser.format_help() for name, parser in PARSERS.items() if not parser.commands}
    assert {name.split()[1] for name, text in flags.items() if "--quiet" not in text} <= {
        "cmake-dir",
        "completion",
        "explain",
        "schema",
    }
