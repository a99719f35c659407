"""What the commands' argument parsers share."""

import argparse
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from provisor.cli.examples import example_lines
from provisor.registry import TOOLKITS
from provisor.support.errors import Location, UsageError, suggest
from provisor.support.files import display, read_text, typed_path

if TYPE_CHECKING:
    from provisor.manifest.model import Waiver


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def _format_action(self, action: argparse.Action) -> str:
        """One line for each command. argparse would fold them under a heading of their own."""
        if isinstance(action, argparse._SubParsersAction):
            return "".join(f"  {command.dest:<12}{command.help}\n" for command in action._get_subactions())
        return super()._format_action(action)


class Parser(argparse.ArgumentParser):
    """Takes `--a_b` for `--a-b` and the reverse, and offers the nearest flag for a mistyped one."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(formatter_class=_Formatter, allow_abbrev=False, **settings)
        self.commands: dict[str, Parser] = {}
        self.register("type", Path, typed_path)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")

    def add_commands(self, word: str, summaries: Mapping[str, str]) -> None:
        """Fills `commands`, whose parsers read the arguments after their names."""
        chooser = self.add_subparsers(title=f"{word}s", metavar=word.upper(), prog=self.prog)
        for name, text in summaries.items():
            self.commands[name] = chooser.add_parser(name, help=text, description=f"{text[0].upper()}{text[1:]}.")

    def walk(self) -> Iterator["Parser"]:
        yield self
        for command in self.commands.values():
            yield from command.walk()

    def groups(self) -> dict[str, list[argparse.Action]]:
        """The arguments under each heading of the help."""
        found: dict[str, list[argparse.Action]] = {}
        for group in self._action_groups:
            found.setdefault(group.title or "", []).extend(group._group_actions)
        return found

    def synopsis(self) -> str:
        """Shorter than argparse's, which repeats every option."""
        words = [self.prog]
        for action in self._get_positional_actions():
            name = str(action.metavar or "|".join(action.choices or ()))
            words.append({"?": f"[{name}]", "+": f"{name}..."}.get(str(action.nargs), name))
        return " ".join([*words, "[options]"])

    def format_help(self) -> str:
        self.usage = self.usage or self.synopsis()
        examples = "".join(f"  {line}\n" for line in example_lines(self.prog))
        return super().format_help() + (f"\nexamples:\n{examples}" if examples else "")

    def read(self, arguments: Sequence[str]) -> argparse.Namespace:
        flags = {flag.replace("_", "-"): flag for flag in self._option_string_actions}
        respelled = []
        for word in arguments:
            flag, equals, value = word.partition("=")
            if re.fullmatch(r"--\w[\w-]*", flag) and "--" not in respelled:
                if flag.replace("_", "-") not in flags:
                    raise UsageError(f"there is no option {flag}. {suggest(flag, flags.values())}")
                flag = flags[flag.replace("_", "-")]
            respelled.append(flag + equals + value)
        self.usage = self.usage or self.synopsis()  # While it parses, argparse hides the positional arguments.
        return self.parse_intermixed_args(respelled)


def add_project(parser: Parser) -> None:
    parser.add_argument("project", nargs="?", type=Path, metavar="PROJECT", help="the source folder (default: .)")
    parser.add_argument(
        "--manifest", type=Path, metavar="FILE", help="the manifest, if it is not PROJECT/provisor.yaml"
    )


def add_optional_project(parser: Parser, purpose: str) -> None:
    """For the commands that work on packages, and can do without a project."""
    parser.add_argument("--manifest", type=Path, metavar="FILE", help=purpose)
    parser.add_argument("--project", type=Path, metavar="DIR", help="the source folder (default: the manifest's, or .)")


def add_verbosity(parser: Parser, *, runs_commands: bool = True) -> None:
    level = parser.add_mutually_exclusive_group()
    level.add_argument("-q", "--quiet", action="store_true", help="print only results, warnings and errors")
    if runs_commands:
        level.add_argument("-v", "--verbose", action="store_true", help="show each command that is run, and its output")
    parser.set_defaults(verbose=False)


