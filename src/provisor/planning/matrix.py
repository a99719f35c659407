"""Which cells there are: all of a release, or the one that a build is asked for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name

from provisor.manifest.loader import with_required
from provisor.manifest.model import BASE_PROVIDER, Flavor, Manifest
from provisor.manifest.values import PLATFORMS, cuda_version, origin, platform_matches, platform_name, platform_pattern
from provisor.planning.cells import cuda_matches, make_cell
from provisor.planning.model import Cell, Context, Plan, Selection
from provisor.planning.names import flag_name
from provisor.planning.split import is_split, share_out
from provisor.policy.cuda import default_version
from provisor.policy.platforms import Platform
from provisor.support.errors import UsageError, suggest

MAX_CELLS = 10_000


def plan_all(manifest: Manifest, selection: Selection, context: Context) -> Plan:
    """Every cell of the manifest that the selection leaves."""
    chosen = selection.flavor or selection.providers
    flavors = dict([select_flavor(manifest, selection)]) if chosen else manifest.flavors
    platforms = _platforms(manifest, selection.platform) if selection.platform else manifest.platforms or [context.host]
    cells = _cells(manifest, flavors, platforms, selection, context)
    return _plan(manifest, context, _with_split(manifest, cells, selection, context, alone=False))


def _cells(
    manifest: Manifest, flavors: Mapping[str, Flavor], platforms: Sequence[str], selection: Selection, context: Context
) -> list[Cell]:
    axes = []
    for name, flavor in flavors.items():
        versions = _cuda_versions(manifest, name, flavor, selection.cuda, context.installed_cuda)
        axes += [
            (name, flavor, Platform(platform), cuda)
            for platform in dict.fromkeys(platforms)
            if not _obstacle(manifest, flavor, platform)
            for cuda in versions
        ]
        if len(axes) > MAX_CELLS:
            raise UsageError(f"the plan is past the limit of {MAX_CELLS:,} cells. List fewer.", origin(name))
    return [make_cell(manifest, *axis, selection, context.version) for axis in axes]


def _with_split(
    manifest: Manifest, cells: Sequence[Cell], selection: Selection, context: Context, *, alone: bool
) -> Sequence[Cell]:
    """Which cell packs which wheel is settled over the whole release, so that separate builds agree."""
    if not any(map(is_split, cells)):
        return cells
    platforms = [*manifest.platforms, *(cell.platform.name for cell in cells)]
    release = _cells(manifest, manifest.flavors, platforms, replace(selection, cuda=None), context)
    return share_out(manifest, cells, release, selection.wheel_name_suffix, alone=alone)


def plan_one(manifest: Manifest, selection: Selection, context: Context) -> Plan:
    """The one cell that `provisor build` builds."""
    name, flavor = select_flavor(manifest, selection)
    platform = _platform(manifest, selection.platform or context.host)
    if obstacle := _obstacle(manifest, flavor, platform):
        raise UsageError(f'flavor "{name}" cannot be built for {platform}: {obstacle}. Choose another flavor.')
    versions = _cuda_versions(manifest, name, flavor, selection.cuda, context.installed_cuda)
    cuda = next((version for version in context.installed_cuda if version in versions), versions[0])
    cell = make_cell(manifest, name, flavor, Platform(platform), cuda, selection, context.version)
    return _plan(manifest, context, _with_split(manifest, [cell], selection, context, alone=True))


def select_flavor(manifest: Manifest, selection: Selection) -> tuple[str, Flavor]:
    """The flavor that is named, or that has just the named providers, or else a local one that has them."""
    if selection.flavor and selection.flavor not in manifest.flavors:
        raise UsageError(f'there is no flavor "{selection.flavor}". {suggest(selection.flavor, manifest.flavors)}')
    name = selection.flavor or next(iter(manifest.flavors))
    if not selection.providers:
        return name, manifest.flavors[name]

    wanted = with_required((_provider(manifest, word) for word in selection.providers), manifest.providers)
    if selection.flavor:
        if missing := set(wanted) - set(with_required(manifest.flavors[name].providers, manifest.providers)):
            raise UsageError(
                f'flavor "{name}" does not have {", ".join(sorted(missing))}. Name a flavor or providers, not both.'
            )
        return name, manifest.flavors[name]
    for name, flavor in manifest.flavors.items():
        if set(with_required(flavor.providers, manifest.providers)) == set(wanted):
            return name, flavor
    implied = {other for name in wanted for other in manifest.providers[name].requires} | {BASE_PROVIDER}
    name = "-".join(sorted(set(wanted) - implied)) or BASE_PROVIDER
    while name in manifest.flavors:
        name += "-local"
    return name, Flavor(providers=wanted)


def uses_cuda(manifest: Manifest, flavor: Flavor) -> bool:
    providers = with_required(flavor.providers, manifest.providers)
    return any(manifest.providers[name].toolkit == "cuda" for name in providers)


def _provider(manifest: Manifest, word: str) -> str:
    for name in manifest.providers:
        if flag_name(name) == flag_name(word):
            return name
    raise UsageError(f'there is no provider "{word}". {suggest(word, manifest.providers)}')


def _platform(manifest: Manifest, text: str) -> str:
    try:
        return platform_name(text, (*PLATFORMS, *manifest.custom_platforms))
    except ValueError as error:
        raise UsageError(str(error)) from None


def _platforms(manifest: Manifest, texts: str) -> list[str]:
    """A name may be any platform's. A glob chooses among the manifest's."""
    names = []
    for text in texts.split(","):
        if "*" not in text:
            names.append(_platform(manifest, text))
            continue
        known = manifest.platforms or (*PLATFORMS, *manifest.custom_platforms)
        try:
            pattern = platform_pattern(text, known)
        except ValueError as error:
            raise UsageError(str(error)) from None
        names += [name for name in known if platform_matches(name, pattern)]
    return names


def _obstacle(manifest: Manifest, flavor: Flavor, platform: str) -> str | None:
    owners = {"the flavor": flavor.platforms} | {
        f'provider "{name}"': manifest.providers[name].platforms
        for name in with_required(flavor.providers, manifest.providers)
    }
    for owner, patterns in owners.items():
        if not any(platform_matches(platform, pattern) for pattern in patterns):
            return f"{owner} exists on {', '.join(patterns)} only"
    return None


def _cuda_versions(
    manifest: Manifest, name: str, flavor: Flavor, asked: str | None, installed: Sequence[str]
) -> list[str | None]:
    try:
        pattern = cuda_version(asked) if asked else None
    except ValueError as error:
        raise UsageError(str(error)) from None
    if not uses_cuda(manifest, flavor):
        if flavor.cuda:
            raise UsageError(
                f'flavor "{name}" lists CUDA versions, but none of its providers uses CUDA. Add "providers: [cuda]".',
                flavor.origins.get("cuda"),
            )
        return [None]
    if pattern is None:
        return list(dict.fromkeys(flavor.cuda or installed[:1] or [default_version()]))
    listed = [version for version in dict.fromkeys(flavor.cuda) if cuda_matches(version, pattern)]
    found = [version for version in installed if cuda_matches(version, pattern)]
    return [*(listed or found[:1] or [pattern if "." in pattern else f"{pattern}.0"])]


def _plan(manifest: Manifest, context: Context, cells: Sequence[Cell]) -> Plan:
    owners: dict[tuple[str, str, Platform], Cell] = {}
    for cell in cells:
        for key, name in _package_names(cell):
            other = owners.setdefault((key, canonicalize_name(name), cell.platform), cell)
            if other is not cell:
                raise UsageError(
                    f'cells {other.id} and {cell.id} would both ship "{name}". Give one flavor its own {key}.',
                    origin(cell.flavor),
                )
    sections = {name for settings in (manifest, *manifest.overrides) for name in settings.origins}
    kinds = tuple(kind for kind in ("wheel", "nuget", "sdk") if kind in sections) or ("wheel",)
    return Plan(project=manifest.project, context=context, cells=tuple(cells), kinds=kinds)


def _package_names(cell: Cell) -> Iterator[tuple[str, str]]:
    yield from (("wheel-name", name) for name in cell.wheel_names)
    yield "nuget-id", cell.nuget_id
