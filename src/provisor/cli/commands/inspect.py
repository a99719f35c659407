from collections import Counter
from pathlib import Path
from typing import Any

from provisor import api
from provisor.audit.artifact import code_name
from provisor.cli.output import print_json, print_table, printable
from provisor.cli.parsing import Parser, add_verbosity
from provisor.cli.reports import add_reports, write_reports
from provisor.cli.terminal import terminal
from provisor.registry import TOOLKITS
from provisor.release.report.packages import size_summary
from provisor.support.files import size_text

_LARGEST = 10
_BINARIES = 20
_SUPPORT = {"native": "Runs natively on", "jit": "Runs by JIT on", "none": "Does not run on"}
_OLDEST = {
    "glibc": "glibc {}",
    "manylinux": "manylinux {}",
    "macos": "macOS {}",
    **{name: f"{toolkit.title} {{}}" for name, toolkit in TOOLKITS.items()},
    "driver": "NVIDIA driver {}",
}


def add_arguments(parser: Parser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a wheel, a NuGet package or an SDK archive")
    parser.add_argument("--json", action="store_true", help="print one JSON document, with every file")
    add_reports(parser)
    add_verbosity(parser, runs_commands=False)


def run(parser: Parser, arguments: list[str]) -> int:
    add_arguments(parser)
    args = parser.read(arguments)
    with terminal(args, "Inspect") as reporter:
        package = api.inspect(args.file, reporter=reporter)
    if args.html or args.summary:
        from provisor.release.report.views import inspection_view

        write_reports(args, inspection_view(args.file.name, package))
    if args.json:
        print_json(package)
        return 0
    print(printable(f"{package['name'] or args.file.name} {package['version'] or ''}".strip()), f"({package['kind']})")
    facts = {
        "Size": size_summary(package),
        "Platforms": ", ".join(package["platforms"]),
        "Needs at least": ", ".join(_OLDEST[name].format(value) for name, value in package["oldest"].items() if value),
        **{
            title: ", ".join(gpu["name"] for gpu in package["gpus"] if gpu["support"] == support)
            for support, title in _SUPPORT.items()
        },
    }
    for title, text in facts.items():
        if text:
            print(f"  {title:<18}{printable(text)}")
    _print_room(package)
    _print_binaries(package["binaries"])
    return 0


def _print_room(package: dict[str, Any]) -> None:
    files = sorted(package["files"], key=lambda file: -file["stored_size"])
    total = sum(file["stored_size"] for file in files) or 1
    rest: dict[str, Any] = {
        "path": f"{len(files) - _LARGEST} more",
        **{key: sum(file[key] for file in files[_LARGEST:]) for key in ("size", "stored_size")},
    }
    print()
    print_table(
        ["Share", "Packed", "Unpacked", "File"],
        [
            (
                f"{file['stored_size'] / total:.0%}",
                size_text(file["stored_size"]),
                size_text(file["size"]),
                printable(file["path"]),
            )
            for file in [*files[:_LARGEST], *([rest] if files[_LARGEST:] else [])]
        ],
    )
    code: Counter[str] = Counter()
    for item in (item for binary in package["binaries"] if binary["gpu"] for item in binary["gpu"]["sizes"]):
        code[code_name(item["kind"], item["architecture"])] += item["size"]
    if code:
        print()
        print_table(["GPU code", "Unpacked"], [(name, size_text(size)) for name, size in code.items()])


def _print_binaries(binaries: list[dict[str, Any]]) -> None:
    for binary in sorted(binaries, key=lambda binary: -binary["size"])[:_BINARIES]:
        print(f"\n{printable(binary['path'])}  ({binary['format']} {binary['kind']}, {' '.join(binary['machines'])})")
        if binary["needs"]:
            print(f"  needs  {printable(' '.join(binary['needs']))}")
        if gpu := binary["gpu"]:
            kinds = (f"{kind.upper()} {' '.join(names) or 'none'}" for kind, names in gpu.items() if kind != "sizes")
            print(f"  GPU    {'; '.join(kinds)}")
    if len(binaries) > _BINARIES:
        print(f"\nand {len(binaries) - _BINARIES} smaller binaries, which --json lists")
