"""The packages that a plan calls for, each as a slot that one file must fill."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from packaging.utils import canonicalize_name
from packaging.version import Version

from provisor.formats.wheel import WheelName, escaped
from provisor.packages.nuget.nupkg import normal_version
from provisor.planning.model import Cell, Plan
from provisor.planning.names import nuget_part_id
from provisor.planning.split import narrowed
from provisor.planning.versions import nuget_version
from provisor.release.packages import ReleaseFile, try_version


@dataclass(frozen=True, kw_only=True, eq=False)
class Slot:
    kind: str
    label: str
    """What tells it from the cell's other slots."""
    what: str
    """With its article, for messages."""
    takes: Callable[[ReleaseFile], bool]
    cell: Cell | None = None
    cuda: int | None = None
    need: str = "required"
    """required, wanted (it is only a warning if it is missing) or optional."""
    is_single: bool = True


def slots_of(plan: Plan, is_excluded: Callable[[Cell], bool], *, sdist: bool) -> list[Slot]:
    version = plan.context.version
    slots = [
        slot for cell in plan.cells for slot in _of_cell(plan, cell, "optional" if is_excluded(cell) else "required")
    ]
    with_nuget = [cell for cell in plan.cells if "nuget" in plan.kinds_of(cell)]
    for identifier, cell in {cell.managed_id: cell for cell in with_nuget if cell.managed_id}.items():
        need = "required" if cell.settings.nuget.managed and cell.settings.nuget.managed.required else "wanted"
        takes = partial(_is_nuget, identifier, version, None)
        slots.append(Slot(kind="nuget", label=identifier, what=f"the package {identifier}", takes=takes, need=need))
    file = f"{escaped(plan.project.name or '')}-{version}.tar.gz"
    need = "required" if sdist and any(slot.kind == "wheel" for slot in slots) else "optional"
    return [*slots, Slot(kind="sdist", label="sdist", what=f"the sdist {file}", takes=partial(_is, file), need=need)]


def meta_slot(cell: Cell, version: Version) -> Slot:
    """For when the cell's libraries are in the package of one system, which users reach through this one."""
    takes = partial(_is_nuget, cell.nuget_id, version, None)
    return Slot(kind="nuget", label=cell.nuget_id, what=f"the meta-package {cell.nuget_id}", takes=takes)


def _of_cell(plan: Plan, cell: Cell, need: str) -> Iterator[Slot]:
    version, kinds, platform = plan.context.version, plan.kinds_of(cell), cell.platform
    slot = partial(Slot, cell=cell, need=need, cuda=_major(cell))
    plugins = cell.split.packed if cell.split else ()
    for plugin in (*([] if cell.core_cell else [None]), *plugins) if "wheel" in kinds else ():
        part = narrowed(cell, plugin)
        for abi in _abis(part):
            tag = "" if abi in (None, "none") else f"{abi} "
            yield slot(
                kind="wheel",
                label=part.wheel_name if plugin else {"none": "py3", None: "wheel"}.get(abi, abi or ""),
                what=f"the {tag}wheel of {part.wheel_name} for {platform.name}",
                takes=partial(_is_wheel, part, version, abi),
                cuda=_major(part),
                is_single=abi is not None,
            )
    for alias in cell.aliases if "wheel" in kinds else ():
        file = f"{escaped(alias.name)}-{version}-py3-none-any.whl"
        cuda = _major(narrowed(cell, None))  # A static index lists it only beside the wheel that it installs.
        yield slot(kind="wheel", label=alias.name, what=f"the alias {alias.name}", takes=partial(_is, file), cuda=cuda)
    if "nuget" in kinds:
        takes = partial(_is_nuget, cell.nuget_id, version, platform.rid)
        yield slot(kind="nuget", label="NuGet", what=f"a package {cell.nuget_id} with {platform.rid}", takes=takes)
    stem, suffix = cell.sdk_stem(version), ".zip" if platform.system == "windows" else ".tar.gz"
    if "sdk" in kinds:
        yield slot(kind="sdk", label="SDK", what=f"the SDK archive {stem}{suffix}", takes=partial(_is, stem + suffix))
    if cell.has_symbols:
        file = f"{stem}-symbols{suffix}"
        yield slot(kind="symbols", label="symbols", what=f"the archive {file}", takes=partial(_is, file))


def _major(cell: Cell) -> int | None:
    return int(cell.cuda_major) if cell.cuda else None


def _abis(cell: Cell) -> list[str | None]:
    """None stands for whichever Pythons built it, where the manifest lists none."""
    wheel = cell.settings.wheel
    if wheel.abi == "none":
        return ["none"]
    # A free-threaded Python has no stable ABI.
    stable = [
        name for name in wheel.pythons if wheel.abi == "abi3" and name[-1] != "t" and int(name[2:]) >= _floor(cell)
    ]
    return [*dict.fromkeys("abi3" if name in stable else f"cp3{name[2:]}" for name in wheel.pythons)] or [None]


def _floor(cell: Cell) -> int:
    return min(int(name[2:]) for name in cell.settings.wheel.floors if name[-1] != "t")


def _is(file: str, package: ReleaseFile) -> bool:
    return package.file == file


def _is_wheel(cell: Cell, version: Version, abi: str | None, package: ReleaseFile) -> bool:
    wheel = package.wheel
    if wheel is None or package.family[1] != canonicalize_name(cell.wheel_name):
        return False
    is_for_platform = any(map(cell.platform.has_wheel_tag, wheel.platforms))
    return is_for_platform and try_version(wheel.version) == version and _has_abi(wheel, abi, cell)


def _has_abi(wheel: WheelName, abi: str | None, cell: Cell) -> bool:
    if abi != "abi3":
        return abi is None or abi in wheel.abis
    return abi in wheel.abis and any(minor <= _floor(cell) for minor in wheel.minors)


def _is_nuget(identifier: str, version: Version, rid: str | None, package: ReleaseFile) -> bool:
    """With no `rid`, it has no native libraries."""
    names = (identifier, nuget_part_id(identifier, rid)) if rid else (identifier,)
    return (
        package.kind == "nuget"
        and package.name.lower() in map(str.lower, names)
        and (rid in package.platforms if rid else not package.platforms)
        and normal_version(package.version) == normal_version(nuget_version(version))
    )
