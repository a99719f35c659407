"""What a scan of a binary's machine code found, and the processor baselines that it is compared with."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

# The x86-64 levels are those of the System V psABI. A machine's first baseline is what its platform tags promise.
_ADDED_SETS = {
    "x86_64": {
        "x86-64": (),
        "x86-64-v2": ("SSSE3", "SSE4.1", "SSE4.2", "POPCNT"),
        "x86-64-v3": ("AVX", "AVX2", "FMA", "F16C", "BMI1", "BMI2"),
        "x86-64-v4": ("AVX-512",),
    },
    "aarch64": {"armv8-a": (), "armv8-a+sve": ("SVE",)},
}
_ADDED_SETS["i686"] = _ADDED_SETS["x86_64"]
BASELINES = {machine: tuple(levels) for machine, levels in _ADDED_SETS.items()}
"""By machine, from the lowest to the highest."""
SETS = tuple(dict.fromkeys(name for levels in _ADDED_SETS.values() for sets in levels.values() for name in sets))
ASSUMED_SETS = _ADDED_SETS["x86_64"]["x86-64-v2"]
"""Above the baseline, but required by current systems themselves, so they are shown and never reported."""


class Scan(Enum):
    UNGUARDED = auto()
    """Only what the rules need: it stops at the first sign of dispatch, and skips the `ASSUMED_SETS`."""
    COMPLETE = auto()


@dataclass(frozen=True)
class InstructionUse:
    sets: tuple[str, ...] = ()
    """The instruction sets above the platform's baseline that it uses."""
    dispatch: str | None = None
    """The sign that it tests the processor at run time, such as cpuid."""
    is_complete: bool = False


def sort_sets(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(names), key=SETS.index))


def choose_baseline(machine: str, declared: Iterable[str]) -> str:
    """Return the highest of the declared baselines that is for this machine, or else the machine's lowest."""
    known = BASELINES[machine]
    return max((name for name in declared if name in known), key=known.index, default=known[0])


def list_sets_above(machine: str, baseline: str, sets: Iterable[str]) -> tuple[str, ...]:
    levels = BASELINES[machine]
    higher = {name for level in levels[levels.index(baseline) + 1 :] for name in _ADDED_SETS[machine][level]}
    return sort_sets(higher.intersection(sets).difference(ASSUMED_SETS))


def find_lowest_baseline(machine: str, sets: Iterable[str]) -> str:
    """Return the lowest baseline that has all of the sets."""
    wanted = set(sets)
    return next(level for level in BASELINES[machine] if not list_sets_above(machine, level, wanted))
