import re
import time
from argparse import Namespace

from provisor.cli.output import print_json, print_table, printable
from provisor.cli.parsing import Parser, add_verbosity
from provisor.cli.terminal import terminal
from provisor.support.errors import UsageError
from provisor.support.files import cache_dir, size_text
from provisor.toolchains import cache

_DEFAULT_DAYS = "30"


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("action", nargs="?", choices=["list", "prune", "dir"], default="list", help="what to do (default: list)")
    age = parser.add_mutually_exclusive_group()
    age.add_argument("--older-than", metavar="DAYS", help=f"prune what was unused this long (default: {_DEFAULT_DAYS})")
    age.add_argument("--all", action="store_true", help="prune everything")
    add("--json", action="store_true", help="print one JSON document")
    add_verbosity(parser, runs_commands=False)


def run(args: Namespace) -> int:
    if args.action != "prune" and (args.all or args.older_than):
        raise UsageError("--all and --older-than go with `provisor cache prune`. Add `prune`.")
    days = re.fullmatch(r"(\d{1,6})d?", "0" if args.all else args.older_than or _DEFAULT_DAYS)
    if days is None:
        raise UsageError(f'--older-than is "{args.older_than}". Give a whole number of days.')
    with terminal(args, "Read the cache") as reporter:
        entries = cache.prune(int(days[1]), reporter) if args.action == "prune" else []
        entries = cache.list_entries() if args.action == "list" else entries
    total = sum(entry.size for entry in entries)
    if args.json:
        listed = [{"what": item.what, "path": str(item.path), "size": item.size, "used": item.used} for item in entries]
        print_json({"format": 1, "folder": str(cache_dir()), "size": total, "entries": listed})
    elif args.action == "dir":
        print(cache_dir())
    else:
        rows = []
        for entry in entries:
            day, folder = time.strftime("%Y-%m-%d", time.localtime(entry.used)), entry.path.relative_to(cache_dir())
            rows.append((printable(entry.what), size_text(entry.size), day, folder.as_posix()))
        if rows and not args.quiet:
            print_table(["What", "Size", "Last used", "Folder"], rows)
        print(f"{size_text(total)} {'removed from' if args.action == 'prune' else 'in'} {cache_dir()}")
    return 0
