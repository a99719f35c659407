"""Runs each row beside its peer, and says whether its targets hold. Linux only.

Exits with 1 if a target is missed, and with 2 if a row could not be measured.
"""

import argparse
import compileall
import importlib
import sys
import sysconfig
from fnmatch import fnmatch
from pathlib import Path

import report
from harness import ROWS, BenchmarkError, measure

import provisor


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="a name or a pattern; every row if there is none")
    parser.add_argument("--repeat", type=int, default=3, metavar="N", help="rounds; 0 only fetches the inputs")
    parser.add_argument("--save", action="store_true", help="keep the results, and write docs/speed.md again")
    parser.add_argument("--list", action="store_true", help="name the rows, and run nothing")
    parser.add_argument("--render", action="store_true", help="write docs/speed.md from the kept results only")
    arguments = parser.parse_args()
    for pattern in arguments.rows:
        if not any(fnmatch(name, pattern) for name in ROWS):
            parser.error(f"there is no row {pattern}. The rows are {', '.join(ROWS)}.")
    return arguments


def _render() -> None:
    for path, text in report.pages().items():
        path.write_text(text)


def main() -> int:
    for module in sorted(Path(__file__).with_name("rows").glob("*.py")):
        importlib.import_module(f"rows.{module.stem}")
    arguments = _arguments()
    chosen = [row for name, row in ROWS.items() if any(fnmatch(name, pattern) for pattern in arguments.rows or "*")]
    if arguments.list:
        print(*(f"{row.name:<24}{row.title}" for row in chosen), sep="\n")
        return 0
    if arguments.render:
        _render()
        return 0
    # Some installers leave the bytecode to the first run, which would then time the compiler.
    for folder in (sysconfig.get_path("purelib"), Path(provisor.__file__).parent):
        compileall.compile_dir(folder, quiet=2)
    code = 0
    for row in chosen:
        try:
            sides = measure(row, arguments.repeat)
        except BenchmarkError as error:
            print(f"{row.name}: {error}", file=sys.stderr)
            code = 2
            continue
        if sides:
            result = report.result_of(row, sides)
            print(f"{row.name}: {report.summary(result)}", flush=True)
            code = max(code, int(not all(target["holds"] for target in result["targets"])))
            if arguments.save:
                report.save(row.name, result)
                _render()
    return code


if __name__ == "__main__":
    sys.exit(main())
