"""Which cells a change can alter."""

from collections.abc import Collection, Iterable, Sequence
from functools import cache

from provisor.planning.model import Cell
from provisor.support.globs import matcher

_OUTSIDE = "../"


def affected(
    cells: Sequence[Cell], changed: Iterable[str], ignore: Sequence[str], vital: Collection[str] = ()
) -> tuple[Cell, ...]:
    """The cells that have a provider which owns a changed path, or all of them for a path that none owns.

    Paths start at the project's folder. Those in `vital`, such as the manifest's, affect every cell whatever
    the patterns say.
    """
    paths = sorted(set(changed))
    is_ignored = matcher(ignore)
    heeded = frozenset(path for path in paths if not is_ignored(path))

    @cache
    def owned(patterns: tuple[str, ...]) -> frozenset[str]:
        # A pattern such as cuda/ matches at any depth, but says nothing about the rest of the repository.
        inside = matcher(patterns)
        outside = matcher([pattern for pattern in patterns if pattern.lstrip("!").startswith(_OUTSIDE)])
        return frozenset(path for path in paths if (outside if path.startswith(_OUTSIDE) else inside)(path))

    def is_affected(cell: Cell) -> bool:
        # A cell's providers include all that they require.
        if any(owned(provider.paths) for provider in cell.providers.values()):
            return True
        return bool(heeded.difference(*(owned(provider.paths) for provider in cell.absent_providers.values())))

    return tuple(cells) if any(path in vital for path in paths) else tuple(filter(is_affected, cells))
