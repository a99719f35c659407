"""The rule that an extension module has the function through which Python imports it."""

import posixpath
from collections.abc import Iterator

from provisor.audit.artifact import Artifact
from provisor.audit.findings import Severity
from provisor.audit.link_graph import InstalledBinary, LinkGraph, is_sample
from provisor.audit.registry import Problem, format_list, rule
from provisor.audit.usage.file_uses import FileUses, find_file_uses
from provisor.audit.usage.python_modules import to_module_name
from provisor.platforms.systems import is_system_library
from provisor.platforms.targets import (
    ENTRY_POINTS,
    SYMBOL_PREFIXES,
    has_importable_suffix,
    is_module_file,
    is_tagged_module_file,
    list_entry_points,
)

_FIRST_MINOR_WITH_EXPORT_HOOK = 15
_FIX = (
    'Give the file and the module the same name, and declare the function with PyMODINIT_FUNC or extern "C" and '
    "default visibility. A library that is not a module needs a name that no import statement finds."
)


@rule("extension-entry", Severity.ERROR, "wheel")
def modules_have_their_entry_point(artifact: Artifact) -> Iterator[Problem]:
    """An extension module does not export the function that Python calls to import it: `PyInit__c` for
    `_c.cpython-311-x86_64-linux-gnu.so`, or `PyModExport__c` from Python 3.15 on. The usual causes are a renamed
    file, a missing `extern "C"` and hidden visibility.

    It is an error when the package imports the file, when the file hides a Python source of the same name, or when
    it has a module's suffix and the package has no other use for it. A library that is only linked to, or opened by
    its path with ctypes or `torch.ops.load_library`, needs no entry point. It is a warning when the package may open
    the file in another way, or catches every failure to import it."""
    suspects = {
        item.member: (graph, item)
        for graph in artifact.link_graphs
        for item in graph.loadable
        if _is_suspect(artifact, graph, item)
    }
    if not suspects:
        return
    uses = find_file_uses(artifact, suspects)
    for member, (graph, item) in suspects.items():
        if severity := _judge(artifact, graph, item, uses):
            message = f"does not export {_list_accepted(artifact, item)[0]}, so Python cannot import it"
            if others := _list_own_entry_points(item):
                message += f"; it has {format_list(others)}"
            is_uncertain = is_sample(member) or _may_come_from_outside(graph, item)
            yield Problem(member, message, _FIX, Severity.WARNING if is_uncertain else severity)


def _list_accepted(artifact: Artifact, item: InstalledBinary) -> list[str]:
    """Return the functions of which any one lets every Python of the tag import the file."""
    name, tags = (to_module_name(item.member) or "").rpartition(".")[2], artifact.wheel_name
    init, export_hook = list_entry_points(name)
    accepted = [init, f"_cffi_pypyinit_{name}"]
    if item.name.endswith("_d.pyd"):  # Python's debug build on Windows.
        accepted.append(init.removesuffix("_d"))
    if tags and any(python[2:3] == "2" for python in tags.pythons):
        accepted.append(f"init{name}")
    if min(tags.minors if tags else (), default=0) >= _FIRST_MINOR_WITH_EXPORT_HOOK:
        accepted.append(export_hook)
    return accepted


def _list_own_entry_points(item: InstalledBinary) -> list[str]:
    return sorted(name for name in item.binary.exports if name.startswith(ENTRY_POINTS))


def _hides_source(artifact: Artifact, item: InstalledBinary) -> bool:
    """Return whether a source has the same module name. Python prefers the extension."""
    return f"{_remove_suffixes(item.member)}.py" in artifact.files


def _remove_suffixes(member: str) -> str:
    folder, name = posixpath.split(member)
    return posixpath.join(folder, name.partition(".")[0])


def _is_suspect(artifact: Artifact, graph: LinkGraph, item: InstalledBinary) -> bool:
    if item.binary.kind != "library" or not is_module_file(item.name) or not to_module_name(item.member):
        return False
    accepted = _list_accepted(artifact, item)
    if any(map(item.binary.symbols.defines, accepted)):
        return False
    # A package comes before a file of the same name.
    is_hidden = f"{_remove_suffixes(item.member)}/__init__.py" in artifact.files
    if is_hidden or not has_importable_suffix(item.name, graph.target, _FIRST_MINOR_WITH_EXPORT_HOOK):
        return False
    is_plain_library = not is_tagged_module_file(item.name) and (item.name.startswith("lib") or graph.users[item.path])
    if is_plain_library and not _hides_source(artifact, item) and not _list_own_entry_points(item):
        return False
    # dlsym also searches the libraries that the file needs, and GetProcAddress does not.
    searched = graph.list_loaded_with([item]) if graph.target.system != "windows" else ()
    return not any(other.binary.symbols.defines(name) for other in searched for name in accepted)


def _may_come_from_outside(graph: LinkGraph, item: InstalledBinary) -> bool:
    """Return whether the file is an empty shell around a library that is not in the package."""
    is_shell = graph.target.system != "windows" and not any(
        name.startswith(SYMBOL_PREFIXES) for name in (*item.binary.imports, *item.binary.exports)
    )
    needs = (name for name, edge in graph.links[item.path].items() if not edge.found)
    return is_shell and not all(is_system_library(name, graph.target) for name in needs)


def _judge(artifact: Artifact, graph: LinkGraph, item: InstalledBinary, uses: FileUses) -> Severity | None:
    module, imports = to_module_name(item.member) or "", uses.by_member[item.member].imports
    if _hides_source(artifact, item):
        # A source that is run as a program, or loaded by its path, is not imported.
        return Severity.ERROR if imports or not uses.is_opened(item.member) else Severity.WARNING
    if uses.is_opened(item.member):
        # Elsewhere, `from package import name` may take the handle that the package keeps under the file's name.
        is_imported = any(
            found.is_unconditional and (found.module != module or importer == module.rpartition(".")[0])
            for importer, found in imports
        )
        return Severity.ERROR if is_imported else None
    if imports:
        return Severity.WARNING if graph.usage.is_optional_module(item.member) else Severity.ERROR
    if graph.users[item.path]:
        return None
    has_other_entry, is_tagged = bool(_list_own_entry_points(item)), is_tagged_module_file(item.name)
    uses_python = has_other_entry or any(name.startswith(SYMBOL_PREFIXES) for name in item.binary.imports)
    if uses.opens_libraries:
        return Severity.WARNING if has_other_entry or (is_tagged and uses_python) else None
    if not is_tagged:
        is_only_module = len(graph.loadable) == 1 and not item.name.startswith("lib")
        return (Severity.ERROR if is_only_module else Severity.WARNING) if has_other_entry else None
    # Code that names the file may hand its path to another package, which opens it.
    return Severity.WARNING if uses.by_member[item.member].is_named and not uses_python else Severity.ERROR
