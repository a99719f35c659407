"""Finds a wheel's Python modules and what each of them imports, reading a source only when it is asked for."""

import ast
import io
import re
import sys
import warnings
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, cast

from provisor.audit.artifact import Artifact
from provisor.audit.link_graph import is_sample, to_site_path
from provisor.formats.archive import CHUNK, Entry, FormatError
from provisor.formats.zip_reader import ZipReader

MAX_SOURCE_BYTES = 16 * CHUNK
MAX_NAME_LENGTH = 1000
_MAX_SEARCHED_BYTES = 64 * CHUNK
_MAX_IMPORTERS_FOLLOWED = 4
_MAX_PARSES = 32
_STATEMENT_START = re.compile(rb"(?!(else|elif|except|finally)\b)[\w@]")
_STOPPING_CALL = re.compile(r"_*(exit|abort|die|fatal|fail|(re)?raise|throw)(_\w+)?")
IMPORT_ERRORS = ("ImportError", "Exception", "BaseException")
"""What catches the failure to load an extension module. ModuleNotFoundError does not."""


@dataclass(frozen=True)
class Import:
    module: str
    """An absolute name. `from a import b` gives both a and a.b, since b may be a module."""
    is_unconditional: bool
    """Whether it runs whenever the importing module is imported, which fails if it fails."""
    is_guarded: bool = False
    """Whether the code around it catches an ImportError and continues."""


class PythonModules:
    def __init__(self, artifact: Artifact) -> None:
        self._artifact = artifact
        self._imports: dict[str, tuple[Import, ...]] = {}
        self._optional: dict[tuple[str, int], bool] = {}

    @cached_property
    def sources(self) -> dict[str, str]:
        """The member of each Python source, by the name that it is imported as."""
        found: dict[str, str] = {}
        for member in self._artifact.files if self._artifact.kind == "wheel" else ():
            if member.endswith(".py") and (name := to_module_name(member)):
                found[name] = member if member.endswith("/__init__.py") else found.get(name, member)
        return found

    @cached_property
    def _entries(self) -> dict[str, Entry]:
        with suppress(FormatError):
            entries = ZipReader(cast(BinaryIO, _ReopenedFile(self._artifact.path))).entries
            return {entry.name: entry for entry in entries if entry.size <= MAX_SOURCE_BYTES}
        return {}

    def read(self, members: Collection[str]) -> Iterator[tuple[str, bytes]]:
        """Yield the content of members, without those that are corrupt or larger than MAX_SOURCE_BYTES."""
        for member in members:
            if member in self._entries:
                yield from _read_entry(self._entries[member])

    @cached_property
    def _searched(self) -> dict[str, bytes]:
        modules = {member: name for name, member in self.sources.items() if not is_sample(member)}
        texts, size = {}, 0
        for member, source in self.read(modules):
            if (size := size + len(source)) > _MAX_SEARCHED_BYTES:
                break
            texts[modules[member]] = source
        return texts

    def search(self, *words: str) -> list[str]:
        """Return the modules, other than tests and examples, whose text contains one of the words."""
        wanted = [word.encode(errors="replace") for word in words]
        return [name for name, source in self._searched.items() if any(word in source for word in wanted)]

    def parse(self, module: str) -> ast.Module | None:
        """Return a module's syntax tree, or None if it has no source that this Python can parse."""
        sources = self.read([self.sources[module]] if module in self.sources else [])
        return next((_parse_known_syntax(source) for _, source in sources), None)

    def get_package(self, module: str) -> str:
        """Return the package that a module's relative imports start from."""
        return module if self.sources[module].endswith("/__init__.py") else module.rpartition(".")[0]

    def list_imports(self, module: str) -> tuple[Import, ...]:
        """Return a module's imports in source order, or none if it has no source that this Python can parse."""
        if module not in self._imports:
            self._imports[module] = ()
            if tree := self.parse(module):
                with suppress(RecursionError):
                    self._imports[module] = tuple(_find_imports(tree, self.get_package(module), True, False))
        return self._imports[module]

    def follow_imports(self, module: str) -> Iterator[Import]:
        """Yield what importing a module may import, itself included, in the order in which Python starts on each."""
        seen, pending = set(), [Import(module, True)]
        while pending:
            step = pending.pop()
            package = Import(step.module.rpartition(".")[0], step.is_unconditional)
            if 0 < len(package.module) <= MAX_NAME_LENGTH and package not in seen:
                pending += [step, package]
            elif step not in seen:
                seen.add(step)
                yield step
                inner = reversed(self.list_imports(step.module))
                pending += [Import(one.module, step.is_unconditional and one.is_unconditional) for one in inner]

    def is_foreign(self, module: str) -> bool:
        """Return whether a module must come from another distribution."""
        top = module.partition(".")[0]
        return top not in sys.stdlib_module_names and top not in self._top_names

    @cached_property
    def _top_names(self) -> set[str]:
        return {re.split("[/.]", to_site_path(member) or "", maxsplit=1)[0] for member in self._artifact.files}

    def is_optional(self, module: str, depth: int = _MAX_IMPORTERS_FOLLOWED) -> bool:
        """Return whether the module is imported, and each import is guarded or is in a module that is optional."""
        if (module, depth) not in self._optional:
            verdicts = (
                item.is_guarded or (depth > 0 and "." in importer and self.is_optional(importer, depth - 1))
                for importer, item in self._find_importers(module)
            )
            self._optional[module, depth] = next(verdicts, False) and all(verdicts)
        return self._optional[module, depth]

    def _find_importers(self, module: str) -> Iterator[tuple[str, Import]]:
        inside, (package, _, name) = f"{module}.", module.rpartition(".")
        # Those of the same package come first, since they most often settle the question.
        for importer in sorted(self.search(name), key=lambda other: not other.startswith(package)):
            if not f"{importer}.".startswith(inside):
                imports = self.list_imports(importer)
                yield from ((importer, item) for item in imports if f"{item.module}.".startswith(inside))