def add_selection(parser: Parser) -> None:
    group = parser.add_argument_group("which cells")
    group.add_argument("--flavor", metavar="NAME", help="a flavor of the manifest")
    group.add_argument(
        "--provider", action="append", default=[], metavar="NAME", help="the flavor with just these providers"
    )
    group.add_argument("--platform", metavar="NAME", help="such as linux-x86_64")
    for name, toolkit in TOOLKITS.items():
        group.add_argument(
            f"--{name}", f"--{name}_version", metavar="VERSION", help=f"such as {toolkit.default_version}"
        )
    group.add_argument(
        "--pipeline",
        type=lambda text: text.replace("_", "-"),
        choices=["pull-request", "nightly", "release"],
        help="apply that pipeline's overrides",
    )
    group.add_argument("--nightly", action="store_true", help="stamp a dev version from the commit's date")


def selected(args: argparse.Namespace) -> dict[str, Any]:
    """The fields of a Selection that `add_selection` asked for."""
    return {
        "flavor": args.flavor,
        "providers": tuple(args.provider),
        "platform": args.platform,
        "toolkit_versions": {name: version for name in TOOLKITS if (version := getattr(args, name))},
        "pipeline": args.pipeline,
    }


_MAX_FILES_DEEP = 32
_MAX_WORDS = 10_000
_QUOTED = r"\"[^\"]*\"|'[^']*'"
_WORD = re.compile(rf"(?:{_QUOTED}|[^\s\"'])+|[\"']")


def expand_response_files(arguments: Sequence[str], within: tuple[Path, ...] = ()) -> list[str]:
    """Replaces each `@file` by the words in that file. Quotes group words, and # starts a comment."""
    expanded = []
    for argument in arguments:
        if not argument.startswith("@"):
            expanded.append(argument)
            continue
        path = typed_path(argument[1:])
        if Path(os.path.realpath(path)) in within:
            raise UsageError(f"{argument} includes itself. Remove that line.")
        if len(within) >= _MAX_FILES_DEEP:
            raise UsageError(f"{argument} is nested past the limit of {_MAX_FILES_DEEP} files. Flatten them.")
        for number, line in enumerate(read_text(path).splitlines(), 1):
            # Not shlex, which would eat the backslashes of a Windows path and cut a word at "#".
            words = list(takewhile(lambda word: not word.startswith("#"), _WORD.findall(line)))
            if '"' in words or "'" in words:
                raise UsageError("a quote is not closed. Close it on this line.", Location(display(path), number))
            unquoted = [re.sub(_QUOTED, lambda match: match[0][1:-1], word) for word in words if word != "\\"]
            expanded += expand_response_files(unquoted, (*within, Path(os.path.realpath(path))))
            if len(expanded) > _MAX_WORDS:
                where = Location(display(path), number)
                raise UsageError(f"the file is past the limit of {_MAX_WORDS:,} arguments. Shorten it.", where)
    return expanded


def add_checks(parser: Parser) -> None:
    add = parser.add_argument_group("how to validate").add_argument
    add("--resolve", action="store_true", help="fetch the dependencies, and look for needed libraries in them")
    add("--install", action="store_true", help="install, import and open the plugins; this runs the package's code")
    add("--strict", action="store_true", help="fail on warnings too")
    add("--waive", action="append", default=[], metavar="RULE[:PATH]=REASON", help="accept its findings; repeatable")


def waivers(args: argparse.Namespace) -> tuple["Waiver", ...]:
    if not args.waive:
        return ()
    from provisor.manifest.option_parsing import (
        parse_waiver,  # It loads the manifest's model, which `validate` can do without.
    )

    return tuple(parse_waiver(text, "--waive") for text in args.waive)
