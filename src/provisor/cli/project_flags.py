"""Parses a command line that may have the project's own flags, which are known only once the project is found."""

import argparse
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any

from provisor.cli.parsing import Parser
from provisor.manifest.flags import Flag, Flags
from provisor.manifest.loader import FILE_NAMES, find_manifest, load_manifest, may_have_flags
from provisor.manifest.model import Manifest
from provisor.project.context import find_project_folder
from provisor.support.errors import ProvisorError, UsageError
from provisor.support.files import typed_path

_HELP = ("-h", "--help")
# How one Provisor passes the flags to another, whose built-in flags must keep their meanings.
_FORWARDED = "--flag-values"


@dataclass(frozen=True)
class ManifestSource:
    """Where the manifest is looked for. For the help, one that is wrong counts as none."""

    project: Path
    file: Path | None
    is_for_help: bool

    @property
    def exists(self) -> bool:
        return bool(self.file or find_manifest(self.project))

    @cached_property
    def manifest(self) -> Manifest | None:
        try:
            return load_manifest(self.project, self.file) if self.exists else None
        except ProvisorError:
            if not self.is_for_help:
                raise
            return None

    @property
    def flags(self) -> Flags:
        manifest = self.manifest if may_have_flags(self.project, self.file) else None
        return manifest.flags if manifest else {}


class _Give(argparse.Action):
    """Records a flag's values in `flags`, after running the built-in action that it extends."""

    def __init__(self, *, name: str, flag: Flag, extended: argparse.Action | None, **settings: Any) -> None:
        super().__init__(**settings)
        self.name, self.flag, self.extended = name, flag, extended

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        if self.extended:
            self.extended(parser, namespace, values, option_string)
        texts = [] if values is None or self.flag.is_switch else values if isinstance(values, list) else [values]
        earlier = namespace.flags.get(self.name, []) if self.flag.many else []
        namespace.flags = {**namespace.flags, self.name: [*earlier, *map(str, texts)]}


def parse_with_flags(
    parser: Parser,
    arguments: Sequence[str],
    add_arguments: Callable[[Parser, ManifestSource], None],
    *,
    reclaim: Callable[[argparse.Namespace], None] = lambda args: None,
    is_positional: bool = True,
) -> argparse.Namespace:
    """Parse the arguments with a command's flags and the project's. `reclaim` recovers PROJECT from a built-in flag.

    Only the flags say whether a word is PROJECT or a flag's value. So each word that could be a project is tried
    with its own flags, and then the default project.
    """
    is_for_help = any(word in _HELP for word in takewhile("--".__ne__, arguments))
    launcher, file = parser.get_default("launcher") or {}, _find_path(arguments, "--manifest")
    default = Path(launcher.get("project", "."))
    if not is_positional:
        default = _find_path(arguments, "--project") or (find_project_folder(file) if file else default)
    errors: list[UsageError] = []
    for project in [*(_list_projects(arguments, file) if is_positional else ()), None]:
        source = ManifestSource(project or default, file, is_for_help)
        if errors and not project and not source.exists:
            break
        attempt = Parser(prog=parser.prog, description=parser.description)
        attempt.set_defaults(launcher=launcher)
        try:
            add_arguments(attempt, source)
            flags = _add_flags(attempt, source, arguments)
            args = attempt.read(arguments)
        except UsageError as error:
            errors.append(error)
            continue
        reclaim(args)
        if project and not args.project:
            _reclaim_project(args, flags, project)
        # A PROJECT that has no manifest is reported by the command.
        if args.project == project or not (project or (args.project and errors and is_positional)):
            return args
    raise errors[0]


def _find_path(arguments: Sequence[str], flag: str) -> Path | None:
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith(f"{flag}=") else [word])]
    values = [value for word, value in pairwise(words) if word == flag and not value.startswith("-")]
    return typed_path(values[-1]) if values else None


def _list_projects(arguments: Sequence[str], file: Path | None) -> Iterator[Path]:
    for word in dict.fromkeys(arguments):
        with suppress(OSError):  # A value may be too long for a path.
            if word and not word.startswith("-") and (folder := typed_path(word)).is_dir():
                yield from [folder] if file or find_manifest(folder) else []


def _add_flags(parser: Parser, source: ManifestSource, arguments: Sequence[str]) -> Flags:
    parser.add_argument(_FORWARDED, dest="flags", type=_parse_forwarded, default={}, help=argparse.SUPPRESS)
    if not source.exists:
        parser.advice = f"See `{parser.prog} --help`. No {FILE_NAMES[0]} was found, which could declare more."
    flags = {} if any(word.partition("=")[0] == _FORWARDED for word in arguments) else source.flags
    groups = [parser.add_argument_group(title) for title in ("the project's flags", "not supported") if flags]
    for name, flag in flags.items():
        replaced = parser.remove_option(f"--{name}")
        extended = replaced if flag.extends else None
        shape: dict[str, Any] = {"nargs": _count_values(flag), "metavar": flag.value or "VALUE"}
        if extended:
            shape |= {"nargs": extended.nargs, "const": extended.const, "type": extended.type}
            shape["metavar"] = flag.value or extended.metavar
        elif flag.unsupported and flag.is_switch:
            shape |= {"nargs": "*", "metavar": ""}  # The reason is given whatever follows.
        if flag.unsupported:
            parser.refused[f"--{name}"] = flag.unsupported
        settings = {"name": name, "flag": flag, "extended": extended, "help": _describe(flag, extended), **shape}
        if source.is_for_help and flag.is_switch and not extended:
            settings["nargs"] = 0
        groups[bool(flag.unsupported)].add_argument(f"--{name}", action=_Give, dest="flags", default={}, **settings)
    return flags


def _parse_forwarded(text: str) -> dict[str, Any]:
    if not isinstance(flags := json.loads(text), dict):
        raise argparse.ArgumentTypeError("expected a JSON object")
    return flags


def _count_values(flag: Flag) -> int | str | None:
    if flag.is_switch:
        return 0
    required, optional = ("+", "*") if flag.many else (None, "?")
    return required if flag.const is None else optional


def _describe(flag: Flag, extended: argparse.Action | None) -> str:
    """Return the flag's help, or else what it sets."""
    sets = [
        *(f"{key} {value}" for key, value in (("flavor", flag.flavor), ("platform", flag.platform)) if value),
        *flag.providers,
        *flag.defines,
        *flag.env,
    ]
    parts = [flag.unsupported or flag.help or (f"set {', '.join(sets)}" if sets else "")]
    parts += [f"one of {', '.join(flag.choices)}"] if flag.choices else []
    own = [part.replace("%", "%%") for part in parts]
    return "; ".join(filter(None, [extended.help if extended else None, *own]))


def _reclaim_project(args: argparse.Namespace, flags: Flags, project: Path) -> None:
    """Recover PROJECT from a flag that took it for one more value, as in `--minimal_build path`."""
    for name, texts in args.flags.items():
        if (flag := flags.get(name)) and not flag.path and texts and Path(texts[-1]) == project:
            is_spare = len(texts) > 1 or flag.const is not None
            if is_spare and texts[-1] not in flag.choices:
                args.project, args.flags = project, {**args.flags, name: texts[:-1]}
                return
