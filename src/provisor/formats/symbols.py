"""A binary's symbol table, in the compact form that the validator keeps for every binary of a package."""

import sys
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypedDict

from xxhash import xxh3_64_intdigest

from provisor.formats.region import RegionReader

_SCANS_PER_SEARCH = 30  # How many hashes can be passed over in the time of one binary search.


@dataclass(frozen=True)
class ImportGroup:
    """The strong imports that a binary looks up in the same way."""

    names: tuple[str, ...]
    library: str | None = None
    """The library that the linker found them in, if the file records it."""
    version: str | None = None


@dataclass(frozen=True)
class SymbolTable:
    hashes: bytes = field(default=b"", repr=False)
    """The sorted 64-bit hashes of the exports. A large library's names would take twenty times the memory."""
    imports: tuple[ImportGroup, ...] = ()
    reexported: tuple[str, ...] = ()
    """The Mach-O libraries whose exports count as this one's."""
    has_versions: bool = False

    def list_imported(self) -> list[str]:
        return [name for group in self.imports for name in group.names]

    def defines(self, name: str, version: str | None = None) -> bool:
        """Return whether an import can bind to this binary. A definition with no version satisfies every version."""
        if version and self.has_versions:
            return self._contains(f"{name}@{version}") or self._contains(f"{name}@")
        return self._contains(name)

    def _contains(self, key: str) -> bool:
        return self._has_hash(xxh3_64_intdigest(key.encode()))

    def _has_hash(self, wanted: int) -> bool:
        hashes = memoryview(self.hashes).cast("Q")
        index = bisect_left(hashes, wanted)
        return index < len(hashes) and hashes[index] == wanted

    def select_defined(self, names: Mapping[int, str]) -> list[str]:
        """Return those that it defines of the names from `hash_names`, in the time of the shorter of the two lists."""
        hashes = memoryview(self.hashes).cast("Q")
        is_large = len(hashes) > _SCANS_PER_SEARCH * len(names)
        return [names[key] for key in (filter(self._has_hash, names) if is_large else names.keys() & hashes)]


def hash_names(names: Iterable[str]) -> dict[int, str]:
    return {xxh3_64_intdigest(name.encode()): name for name in names}


class SymbolFields(TypedDict, total=False):
    """The fields of a Binary that come from its symbols."""

    symbols: SymbolTable
    exports: frozenset[str]
    imports: frozenset[str]
    inlined: frozenset[str]


class SymbolCollector:
    """Builds a SymbolTable, and also keeps the names that start with one of the prefixes."""

    def __init__(self, source: RegionReader, prefixes: tuple[str, ...]) -> None:
        self._source, self._prefixes = source, tuple(prefix.encode() for prefix in prefixes)
        self._keeps_all = "" in prefixes
        self._hashes = array("Q")
        self._groups: dict[tuple[str | None, str | None], list[str]] = {}
        self._exports: set[str] = set()
        self._imports: set[str] = set()
        self._inlined: set[str] = set()

    def add_keys(self, keys: Iterable[bytes]) -> None:
        """Add what imports can bind to: a name, name@version, name@ for any version, or #ordinal."""
        self._hashes.extend(map(xxh3_64_intdigest, keys))

    def add_exports(self, names: Iterable[bytes], *, is_weak: bool = False) -> None:
        prefixes = self._prefixes
        kept = [self._source.text(name) for name in names if name.startswith(prefixes) and name]
        self._exports.update(kept)
        if is_weak and self._keeps_all:
            self._inlined.update(name for name in kept if name.startswith("_Z"))

    def add_imports(
        self, names: Iterable[bytes], library: str | None = None, version: str | None = None, *, is_bound: bool = True
    ) -> None:
        """Add strong imports. With `is_bound` false, the loader never looks them up."""
        for name in filter(None, names):
            # The modules of a package import mostly the same names.
            text = sys.intern(self._source.text(name))
            if is_bound:
                self._groups.setdefault((library, version), []).append(text)
            if name.startswith(self._prefixes) and not name.startswith(b"#"):
                self._imports.add(text)

    def finish(self, *, reexported: Iterable[str] = (), has_versions: bool = False) -> SymbolFields:
        groups = tuple(ImportGroup(tuple(names), *key) for key, names in self._groups.items())
        return SymbolFields(
            symbols=SymbolTable(array("Q", sorted(self._hashes)).tobytes(), groups, tuple(reexported), has_versions),
            exports=frozenset(self._exports),
            imports=frozenset(self._imports),
            inlined=frozenset(self._inlined),
        )
