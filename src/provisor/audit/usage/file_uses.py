"""Searches a wheel's Python sources for how they use some of its files. Only rules that suspect a file ask."""

import posixpath
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from provisor.audit.artifact import Artifact
from provisor.audit.usage.python_modules import Import, PythonModules, to_module_name

# What opens a library by its path: ctypes, cffi, PyTorch, TensorFlow, SQLite and importlib.
_OPENS = re.compile(
    rb"CDLL|PyDLL|WinDLL|[cC]dll|windll|LoadLibrary|load_\w*library|load_extension|dlopen"
    rb"|spec_from_file_location|find_spec|ExtensionFileLoader|load_dynamic"
)
_IMPORT = re.compile(rb"^[ \t]*(?:from[ \t]+[\w.]+[ \t]+)?import\b[ \t]*(?:\([^()]*\)|(?:\\\r?\n|.)*)", re.MULTILINE)


@dataclass
class FileUse:
    imports: list[tuple[str, Import]] = field(default_factory=list)
    """Each import of the file's module name, or of a name in it, with the module that has the statement."""
    is_named: bool = False
    """Whether a source has its name anywhere but in an import statement."""


@dataclass(frozen=True)
class FileUses:
    by_member: dict[str, FileUse]
    opens_libraries: bool
    changes_modes: bool

    def is_opened(self, member: str) -> bool:
        """Return whether the sources may open the file by its path, as ctypes does."""
        return self.opens_libraries and self.by_member[member].is_named


def find_file_uses(artifact: Artifact, members: Collection[str]) -> FileUses:
    modules, uses = artifact.modules, {member: FileUse() for member in members}
    names = {member: name for name, member in modules.sources.items()}
    words = {member: _to_word(member) for member in members}
    opens = changes_modes = False
    for path, source in modules.read(names) if names and members else ():
        opens = opens or bool(_OPENS.search(source))
        changes_modes = changes_modes or b"chmod" in source
        if not (mentioned := [member for member, word in words.items() if word in source]):
            continue
        statements, rest = b"\n".join(_IMPORT.findall(source)), _IMPORT.sub(b"", source)
        for member in mentioned:
            word = re.compile(rb"(?<![^\W_])(?:lib)?%s(?![^\W_])" % re.escape(words[member]))
            uses[member].is_named |= bool(word.search(rest))
            if word.search(statements):
                uses[member].imports += _find_imports_of(member, names[path], modules)
    return FileUses(uses, opens, changes_modes)


def _to_word(member: str) -> bytes:
    """Return the part of a file's name that code must spell out, whichever prefix and suffix it adds."""
    folder, name = posixpath.split(member)
    stem = name.partition(".")[0] or name
    stem = posixpath.basename(folder) if stem == "__init__" else stem.removeprefix("lib") or stem
    return stem.encode(errors="replace")


def _find_imports_of(member: str, importer: str, modules: PythonModules) -> Iterator[tuple[str, Import]]:
    if module := to_module_name(member):
        imports = modules.list_imports(importer)
        yield from ((importer, item) for item in imports if f"{item.module}.".startswith(f"{module}."))
