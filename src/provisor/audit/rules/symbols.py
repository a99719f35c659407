"""Rules about the symbols that binaries import."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence

from provisor.audit.artifact import Artifact
from provisor.audit.findings import Severity
from provisor.audit.link_graph import InstalledBinary, LinkGraph
from provisor.audit.python_modules import Import, PythonModules, to_module_name
from provisor.audit.registry import Problem, format_list, rule
from provisor.audit.symbol_lookup import Cause, MissingSymbol, Scope, SymbolLookup
from provisor.platforms.system_symbols import choose_table, get_exports, is_python_export
from provisor.platforms.systems import is_system_library, is_vendor_library

_TEXTS = {
    Cause.UNDEFINED: (
        "which nothing that is loaded with it defines",
        "Compile the source file that defines it, or link the library that does.",
    ),
    Cause.NOT_EXPORTED: ("which {source} does not export", "Ship the build of the library that it was linked with."),
    Cause.NOT_IN_WINDOWS: (
        "which {source} is not known to export",
        "If only a recent Windows has it, get it with GetProcAddress.",
    ),
    Cause.NOT_IN_PYTHON: (
        "which {source} does not export",
        "Compile it with that Python's headers, and use only the functions that they declare.",
    ),
    Cause.TOO_NEW: (
        "which {source} does not have on {label}",
        "Compile it with the headers and libraries of the oldest system, or raise the tag.",
    ),
    Cause.SYSTEM_NOT_LINKED: (
        "from {source}, which it does not link",
        "Link that library; link C++ with a C++ compiler.",
    ),
    Cause.PACKAGE_NOT_LINKED: ("from {source}, which it does not link", "Link that library."),
    Cause.DEPENDENCY_NOT_LINKED: ("from a library of {source} that it does not link", "Link that library."),
}
_OF_ONE_LIBRARY = (Cause.NOT_EXPORTED, Cause.NOT_IN_WINDOWS)
_FROM_A_DEPENDENCY = (Cause.DEPENDENCY_NOT_LINKED, Cause.SYSTEM_NOT_LINKED)
# What the programs that load packages link themselves. The .NET host is written in C++.
_LOADED_BY_PYTHON = ("libm.so.6",)
_LOADED_BY_OTHER_HOSTS = ("libm.so.6", "libstdc++.so.6", "libgcc_s.so.1")
# The prefixes of the frameworks that a process on macOS tends to have loaded, whose exports are not listed.
_APPLE_NAME = re.compile(r"k?(CF|NS|IO|SC|Sec)[A-Z]|_*(objc|OBJC|sel|class|object|method|protocol)_")
_APPLE_STYLE = re.compile(rf"k?[A-Z]{{3,5}}[a-z]|{_APPLE_NAME.pattern}")


class _HostProcess:
    """What the package's Python code shows about the process that loads its binaries."""

    def __init__(self, artifact: Artifact) -> None:
        self._artifact, self._modules = artifact, PythonModules(artifact)

    @property
    def system_libraries(self) -> Sequence[str]:
        return _LOADED_BY_PYTHON if self._artifact.kind == "wheel" else _LOADED_BY_OTHER_HOSTS

    def may_load_dependency_first(self, symbol: MissingSymbol, dependents: Sequence[InstalledBinary]) -> bool:
        libraries = self._artifact.dependency_libraries
        is_ruled_out = libraries and libraries.is_complete and symbol.cause not in _FROM_A_DEPENDENCY
        if is_ruled_out or not self._artifact.has_dependencies(required=True):
            return False
        extensions = {name for item in dependents if item.is_extension and (name := to_module_name(item.member))}
        return not any(self._is_imported_first(name) for name in extensions)

    def _is_imported_first(self, extension: str) -> bool:
        """Return whether importing the top-level package imports the extension before any other distribution."""
        top = extension.partition(".")[0]
        seen, pending = set(), [Import(top, True)] * (top != extension)
        while pending:
            step = pending.pop()
            first = step.module.partition(".")[0]
            if step.module == extension:
                return step.is_unconditional
            if first != top and first not in sys.stdlib_module_names:
                return False
            if step.module not in seen:
                seen.add(step.module)
                inner = self._modules.list_imports(step.module)
                pending += [Import(one.module, step.is_unconditional and one.is_unconditional) for one in inner[::-1]]
                # A module's package is imported before it.
                if (parent := step.module.rpartition(".")[0]) and parent not in seen:
                    pending.append(Import(parent, step.is_unconditional))
        return False


