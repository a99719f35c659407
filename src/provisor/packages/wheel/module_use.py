"""Works out which of a wheel's Python sources are code, and how the package comes to import each of them."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from provisor.audit.artifact import Artifact
from provisor.audit.usage.python_modules import MAX_NAME_LENGTH, to_module_name
from provisor.formats.wheel import escape_name
from provisor.packages.wheel.entry_points import list_entry_points
from provisor.packages.wheel.source_text import ImportTime, list_imported_words, list_imports

_NOT_CODE = re.compile(
    r"(\w*_)?(tests?|templates?|examples?|samples?|fixtures)(_\w*)?|testdata|data|resources|docs?|benchmarks|conftest|setup"
)


def list_parents(module: str) -> list[str]:
    """Return the packages that contain a module, the outermost first."""
    return [module[:index] for index, letter in enumerate(module[:MAX_NAME_LENGTH]) if letter == "."]


class ModuleUse:
    def __init__(self, artifact: Artifact) -> None:
        self._artifact, self._modules = artifact, artifact.modules
        self._own = escape_name(artifact.name or "")
        self._imports: dict[str, list[tuple[str, ImportTime]]] = {}
        self._read: set[str] = set()

    @cached_property
    def sources(self) -> dict[str, str]:
        """The member of each module, without those that an extension module of the same name takes the place of."""
        binaries = (item.member for item in self._artifact.loadable if item.is_extension)
        compiled = set(map(to_module_name, binaries))
        return {name: member for name, member in self._modules.sources.items() if name not in compiled}

    @cached_property
    def _scripts(self) -> set[str]:
        return self._add_parents(item.module or "" for item in list_entry_points(self._artifact) if item.is_script)

    @cached_property
    def _code(self) -> set[str]:
        """The modules that are not named like tests or templates, nor deep in folders with no __init__.py."""
        sources = self.sources
        return self._scripts | {
            name
            for name, member in sources.items()
            if name.rpartition(".")[0] in sources or name.count(".") < 2 or member.endswith("/__init__.py")
            if not any(part != self._own and _NOT_CODE.fullmatch(part) for part in name.split("."))
        }

    def read_code(self) -> Iterator[tuple[str, bytes]]:
        """Yield the source of each module that is code by its place, or because such a module imports it."""
        # A statement that imports any other module has the part of its name that follows the packages of code.
        packages = self._code | {parent for name in self._code for parent in list_parents(name)}
        others = self.sources.keys() - self._code
        outside = {
            parent if (parent := name.rpartition(".")[0]) and parent not in packages else name for name in others
        }
        firsts = (
            next(item for item in (*list_parents(name), name) if item not in packages) for name in outside - packages
        )
        words = {name.rpartition(".")[2].encode() for name in (*firsts, *others & packages)}
        wanted = self._code
        while wanted:
            self._read |= wanted
            imported: set[str] = set()
            for name, source in self.read(wanted):
                yield name, source
                if words and not words.isdisjoint(list_imported_words(source)):
                    imported |= {module for module, _ in self._list_imports(name, source)}
            wanted = imported - self._read

    def is_checked(self, name: str) -> bool:
        return name in self._read

    def read(self, names: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        by_member = {self.sources[name]: name for name in names}
        return ((by_member[member], source) for member, source in (self._modules.read(by_member) if by_member else ()))

    def _add_parents(self, names: Iterable[str]) -> set[str]:
        return {item for name in names for item in (*list_parents(name), name) if item in self.sources}

    def _list_imports(self, name: str, source: bytes) -> list[tuple[str, ImportTime]]:
        if name not in self._imports:
            loaded = self._add_parents([name])
            found = list_imports(source, self._modules.get_package(name))
            self._imports[name] = [(item, when) for one, when in found for item in self._add_parents([one]) - loaded]
        return self._imports[name]

    @cached_property
    def _graph(self) -> dict[str, list[tuple[str, ImportTime]]]:
        return {name: self._list_imports(name, source) for name, source in self.read(self._read)}

    def _follow(self, roots: Iterable[str], kinds: Collection[ImportTime]) -> set[str]:
        reached = set(roots)
        for name in (queue := list(reached)):
            new = {module for module, when in self._graph.get(name, ()) if when in kinds} - reached
            reached |= new
            queue += new
        return reached

    @cached_property
    def required(self) -> set[str]:
        """The modules that are always loaded by importing the package or starting a script. Follows `read_code`."""
        outermost = {
            name
            for name in self._code
            if "." not in name or self.sources[name].endswith("/__init__.py")
            if self._add_parents([name]) == {name}
        }
        # Beside the package that has the wheel's name, another may be a script or an optional part.
        own = {name for name in outermost if name.lower().replace(".", "_") == self._own}
        public = {name for name in outermost if not name.startswith("_")}
        return self._follow((own or public) | self._scripts, [ImportTime.ALWAYS])

    @cached_property
    def used(self) -> set[str]:
        """The modules that the package or its users may import on any supported Python. Follows `read_code`."""
        imported = {module for imports in self._graph.values() for module, _ in imports}
        guarded = imported - {
            name for items in self._graph.values() for name, when in items if when != ImportTime.GUARDED
        }
        public = {
            name
            for name in self._code - imported
            if not re.search(r"(^|\.)_(?!_main__$)", name) and guarded.isdisjoint(list_parents(name))
        }
        return self._follow(self.required | self._add_parents(public), [ImportTime.ALWAYS, ImportTime.SOMETIMES])
