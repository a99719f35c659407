"""Keeps the results, and writes the manual's table and chart from them."""

import json
import math
import os
import platform
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from html import escape
from pathlib import Path
from typing import Any

from harness import Figures, Measured, Row

RESULTS = Path(__file__).with_name("results.json")
PAGE = RESULTS.parent.parent / "docs/speed.md"
CHART = PAGE.with_suffix(".svg")
START, END = "<!-- Written by benchmarks/run.py from here on. -->", "<!-- Written by hand from here on. -->"

Result = Mapping[str, Any]


def result_of(row: Row, sides: Measured) -> Result:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = f"{len(os.sched_getaffinity(0))} cores ({processor[1] if processor else platform.machine()})"
    return {
        "title": row.title,
        "machine": f"{cores}, {platform.system()}, Python {'.'.join(platform.python_version_tuple()[:2])}",
        "sides": {name: asdict(figures) for name, figures in sides.items()},
        "targets": [asdict(target(sides)) for target in row.targets],
    }


def saved() -> dict[str, Result]:
    return json.loads(RESULTS.read_text()) if RESULTS.exists() else {}


def save(name: str, result: Result) -> None:
    RESULTS.write_text(json.dumps(dict(sorted({**saved(), name: result}.items())), indent=1) + "\n")


def _seconds(value: float) -> str:
    return f"{value:.{2 if value < 10 else 1}f}"


def _figures(side: Mapping[str, Any]) -> str:
    figures = Figures(**side)
    spread = f"{_seconds(min(figures.times))} to {_seconds(max(figures.times))}"
    return f"{figures.label}: {_seconds(figures.seconds)} s ({spread}), {figures.megabytes:.0f} MB"


def _verdict(target: Mapping[str, Any]) -> str:
    return f"{target['wanted']}: {target['found']}" + ("" if target["holds"] else ", **missed**")


def summary(result: Result) -> str:
    return "\n  ".join([result["title"], *map(_figures, result["sides"].values()), *map(_verdict, result["targets"])])


def _table(results: Mapping[str, Result]) -> Iterator[str]:
    yield "| Row | Work | Provisor | Beside | Target and result |\n|---|---|---|---|---|"
    for name, result in results.items():
        others = "<br>".join(_figures(side) for key, side in result["sides"].items() if key != "ours")
        verdicts = "<br>".join(map(_verdict, result["targets"]))
        yield f"| `{name}` | {result['title']} | {_figures(result['sides']['ours'])} | {others} | {verdicts} |"
    machines = sorted({result["machine"] for result in results.values()})
    rounds = sorted({len(result["sides"]["ours"]["times"]) for result in results.values()})
    timings = f"{rounds[0]} to {rounds[-1]}" if len(rounds) > 1 else str(rounds[0])
    yield f"\nMeasured on {' and on '.join(machines)}, with {timings} timings for each cell."


def _chart(results: Mapping[str, Result]) -> Iterator[str]:
    """For each row that has a peer, the two times as bars, with the longer one at full width."""
    paired = {name: result["sides"] for name, result in results.items() if "peer" in result["sides"]}
    height = 34 + 40 * len(paired)
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{height}" font-family="sans-serif" '
        'font-size="13" role="img"><title>Median seconds: Provisor and its peer</title>'
    )
    yield '<rect width="100%" height="100%" fill="white"/>'
    yield '<rect x="170" y="8" width="12" height="12" fill="#1a66c2"/><text x="188" y="19">Provisor</text>'
    yield '<rect x="260" y="8" width="12" height="12" fill="#b0b6bd"/><text x="278" y="19">its peer</text>'
    for index, (name, sides) in enumerate(paired.items()):
        ours, peer = (Figures(**sides[key]).seconds for key in ("ours", "peer"))
        top = 32 + 40 * index
        yield f'<text x="160" y="{top + 19}" text-anchor="end">{escape(name)}</text>'
        for y, seconds, colour in ((top, ours, "#1a66c2"), (top + 16, peer, "#b0b6bd")):
            width = math.ceil(480 * max(seconds, 0) / max(ours, peer))
            yield f'<rect x="170" y="{y}" width="{width}" height="14" fill="{colour}"/>'
            yield f'<text x="{176 + width}" y="{y + 12}">{_seconds(seconds)} s</text>'
    yield "</svg>\n"


def pages() -> dict[Path, str]:
    results, text = saved(), PAGE.read_text()
    block = "\n".join([START, "", *_table(results), "", END])
    return {
        PAGE: text[: text.index(START)] + block + text[text.index(END) + len(END) :],
        CHART: "\n".join(_chart(results)),
    }
