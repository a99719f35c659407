"""Simulates each system's dynamic loader on a package's files.

Linux follows ld.so(8) and musl's ldso/dynlink.c; macOS follows dyld(1). On Windows any DLL in the
package counts, since the package can call os.add_dll_directory for its folder.
"""

import posixpath
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass

from provisor.formats.binary import Binary, Need
from provisor.platforms.targets import Target

_OWN_FOLDER = re.compile(r"(\$ORIGIN|\$\{ORIGIN\}|@loader_path)(?=/|$)")
_EXECUTABLE_FOLDER = re.compile(r"@executable_path(?=/|$)")


@dataclass(frozen=True)
class LoadedLibrary:
    dependent: str
    need: Need
    found: str | None
    """The path in the package that the loader would take, or None if it would look outside."""


def is_relative_entry(entry: str) -> bool:
    """Return whether a search path moves with the package."""
    return bool(_OWN_FOLDER.match(entry) or _EXECUTABLE_FOLDER.match(entry) or entry.startswith("@rpath"))


class Loader:
    """One simulated process. A library stays loaded, and satisfies later requests for its name."""

    def __init__(self, target: Target, binaries: Mapping[str, Binary], links: Mapping[str, str]) -> None:
        """`binaries` are by installed path, and `links` are the symbolic links to them."""
        self._target = target
        self._binaries = binaries
        self._paths = {path: path for path in binaries}
        self._paths |= {link: path for link, path in links.items() if path in binaries}
        self._dlls = {posixpath.basename(path).lower(): path for path in binaries if target.system == "windows"}
        self._by_name: dict[str, str] = {}
        self._library_path: tuple[str, ...] = ()
        self.loaded: set[str] = set()

    def fork(self, library_path: Iterable[str] = ()) -> "Loader":
        """Return an independent copy of this process, with the same libraries loaded and this LD_LIBRARY_PATH."""
        clone = copy(self)
        clone._library_path = tuple(dict.fromkeys(library_path))
        clone._by_name, clone.loaded = dict(self._by_name), set(self.loaded)
        return clone

    def load(self, root: str, needs: Iterable[Need] = ()) -> Iterator[LoadedLibrary]:
        """Load `root` and, breadth first, all that it needs. `needs` are the libraries that it opens itself."""
        queue: deque[tuple[str, tuple[str, ...]]] = deque([(root, ())])
        self._remember(root, None)
        while queue:
            path, inherited = queue.popleft()
            folders, inheritance = self._search_path(path, root, inherited)
            for need in (*self._binaries[path].needs, *(needs if path == root else ())):
                found = self._by_name.get(need.name) or self._find(need.name, path, root, folders)
                yield LoadedLibrary(path, need, found)
                if found:
                    if found not in self.loaded:
                        queue.append((found, inheritance))
                    self._remember(found, need.name)

    def _remember(self, path: str, asked_as: str | None) -> None:
        self.loaded.add(path)
        # musl ignores sonames, and knows a library only by the name that it searched for.
        soname = self._binaries[path].soname if self._target.libc != "musl" else None
        for name in filter(None, [soname, asked_as] if self._target.system != "windows" else []):
            # A name that depends on who asks means something else to the next binary.
            if not _OWN_FOLDER.match(name):
                self._by_name.setdefault(name, path)

    def _search_path(self, path: str, root: str, inherited: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return the folders that a binary searches, and those that its dependencies inherit."""
        binary = self._binaries[path]
        own = tuple(filter(None, (self._expand(entry, path, root) for entry in binary.runpath or binary.rpath)))
        if self._target.system == "android":
            # Bionic ignores RPATH, reads RUNPATH from API level 24 on, and lets no library inherit it.
            return own if binary.runpath and (self._target.oldest or (24, 0)) >= (24, 0) else (), ()
        # With glibc, a RUNPATH applies to its own binary alone, and hides the RPATHs of those that loaded it.
        if binary.runpath and self._target.libc != "musl":
            return own, inherited
        chain = tuple(dict.fromkeys((*own, *inherited)))
        return chain, chain

    def _expand(self, entry: str, path: str, root: str) -> str | None:
        for pattern, owner in ((_OWN_FOLDER, path), (_EXECUTABLE_FOLDER, root)):
            if (match := pattern.match(entry)) and (pattern is _OWN_FOLDER or self._binaries[root].kind == "program"):
                return posixpath.normpath(f"./{posixpath.dirname(owner)}/{entry[match.end() :]}")
        return None

    def _find(self, name: str, path: str, root: str, folders: tuple[str, ...]) -> str | None:
        if self._target.system == "windows":
            return self._dlls.get(name.lower())
        if name.startswith("@rpath/") or "/" not in name:
            folders += self._library_path
            candidates = [posixpath.normpath(f"{folder}/{name.removeprefix('@rpath/')}") for folder in folders]
        else:
            candidates = [self._expand(name, path, root) or ""]
        return next((self._paths[candidate] for candidate in candidates if candidate in self._paths), None)