@rule("symbol-undefined", Severity.ERROR)
def imported_symbols_are_defined(artifact: Artifact) -> Iterator[Problem]:
    """A binary imports a symbol that its loader will not find: a source file was left out, a library was not
    linked, or the symbol is newer than a bundled library, the tag's oldest system or the tag's Python. Weak symbols
    do not count. With `--resolve`, the libraries of the dependencies are searched too.

    It is a warning where the package works without the binary, or where the process may supply the symbol: the host
    program, a library that the package opens with `RTLD_GLOBAL`, or a dependency that is imported first. It is a note
    when the binary links a library that was not read, which probably has the symbol."""
    host = _HostProcess(artifact)
    for graph in artifact.link_graphs:
        lookup = SymbolLookup(artifact, graph)
        unread: set[str] = set()
        for item in graph.loadable:
            groups: dict[tuple[Cause, str, Severity], list[str]] = defaultdict(list)
            for symbol in lookup.find_missing(item):
                if _may_be_in_unread_library(symbol, item, lookup):
                    unread |= lookup.get_scope(item).unread
                elif severity := _choose_severity(symbol, item, graph, lookup, host):
                    groups[symbol.cause, symbol.source, severity].append(symbol.name)
            for (cause, source, severity), names in groups.items():
                reason, fix = _TEXTS[cause]
                reason = reason.format(source=source, label=graph.target.label)
                message = f"uses {format_list(sorted(set(names)), 3)}, {reason}"
                yield Problem(item.member, message, fix, severity, cause=reason if source else None)
        if unread:
            message = f"has imports that were not checked, since it does not contain {format_list(sorted(unread))}"
            fix = "--resolve checks those from dependencies, and --install checks all."
            yield Problem(None, message, fix, Severity.NOTE)


def _may_be_in_unread_library(symbol: MissingSymbol, item: InstalledBinary, lookup: SymbolLookup) -> bool:
    """Return whether a library that was not read probably defines the symbol, or loads a library that does."""
    if item.binary.format == "pe" or symbol.cause in _OF_ONE_LIBRARY or _is_of_another_python(symbol):
        return False
    scope = lookup.get_scope(item)
    if item.binary.format == "macho" and any(group.library for group in item.binary.symbols.imports):
        # The linker binds what a linked library defines, so a flat import can only be of what a framework loads.
        is_of_system = _links_framework(scope) and bool(_APPLE_STYLE.match(symbol.name))
    else:
        is_of_system = bool(scope.unread_system)
    # GPU toolkits have C interfaces.
    return is_of_system or any(not (_is_cxx(symbol) and is_vendor_library(name)) for name in scope.unread)


def _links_framework(scope: Scope) -> bool:
    return any("." not in name for name in scope.unread_system)


def _is_cxx(symbol: MissingSymbol) -> bool:
    return symbol.name.startswith("_Z")


def _is_of_another_python(symbol: MissingSymbol) -> bool:
    return symbol.cause is Cause.NOT_IN_PYTHON and is_python_export(symbol.name)


def _choose_severity(
    symbol: MissingSymbol, item: InstalledBinary, graph: LinkGraph, lookup: SymbolLookup, host: _HostProcess
) -> Severity | None:
    """Return how serious a missing symbol is, or None if the package evidently supplies it as it runs."""
    cause, is_core = symbol.cause, item.member in graph.core
    if item.binary.format == "pe" or cause in _OF_ONE_LIBRARY or _is_of_another_python(symbol):
        is_certain = is_core and not symbol.is_optional and cause is not Cause.NOT_IN_WINDOWS
        return Severity.ERROR if is_certain else Severity.WARNING
    dependents, scope = lookup.list_dependents(item), lookup.get_scope(item)
    if any(other.binary.kind == "program" for other in dependents) and not any(one.is_extension for one in dependents):
        return Severity.ERROR if is_core and not (scope.unread or scope.unread_versioned) else Severity.WARNING
    is_of_a_program = any(
        one.binary.kind == "program" and one.binary.symbols.defines(symbol.name) for one in graph.loadable
    )
    may_be_global = _may_be_global(symbol, graph, lookup)
    if (is_of_a_program and not item.is_extension) or (cause is Cause.PACKAGE_NOT_LINKED and may_be_global):
        return None
    if item.binary.format == "macho":
        # dyld's flat namespace has every module that Python imported, and all that the system loaded for it.
        if cause is Cause.PACKAGE_NOT_LINKED and symbol.source in graph.core:
            return Severity.WARNING if is_core else None
        if _APPLE_NAME.match(symbol.name) or symbol.name in get_exports(choose_table("linux", "x86_64"), "libz.so.1"):
            return Severity.WARNING
    others = (one for one in graph.loadable if one.member in graph.core and id(one.binary) not in scope.binaries)
    may_be_supplied = (
        not is_core
        or scope.unread
        or scope.unread_versioned
        or (_links_framework(scope) and not _is_cxx(symbol))
        or (cause is Cause.SYSTEM_NOT_LINKED and symbol.source in host.system_libraries)
        or (cause is Cause.PACKAGE_NOT_LINKED and any(map(_opens_libraries, others)))
        or may_be_global
        or host.may_load_dependency_first(symbol, dependents)
    )
    return Severity.WARNING if may_be_supplied else Severity.ERROR


def _may_be_global(symbol: MissingSymbol, graph: LinkGraph, lookup: SymbolLookup) -> bool:
    """Return whether a library that Python code opens with RTLD_GLOBAL, or one that it needs, may define the symbol."""
    if (libraries := graph.usage.global_libraries) is None:
        return True
    loaded = {path: one for library in libraries for path, one in lookup.list_loaded_with(library).items()}
    outside = (edge.need.name for edge in graph.external if edge.dependent.path in loaded)
    return any(one.binary.symbols.defines(symbol.name) for one in loaded.values()) or any(
        name == symbol.source or not is_system_library(name, graph.target) for name in outside
    )


def _opens_libraries(item: InstalledBinary) -> bool:
    return any("dlopen" in group.names for group in item.binary.symbols.imports)
