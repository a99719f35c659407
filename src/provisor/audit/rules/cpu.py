"""Rules about the instructions that binaries use."""

import re
from collections.abc import Iterator

from provisor.audit.artifact import Artifact
from provisor.audit.findings import Severity
from provisor.audit.link_graph import InstalledBinary, LinkGraph, find_cell
from provisor.audit.registry import Problem, rule
from provisor.formats.instruction_use import BASELINES, choose_baseline, find_lowest_baseline, list_sets_above

_VENDORED = r"(^|/)([^/]*\.libs|\.dylibs)/"
# What tells the builds of one library apart in their paths, and the hash that repair adds to each.
_LEVEL_WORD = (
    r"(no)?(avx\w*|s?sse\w*|fma\d?|sve2?|neon|simd)|v[1-4]|x86|x?64|glibc|hwcaps|vnni|[0-9a-f]{8}|[0-9a-f]{32}|"
    r"nehalem|(sandy|ivy)bridge|(has|broad)well|\w*lakex?|zen\d?|znver\d|"
    r"generic|base(line)?|basic|default|compat|fallback|legacy|portable|scalar"
)


@rule("cpu-baseline", Severity.WARNING)
def binaries_run_on_the_baseline(artifact: Artifact) -> Iterator[Problem]:
    """A binary has instructions, such as AVX2, AVX-512 or SVE, that are above the platform's baseline or the manifest's
    `cpu-baseline`, and nothing shows that it tests the processor first. It would end with an illegal instruction on an
    older one. It is a warning, since it is inferred from the code. In a build it is an error if the compile commands
    of a packed binary have `-march=native` or an equivalent."""
    for graph in artifact.link_graphs:
        cell = find_cell(artifact, graph.target)
        for item in graph.loadable:
            binary, use = item.binary, item.binary.instructions
            if use is None or use.dispatch or not use.sets:
                continue
            # No Apple processor runs SVE outside SME's streaming mode, so code that was ever run does not depend on it.
            if binary.format == "macho" and binary.machine == "aarch64":
                continue
            baseline = choose_baseline(binary.machine, cell.settings.cpu_baseline if cell else ())
            # A wheel's binary that states this level itself is reported by `tag-cpu-level`.
            is_stated = artifact.kind == "wheel" and binary.isa_level > _rank(item)
            above = list_sets_above(binary.machine, baseline, use.sets)
            if above and not (is_stated or _has_lower_build(item, graph) or _has_dispatcher(item, graph)):
                needed = find_lowest_baseline(binary.machine, use.sets)
                yield Problem(
                    item.member,
                    f"uses {', '.join(above)}, above {baseline}, with no sign that it tests the processor first",
                    f"Compile it for {baseline}, or choose that code at run time. If users must have a newer "
                    f"processor, declare `cpu-baseline: {needed}` in the manifest.",
                )


def _rank(item: InstalledBinary) -> int:
    """Return the index of the lowest baseline that a binary runs on."""
    machine, use = item.binary.machine, item.binary.instructions
    return BASELINES[machine].index(find_lowest_baseline(machine, use.sets)) if use and not use.dispatch else 0


def _list_unguarded(item: InstalledBinary) -> set[str]:
    use = item.binary.instructions
    return set(use.sets if use and not use.dispatch else ())


def _has_lower_build(item: InstalledBinary, graph: LinkGraph, seen: frozenset[str] = frozenset()) -> bool:
    """Return whether there is a build for an older processor, of this binary or of all that need it."""
    sets, words, exports = _list_unguarded(item), _strip_level(item.path), item.binary.symbols.hashes
    lower = (other for other in graph.loadable if _list_unguarded(other) < sets)
    if any(
        _strip_level(other.path) == words or (exports and other.binary.symbols.hashes == exports) for other in lower
    ):
        return True
    users = [edge.dependent for edge in graph.edges if edge.found is item and edge.dependent.path not in seen]
    return not seen and bool(users) and all(_has_lower_build(user, graph, seen | {item.path}) for user in users)


def _strip_level(path: str) -> list[str]:
    return [word for word in re.findall("[a-z0-9]+", path.lower()) if not re.fullmatch(_LEVEL_WORD, word)]


def _has_dispatcher(item: InstalledBinary, graph: LinkGraph) -> bool:
    """Return whether another binary may test the processor for this one.

    A library that this one needs tests for itself only, as does a bundled one that does not need this one.
    """
    needed = {edge.found.path for edge in graph.edges if edge.dependent is item and edge.found}
    users = {edge.dependent.path for edge in graph.edges if edge.found is item}
    return any(
        other.path in users or not (other.path in needed or re.search(_VENDORED, other.path))
        for other in graph.loadable
        if other.binary.instructions and other.binary.instructions.dispatch
    )
