"""`packers.py WHAT OUT FOLDER...` runs one step of `provisor build` by itself, through the functions that it calls."""

import sys
from pathlib import Path

from provisor.support.files import walk_files

TIMESTAMP = 1700000000


def _files(tree: Path) -> dict[str, Path]:
    return {path.relative_to(tree).as_posix(): path for path in walk_files(tree)}


def wheels(out: Path, *trees: Path) -> None:
    """Each unpacked wheel, as `wheel pack` takes it. A tree is named after its Python's tag."""
    from provisor.formats.wheel import WheelName, write_wheel

    for tree in trees:
        (dist_info,) = tree.glob("*.dist-info")
        name, version = dist_info.stem.split("-")
        members = _files(tree)
        del members[f"{dist_info.name}/RECORD"]
        write_wheel(out, WheelName(name, version, (tree.name,), (tree.name,), ("linux_x86_64",)), members, TIMESTAMP)


def release(out: Path, *trees: Path) -> None:
    """A wheel of each tree but the last, and a NuGet package of that one's libraries."""
    from provisor.packages.nuget.nupkg import write_nupkg

    wheels(out, *trees[:-1])
    members = {f"runtimes/linux-x64/native/{path.name}": path for path in trees[-1].rglob("*.so")}
    write_nupkg(out, "Big", "1.0.0", {**members, "Big.nuspec": b"<package />"}, TIMESTAMP)


def stage(out: Path, project: Path, root: Path) -> None:
    """The repaired, tagged wheel of a stage, with its metadata and its SBOM."""
    from provisor import plan
    from provisor.packages.context import PackContext
    from provisor.packages.wheel.packer import pack_wheel
    from provisor.planning.stage import EVERYTHING, PLATLIB, Stage
    from provisor.support.events import Reporter
    from provisor.support.templates import Templates
    from provisor.toolchains.pythons import find_python

    planned = plan(project)
    product = PackContext(
        project=planned.project,
        folder=project,
        outputs=(out,),
        context=planned.context,
        cell=planned.cells[0],
        runtime={},
        templates=Templates("packaging", None),
        reporter=Reporter(),
    )
    staged = Stage(root, root / PLATLIB, {EVERYTHING: frozenset(walk_files(root))}, ())
    print(pack_wheel(product, planned.artifacts[0], staged, find_python(), out).name)


if __name__ == "__main__":
    {step.__name__: step for step in (wheels, release, stage)}[sys.argv[1]](*map(Path, sys.argv[2:]))
