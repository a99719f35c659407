"""The report's parts about what packages hold: their size, and the GPUs that they run on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from provisor.audit.sizes import code_name
from provisor.registry import TOOLKITS
from provisor.release.diff.wording import counted
from provisor.release.packages import parse_filename
from provisor.release.report.treemap import LEGEND, Tile, treemap
from provisor.support.files import size_text

Inspection = Mapping[str, Any]
SUPPORT = {
    "native": ("●", "runs natively"),
    "jit": ("○", "compiled from PTX at first use"),
    "none": ("\N{EN DASH}", "does not run"),
}
_GPU_NEEDS = {**{name: toolkit.title for name, toolkit in TOOLKITS.items()}, "driver": "driver"}
_OLDEST = {"glibc": "glibc", "macos": "macOS", **_GPU_NEEDS}
_MOST_MAPS = 40


@dataclass(frozen=True)
class SizeMap:
    file: str
    summary: str
    tiles: tuple[Tile, ...]
    legend: Mapping[str, str]


@dataclass(frozen=True)
class GpuRow:
    name: str
    platforms: str
    needs: str
    support: tuple[str, ...]


@dataclass(frozen=True)
class GpuTable:
    gpus: Sequence[Mapping[str, str]]
    rows: Sequence[GpuRow]


def size_maps(inspections: Mapping[str, Inspection]) -> list[SizeMap]:
    """The largest first. Of wheels that differ only in their Python, one."""
    maps: dict[object, SizeMap] = {}
    for file, inspection in sorted(inspections.items(), key=lambda item: -item[1]["size"]):
        key = (inspection["name"], *inspection["platforms"]) if inspection["kind"] == "wheel" else file
        if key not in maps and len(maps) < _MOST_MAPS and (tiles := treemap(inspection)):
            kinds = {part.kind for tile in tiles for part in (tile, *tile.parts)}
            legend = {kind: words for kind, words in LEGEND.items() if kind in kinds}
            maps[key] = SizeMap(file, size_summary(inspection), tiles, legend)
    return list(maps.values())


def size_summary(inspection: Inspection) -> str:
    unpacked = size_text(sum(file["size"] for file in inspection["files"]))
    return f"{size_text(inspection['size'])}; {unpacked} unpacked, in {counted(len(inspection['files']), 'file')}"


def needs_of(inspection: Inspection, keys: Sequence[str] = tuple(_OLDEST)) -> str:
    return ", ".join(f"{_OLDEST[key]} {version}" for key in keys if (version := inspection["oldest"].get(key)))


def gpu_table(inspections: Mapping[str, Inspection]) -> GpuTable | None:
    """A row for each package name, and another only where its platforms differ."""
    rows: dict[tuple[str, str, tuple[str, ...]], list[str]] = {}
    gpus: Sequence[Mapping[str, str]] = ()
    has_wheels = any(item["gpus"] and item["kind"] == "wheel" for item in inspections.values())
    for file, inspection in sorted(inspections.items(), key=lambda item: (item[1]["kind"] != "wheel", item[0])):
        if inspection["gpus"] and inspection["kind"] != "symbols" and not (has_wheels and inspection["kind"] == "sdk"):
            gpus = inspection["gpus"]
            support = tuple(gpu["support"] for gpu in gpus)
            key = (inspection["name"] or file, needs_of(inspection, tuple(_GPU_NEEDS)), support)
            rows.setdefault(key, []).extend(parse_filename(file, Path).platforms or inspection["platforms"])
    table = [
        GpuRow(name, ", ".join(dict.fromkeys(where)), needs, support) for (name, needs, support), where in rows.items()
    ]
    return GpuTable(gpus, table) if table else None


def binary_table(inspection: Inspection) -> list[tuple[str, str, str, str, str]]:
    return [
        (
            binary["path"],
            f"{binary['format']} {binary['kind']}, {' '.join(binary['machines'])}",
            size_text(binary["size"]),
            " ".join(binary["needs"]),
            " ".join(code_name(item["kind"], item["architecture"]) for item in (binary["gpu"] or {}).get("sizes", ())),
        )
        for binary in sorted(inspection["binaries"], key=lambda binary: -binary["size"])
    ]
