"""Shows a diff to a person: what could break users first, and the lines of text last."""

from collections.abc import Iterable

from provisor.audit.registry import listed
from provisor.cli.output import Part, console, has_colour, print_line, printable
from provisor.release.diff import wording
from provisor.release.diff.model import Diff, PackageDiff

_SYMBOLS = 8
_LINE_COLOURS = {"+": 32, "-": 31, "@": 36}


def show_diff(diff: Diff, *, with_text: bool) -> None:
    print_line((printable(diff.old), "bold"), " -> ", (printable(diff.new), "bold"))
    if not diff.differs:
        print_line("No difference.")
        return
    if diff.risks:
        print_line(("\nWhat could break users", "bold yellow"))
    for risk in diff.risks:
        print_line((f"  {risk.kind:<14}", "yellow"), f"{printable(risk.message)}.")
        if not diff.is_one_package:
            print_line((f"{'':16}{printable(listed(risk.packages, 3))}", "dim"))
    _print_files(diff, "\nFiles of the release")
    for package in diff.packages:
        summary = f"{wording.size_change(package.old_size, package.new_size)}; {wording.tally(package)}"
        print_line("\n", (printable(package.new), "bold"), f"  {summary}")
        _print_rows("Metadata and dependencies", wording.metadata_rows(package))
        for change in package.binaries:
            _print_rows(f"{change.path} ({wording.binary_state(change)})", wording.binary_rows(change, _SYMBOLS))
        _print_files(package, "  Files")
    changes = [*diff.changed, *(change for package in diff.packages for change in package.changed)] if with_text else []
    colour = has_colour() and not console().legacy_windows
    for text in dict.fromkeys(change.diff for change in changes if change.diff and not wording.is_record(change.path)):
        print("", *(_text_line(line.removesuffix("\r"), colour) for line in text.split("\n")[:-1]), sep="\n")


def _text_line(line: str, is_coloured: bool) -> str:
    """Not through rich, which would turn tabs into spaces."""
    colour = _LINE_COLOURS.get(line[0]) if is_coloured else None
    # A CI system's command may follow the space that starts a line of context.
    shown = (
        printable(line) if not line.lstrip().startswith("::") else line[: line.index(":")] + printable(line.lstrip())
    )
    return f"\x1b[{colour}m{shown}\x1b[0m" if colour else shown


def _print_rows(title: str, rows: Iterable[wording.Row]) -> None:
    for number, (name, before, now) in enumerate(rows):
        if number == 0:
            print_line(f"  {printable(title)}")
        old, new = (printable(before), "red"), (printable(now), "green")
        parts: list[Part] = [old, " -> ", new] if before and now else ["+ ", new] if now else ["- ", old]
        print_line(f"    {printable(name):<17} ", *parts)


def _print_files(diff: Diff | PackageDiff, title: str) -> None:
    rows = [*(("removed", path) for path in diff.removed), *(("added", path) for path in diff.added)]
    rows += [("changed", change.path) for change in diff.changed]
    if rows:
        print_line(title)
        print(*(f"    {state:<9}{printable(path)}" for state, path in rows), sep="\n")
