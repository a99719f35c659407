"""The rule that holds extension modules against a wheel's Python and ABI tags."""

from collections.abc import Iterator, Sequence

from provisor.audit.artifact import OLDEST_MINOR, Artifact
from provisor.audit.findings import Severity
from provisor.audit.link_graph import InstalledBinary, LinkGraph
from provisor.audit.registry import Problem, listed, rule
from provisor.platforms import python_abi
from provisor.platforms.python_abi import Interpreter
from provisor.platforms.systems import is_system_library

_REBUILD = "Build the module for the Python that the tag names, from a clean tree, or correct the tag."


@rule("tag-abi", Severity.ERROR, "wheel")
def modules_load_in_the_tagged_python(artifact: Artifact) -> Iterator[Problem]:
    """An extension module is for another Python than the tag's, such as `cpython-311` in a `cp312` wheel,
    or an `abi3` module uses a symbol that is outside the stable ABI or joined it after the tag's version."""
    name = artifact.wheel_name
    if name is None:
        return
    tag = f"{'.'.join(name.pythons)}-{'.'.join(name.abis)}"
    exact = set(filter(None, map(python_abi.interpreter_of_tag, name.abis)))
    minors, is_stable = name.minors, name.is_stable_abi
    for view in artifact.views:
        modules: dict[str, list[InstalledBinary]] = {}
        for image in view.images:
            if image.is_extension:
                modules.setdefault(image.module, []).append(image)
        for builds in modules.values():
            if exact:
                yield from _against(builds, sorted(exact, key=str), tag)
            elif is_stable or name.abis == ("none",):
                claimed = (
                    minors if minors and not is_stable else artifact.admitted_minors(min(minors, default=OLDEST_MINOR))
                )
                yield from _against(builds, [Interpreter(minor) for minor in claimed], tag, open_ended=not is_stable)
            for image in builds:
                if not python_abi.interpreters_of(image.name, image.binary) and (is_stable or ".abi3." in image.name):
                    yield from _unstable_symbols(image, view, min(minors, default=None), is_stable)


def _against(
    builds: Sequence[InstalledBinary], claimed: Sequence[Interpreter], tag: str, *, open_ended: bool = False
) -> Iterator[Problem]:
    def serves(image: InstalledBinary, python: Interpreter) -> bool:
        if python_abi.is_for_another_implementation(image.name):
            return open_ended
        is_stable = ".abi3." in image.name
        return python_abi.interpreters_of(image.name, image.binary) <= {python} and not (
            is_stable and python.free_threaded
        )

    unserved = [python for python in claimed if not any(serves(image, python) for image in builds)]
    # setuptools names a ctypes library like a module; only one with an entry point is ever imported.
    is_imported = any(name.startswith(python_abi.ENTRY_POINTS) for image in builds for name in image.binary.exports)
    if unserved and (is_imported or not open_ended):
        own = sorted(
            {str(python) for image in builds for python in python_abi.interpreters_of(image.name, image.binary)}
        )
        message = f"is for {listed(own) or 'another ABI'}, and a {tag} wheel is installed on {unserved[0]} too"
        # A wheel with a build for each of several Pythons works on those, and may well not mean the others.
        severity = Severity.WARNING if open_ended and len(builds) > 1 else None
        yield Problem(
            builds[0].member, message.removesuffix(" too" * (len(unserved) == len(claimed))), _REBUILD, severity
        )


def _unstable_symbols(
    image: InstalledBinary, view: LinkGraph, floor: int | None, is_claimed: bool
) -> Iterator[Problem]:
    stable = python_abi.stable_symbols()
    own = {name for other in view.images for name in other.binary.exports}
    used = {name for name in image.binary.imports - own if name.startswith(python_abi.SYMBOL_PREFIXES)}
    fix = "Compile with Py_LIMITED_API set to the tag's version, or tag the wheel for one Python."
    if outside := sorted(used - stable.keys()):
        # Another package's library may export names that only look like Python's.
        borrows = any(use.user is image and not is_system_library(use.need.name, view.target) for use in view.outside)
        severity = None if is_claimed and not borrows else Severity.WARNING
        yield Problem(image.member, f"uses {listed(outside)}, outside the stable ABI", fix, severity)
    if floor and (later := sorted(f"{name} (3.{stable[name]})" for name in used if stable.get(name, 0) > floor)):
        message = f"uses {listed(later)}, which the stable ABI of 3.{floor} does not have"
        yield Problem(image.member, message, fix, None if is_claimed else Severity.WARNING)
