"""Finds a wheel's Python modules and what each of them imports, reading a source only when it is asked for."""

import ast
import warnings
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from provisor.audit.artifact import Artifact
from provisor.audit.link_graph import to_site_path
from provisor.formats.archive import CHUNK, Entry, FormatError
from provisor.formats.zip_reader import ZipReader

MAX_SOURCE_BYTES = 16 * CHUNK


@dataclass(frozen=True)
class Import:
    module: str
    """An absolute name. `from a import b` gives both a and a.b, since b may be a module."""
    is_unconditional: bool
    """Whether it runs whenever the importing module is imported, which fails if it fails."""


class PythonModules:
    def __init__(self, artifact: Artifact) -> None:
        self._artifact = artifact
        self._imports: dict[str, tuple[Import, ...]] = {}

    @cached_property
    def sources(self) -> dict[str, str]:
        """The member of each Python source, by the name that it is imported as."""
        found: dict[str, str] = {}
        for member in self._artifact.files if self._artifact.kind == "wheel" else ():
            if member.endswith(".py") and (name := to_module_name(member)):
                found[name] = member if member.endswith("/__init__.py") else found.get(name, member)
        return found

    def read(self, members: Collection[str]) -> Iterator[tuple[str, bytes]]:
        """Yield the content of members, without those that are corrupt or larger than MAX_SOURCE_BYTES."""
        with self._artifact.path.open("rb") as file, suppress(FormatError):
            for entry in ZipReader(file).entries:
                if entry.name in members and entry.size <= MAX_SOURCE_BYTES:
                    yield from _read_entry(entry)

    def list_imports(self, module: str) -> tuple[Import, ...]:
        """Return a module's imports in source order, or none if it has no source that this Python can parse."""
        if module not in self._imports:
            self._imports[module] = ()
            for member, source in self.read([self.sources[module]]) if module in self.sources else ():
                package = module if member.endswith("/__init__.py") else module.rpartition(".")[0]
                with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    self._imports[module] = tuple(_find_imports(ast.parse(source), package, True))
        return self._imports[module]


def to_module_name(member: str) -> str | None:
    """Return the name that a source or an extension module is imported as, or None if it cannot be imported."""
    *parts, file = (to_site_path(member) or "").split("/")
    if (stem := file.partition(".")[0]) != "__init__":
        parts.append(stem)
    return ".".join(parts) if parts and all(map(str.isidentifier, parts)) else None


def _read_entry(entry: Entry) -> Iterator[tuple[str, bytes]]:
    with suppress(FormatError):
        yield entry.name, b"".join(entry.chunks())


def _find_imports(node: ast.AST, package: str, is_unconditional: bool) -> Iterator[Import]:
    if isinstance(node, ast.Import):
        yield from (Import(alias.name, is_unconditional) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        parents = package.split(".")[: package.count(".") + 2 - node.level] if node.level else []
        base = ".".join(filter(None, [*parents, node.module]))
        names = (f"{base}.{alias.name}" for alias in node.names if alias.name != "*")
        yield from (Import(name, is_unconditional) for name in (base, *names))
    else:
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.expr):
                yield from _find_imports(child, package, is_unconditional and _always_runs(child, node))


def _always_runs(child: ast.AST, parent: ast.AST) -> bool:
    if isinstance(parent, ast.Try):
        # A handler that only rewords the error does not make the import optional.
        return child in parent.body and all(isinstance(item.body[-1], ast.Raise) for item in parent.handlers)
    return isinstance(parent, ast.Module | ast.With | ast.ClassDef)