class _ReopenedFile:
    """A file that is open only during a read, so that its reader can be kept and need not be closed."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = offset + (self._path.stat().st_size if whence == io.SEEK_END else 0)
        return self._offset

    def read(self, size: int) -> bytes:
        with self._path.open("rb") as file:
            file.seek(self._offset)
            data = file.read(size)
        self._offset += len(data)
        return data


def to_module_name(member: str) -> str | None:
    """Return the name that a source or an extension module is imported as, or None if it cannot be imported."""
    *parts, file = (to_site_path(member) or "").split("/")
    if (stem := file.partition(".")[0]) != "__init__":
        parts.append(stem)
    return ".".join(parts) if parts and all(map(str.isidentifier, parts)) else None


def _read_entry(entry: Entry) -> Iterator[tuple[str, bytes]]:
    with suppress(FormatError):
        yield entry.name, b"".join(entry.chunks())


def _parse_known_syntax(source: bytes) -> ast.Module | None:
    """Parse a source without the top-level statements that this Python refuses, since it may be for a later one."""
    for _ in range(min(_MAX_PARSES, 1 + CHUNK // (len(source) + 1))):
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(source)
        except SyntaxError as error:
            lines = source.splitlines(keepends=True)
            starts = [index for index, line in enumerate(lines) if _STATEMENT_START.match(line)]
            after = bisect_left(starts, error.lineno or 0)
            if not after:
                break
            del lines[starts[after - 1] : [*starts, len(lines)][after]]
            source = b"".join(lines)
        except (ValueError, RecursionError, MemoryError):
            break
    return None


def resolve_base(node: ast.ImportFrom, package: str) -> str:
    """Return the absolute name of the module that a `from` statement imports from."""
    parents = package.split(".")[: package.count(".") + 2 - node.level] if node.level else []
    return ".".join(filter(None, [*parents, node.module]))


def get_last_name(node: ast.AST | None) -> str:
    """Return c for the expressions `c` and `a.b.c`, and an empty string for any other."""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def _find_imports(node: ast.AST, package: str, is_unconditional: bool, is_guarded: bool) -> Iterator[Import]:
    if isinstance(node, ast.Import):
        yield from (Import(alias.name, is_unconditional, is_guarded) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = resolve_base(node, package)
        names = (f"{base}.{alias.name}" for alias in node.names if alias.name != "*")
        yield from (Import(name, is_unconditional, is_guarded) for name in (base, *names))
    else:
        # A function runs outside the statements around its definition.
        is_guarded &= not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        children = [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]
        for index, child in enumerate(children):
            is_direct = _always_runs(index, node)
            yield from _find_guarded(child, children, index, package, is_unconditional and is_direct, is_guarded)


def _find_guarded(
    node: ast.AST, siblings: Sequence[ast.AST], index: int, package: str, is_unconditional: bool, is_guarded: bool
) -> Iterator[Import]:
    is_for_types = isinstance(node, ast.If) and get_last_name(node.test) == "TYPE_CHECKING"
    if not isinstance(node, ast.Try | ast.With | ast.If) or not (
        is_for_types or survives(node, IMPORT_ERRORS, siblings[index + 1 :])
    ):
        yield from _find_imports(node, package, is_unconditional, is_guarded)
        return
    body = set(node.body)
    rest = [child for child in ast.iter_child_nodes(node) if child not in body and not isinstance(child, ast.expr)]
    others = [*_find_imports(ast.Module(cast(list[ast.stmt], rest), []), package, False, is_guarded)]
    # A handler that looks for the same module under another name does not do without it.
    retried = {item.module.rpartition(".")[2] for item in others if not item.is_guarded}
    for item in () if is_for_types else _find_imports(ast.Module(node.body, []), package, False, False):
        is_retried = item.module.rpartition(".")[2] in retried
        yield Import(item.module, False, item.is_guarded or is_guarded or not is_retried)
    yield from others


def _always_runs(index: int, parent: ast.AST) -> bool:
    """Return whether the child at this index runs whenever its parent does."""
    if isinstance(parent, ast.Try):
        # A handler that only rewords the error does not make the import optional.
        return index < len(parent.body) and all(isinstance(item.body[-1], ast.Raise) for item in parent.handlers)
    return isinstance(parent, ast.Module | ast.With | ast.ClassDef)


def survives(node: ast.AST, errors: Collection[str], following: Sequence[ast.AST]) -> bool:
    """Return whether a `try` or a `with` catches one of the errors, and neither it nor what follows then gives up."""
    if isinstance(node, ast.With):
        calls = (item.context_expr for item in node.items if isinstance(item.context_expr, ast.Call))
        caught = (name for call in calls if get_last_name(call.func) == "suppress" for name in call.args)
        return any(get_last_name(name) in errors for name in caught)
    for handler in node.handlers if isinstance(node, ast.Try) else ():
        if handler.type is None or any(get_last_name(name) in errors for name in ast.walk(handler.type)):
            # A handler may only record the failure, for a later `if` to raise.
            recorded = {item.id for item in _list_names(handler) if isinstance(item.ctx, ast.Store)}
            tests = (item for item in (following if recorded else ()) if isinstance(item, ast.If))
            later = (item for item in tests if any(name.id in recorded for name in _list_names(item.test)))
            return not any(map(_gives_up, [handler, *later]))
    return False


def _list_names(node: ast.AST) -> Iterator[ast.Name]:
    return (item for item in ast.walk(node) if isinstance(item, ast.Name))


def _gives_up(node: ast.AST) -> bool:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        return False
    is_exit = isinstance(node, ast.Call) and _STOPPING_CALL.fullmatch(get_last_name(node.func))
    return isinstance(node, ast.Raise) or bool(is_exit) or any(map(_gives_up, ast.iter_child_nodes(node)))
