"""Shows a diff to a person: what could break users first, and the lines of text last."""

from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from provisor.audit.registry import listed
from provisor.cli.terminal import console, printable
from provisor.release.diff import wording
from provisor.release.diff.model import Diff, PackageDiff

_SYMBOLS = 8
_LINE_COLOURS = {"+": 32, "-": 31, "@": 36}


def show_diff(diff: Diff, *, with_text: bool) -> None:
    out = console()
    out.print(Text.assemble((printable(diff.old), "bold"), " -> ", (printable(diff.new), "bold")))
    if not diff.differs:
        out.print("No difference.")
        return
    if diff.risks:
        out.print("\nWhat could break users", style="bold yellow")
    for risk in diff.risks:
        out.print(Text.assemble((f"  {risk.kind:<14}", "yellow"), f"{printable(risk.message)}."))
        if not diff.is_one_package:
            out.print(f"{'':16}{printable(listed(risk.packages, 3))}", style="dim")
    _print_files(out, diff, "\nFiles of the release")
    for package in diff.packages:
        summary = f"{wording.size_change(package.old_size, package.new_size)}; {wording.tally(package)}"
        out.print(Text.assemble("\n", (printable(package.new), "bold"), f"  {summary}"))
        _print_rows(out, "Metadata and dependencies", wording.metadata_rows(package))
        for change in package.binaries:
            _print_rows(out, f"{change.path} ({wording.binary_state(change)})", wording.binary_rows(change, _SYMBOLS))
        _print_files(out, package, "  Files")
    changes = [*diff.changed, *(change for package in diff.packages for change in package.changed)] if with_text else []
    for text in dict.fromkeys(change.diff for change in changes if change.diff and not wording.is_record(change.path)):
        print("", *(_coloured(out, line.removesuffix("\r")) for line in text.split("\n")[:-1]), sep="\n")


def _coloured(out: Console, line: str) -> str:
    """Not through rich, which would turn tabs into spaces."""
    colour = _LINE_COLOURS.get(line[0]) if out.color_system and not (out.no_color or out.legacy_windows) else None
    # A CI system's command may follow the space that starts a line of context.
    shown = (
        printable(line) if not line.lstrip().startswith("::") else line[: line.index(":")] + printable(line.lstrip())
    )
    return f"\x1b[{colour}m{shown}\x1b[0m" if colour else shown


def _print_rows(out: Console, title: str, rows: Iterable[wording.Row]) -> None:
    for number, (name, before, now) in enumerate(rows):
        if number == 0:
            out.print(f"  {printable(title)}")
        old, new = (printable(before), "red"), (printable(now), "green")
        parts = [old, " -> ", new] if before and now else ["+ ", new] if now else ["- ", old]
        out.print(Text.assemble(f"    {printable(name):<17} ", *parts))  # type: ignore[arg-type]


def _print_files(out: Console, diff: Diff | PackageDiff, title: str) -> None:
    rows = [*(("removed", path) for path in diff.removed), *(("added", path) for path in diff.added)]
    rows += [("changed", change.path) for change in diff.changed]
    if rows:
        out.print(title)
        print(*(f"    {state:<9}{printable(path)}" for state, path in rows), sep="\n")
