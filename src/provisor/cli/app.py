"""Chooses the command, and turns whatever it raises into a message and an exit code."""

import atexit
import gc
import os
import signal
import sys
import threading
from collections.abc import Mapping, Sequence
from importlib import import_module
from types import ModuleType

from provisor.cli.parsing import Parser, expand_response_files
from provisor.support.about import __version__
from provisor.support.errors import ProvisorError, UsageError, explained, suggest

INTERRUPTED = 130
COMMANDS = {
    "init": "write a manifest for an existing project, or start a new project",
    "build": "configure, build, test, pack and validate a project",
    "plan": "show the cells and the packages that a manifest gives",
    "test": "run the manifest's test suites against built packages",
    "merge": "gather several builds' packages, and merge their NuGet packages",
    "validate": "check wheels, NuGet packages and SDK archives",
    "inspect": "show what is in a package, what it runs on and what it needs",
    "diff": "show what changed between two packages or two releases",
    "release": "check a folder of packages as a whole, and write its checksums and report",
    "publish": "upload a checked release, or write it as a static index",
    "docs": "build the project's documentation, and commit it to its pages branch",
    "explain": "say what a rule of the validator means",
    "ci": "write the pipelines for GitHub, Azure and GitLab, or check them",
    "lock": "pin every toolchain package by version and hash",
    "cache": "list or prune what has been fetched",
    "doctor": "say what this machine has, what it lacks and how to get it",
    "schema": "print the manifest's JSON Schema",
    "cmake-dir": "print the folder of Provisor's CMake modules",
    "completion": "print the script that completes these commands in a shell",
}


def main(arguments: Sequence[str] | None = None, defaults: Mapping[str, object] | None = None) -> int:
    """`defaults` lets a project's launcher choose where `build` works when it is given no PROJECT."""
    _interrupt_on_termination()
    _collect_seldom()
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    try:
        code = _run(expand_response_files(sys.argv[1:] if arguments is None else arguments), defaults or {})
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, as `| head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ProvisorError, OSError) as caught:
        failure = explained(caught)
        print(failure.line, file=sys.stderr)
        return failure.exit_code
    return code


def whole_parser() -> Parser:
    """Every command with its arguments, for completion and the manual. It is slow, since it imports them all."""
    parser = _top_parser()
    for name, command in parser.commands.items():
        _module(name).add_arguments(command)
    return parser


def _top_parser() -> Parser:
    parser = Parser(
        prog="provisor",
        description="Build, pack and validate native libraries with hardware back ends, from one manifest.",
    )
    parser.add_argument("--version", action="version", version=f"provisor {__version__}", help="print the version")
    parser.add_commands("command", COMMANDS)
    return parser


def _module(command: str) -> ModuleType:
    return import_module(f"provisor.cli.commands.{command.replace('-', '_')}")


def _run(arguments: list[str], defaults: Mapping[str, object]) -> int:
    parser = _top_parser()
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:], "--help"]
    if not arguments or arguments[0].startswith("-"):
        if command := next((word for word in arguments if word in COMMANDS), None):
            if arguments[0] not in ("-h", "--help"):
                raise UsageError(f"the command comes first. Write `provisor {command} {arguments[0]}`.")
            return _run([command, "--help"], defaults)
        parser.parse_args(arguments)
        parser.print_help(sys.stderr)
        return UsageError.exit_code
    name, *rest = arguments
    if name not in COMMANDS:
        raise UsageError(f'there is no command "{name}". {suggest(name, COMMANDS)}')
    parser.commands[name].set_defaults(launcher=defaults)
    code: int = _module(name).run(parser.commands[name], rest)
    return code


def _collect_seldom() -> None:
    """Most objects are modules and facts that live to the end, and looking through them again slows every command."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def _interrupt_on_termination() -> None:
    """A CI system cancels with SIGTERM, which must stop the children and remove partial files as Ctrl-C does."""
    if threading.current_thread() is threading.main_thread():
        for name in ("SIGTERM", "SIGHUP"):
            if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
                signal.signal(getattr(signal, name), signal.default_int_handler)
