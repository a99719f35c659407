"""Decides which binaries a package cannot work without. Python code is read only for a question that depends on it."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING

from provisor.audit.artifact import Artifact
from provisor.audit.link_graph import InstalledBinary, is_sample
from provisor.platforms.systems import is_vendor_library
from provisor.platforms.table import is_shared_library
from provisor.platforms.targets import is_module_file

if TYPE_CHECKING:
    from provisor.audit.usage.python_loads import Load, PythonLoads
    from provisor.audit.usage.python_modules import PythonModules

_PLUGIN = re.compile("plug-?in|provider", re.IGNORECASE)


class PythonCode:
    """What a wheel's Python code does with its binaries, on any target. Other packages have none."""

    def __init__(self, artifact: Artifact) -> None:
        self._artifact = artifact

    @property
    def modules(self) -> PythonModules:
        return self._artifact.modules

    @cached_property
    def loads(self) -> PythonLoads:
        from provisor.audit.usage.python_loads import PythonLoads

        names = (self.get_module_name(item.member) for item in self._artifact.loadable if item.is_extension)
        return PythonLoads(self.modules, list(filter(None, names)))

    @staticmethod
    def get_module_name(member: str) -> str:
        from provisor.audit.usage.python_modules import to_module_name

        return to_module_name(member) or ""


class Usage:
    """How a package uses its binaries on one target, leaving aside what they need of one another."""

    def __init__(
        self,
        artifact: Artifact,
        python: PythonCode,
        binaries: Sequence[InstalledBinary],
        planned: Collection[str],
        plugins: Collection[str],
    ) -> None:
        """`planned` and `plugins` are the members that the manifest calls the core, and a provider's."""
        self._artifact, self._python, self._binaries = artifact, python, binaries
        self._planned, self._plugins = planned, plugins
        self._libraries = [item for item in binaries if item.binary.kind == "library" and not item.is_extension]
        self._has_extension = any(item.is_extension for item in binaries)
        self._imported_first: dict[str, set[str]] = {}

    def is_imported(self, item: InstalledBinary) -> bool:
        """Return whether importing the package loads the binary, and fails if that fails."""
        if item.member in self._plugins:
            return False
        if item.is_extension:
            return not self.is_optional_module(item.member)
        return item.member in self._planned or (item.binary.kind == "library" and item.member in self._opened_on_import)

    def is_optional_module(self, member: str) -> bool:
        """Return whether the package imports an extension module only where it catches the failure and continues."""
        name = self._python.get_module_name(member)
        return bool(name) and self._python.modules.is_optional(name)

    def is_required(self, item: InstalledBinary) -> bool:
        if not self._artifact.api.is_installable or item.member in self._plugins:
            # The users of an SDK link it themselves, against libraries of their own system.
            return False
        if item.binary.kind == "program":
            return self._is_required_program(item)
        if item.is_extension:
            return self.is_imported(item)
        return item.member in self._main_libraries or self.is_imported(item) or item.member in self._only_opened

    def list_opened(self, before: InstalledBinary | None = None) -> list[list[InstalledBinary]]:
        """Return the libraries that each call in the Python code opens: all, or those before an extension's import."""
        if not self._libraries or self._artifact.kind != "wheel":
            return []
        loads = self._python.loads
        return list(
            map(self._match, loads.list_before(self._python.get_module_name(before.member)) if before else loads.loads)
        )

    def is_opened_first(self, library: InstalledBinary, dependents: Iterable[InstalledBinary]) -> bool:
        """Return whether importing the package opens a library before any of the binaries that need it."""
        others = [item for item in dependents if item != library]
        for index, group in enumerate(self.list_opened()):
            if any(item in group for item in others):
                break
            if library in group:
                is_early = all(len(self.list_opened(item)) > index for item in others if item.is_extension)
                load = self._python.loads.loads[index]
                return is_early and load.is_on_import and not load.is_guarded
        return False

    @cached_property
    def global_libraries(self) -> list[InstalledBinary] | None:
        """The libraries that Python code opens with RTLD_GLOBAL, or None if it may open others in that way."""
        from provisor.audit.usage.python_loads import GLOBAL

        if self._python.modules.search("setdlopenflags"):
            return None
        if not self._python.modules.search(GLOBAL):
            return []
        loads = [load for load in self._python.loads.loads if load.is_global]
        groups = [self._match(load) for load in loads]
        names = {word.rpartition("/")[2] for load in loads for word in load.strings}
        is_outside = any(map(is_shared_library, names - {item.name for group in groups for item in group}))
        if is_outside or not (groups and all(groups)):
            return None
        return [item for group in groups for item in group]

    def is_loaded_before_dependencies(self, item: InstalledBinary) -> bool:
        """Return whether importing the top-level package loads the binary before it imports another distribution."""
        if not item.is_extension:
            return item.member in self._opened_before_dependencies
        name = self._python.get_module_name(item.member)
        top = name.partition(".")[0]
        if top not in self._imported_first:
            modules = self._python.modules
            steps = takewhile(lambda step: not modules.is_foreign(step.module), modules.follow_imports(top))
            self._imported_first[top] = {step.module for step in steps if step.is_unconditional}
        return name != top and name in self._imported_first[top]

    @cached_property
    def _opened_before_dependencies(self) -> set[str]:
        loads = self._python.loads.loads if self._artifact.kind == "wheel" else []
        return self._list_members(load for load in loads if load.is_on_import and not load.follows_dependency)

    def may_set_search_path(self, program: InstalledBinary) -> bool:
        """Return whether Python code may start the program with the package's folders on the loader's search path."""
        return not program.is_command and bool(self._python.modules.search("LD_LIBRARY_PATH"))

    def _match(self, load: Load) -> list[InstalledBinary]:
        from provisor.audit.usage.python_loads import match_libraries

        return match_libraries(load, self._libraries)

    def _list_members(self, loads: Iterable[Load]) -> set[str]:
        return {item.member for load in loads if not load.is_guarded for item in self._match(load)}

    @cached_property
    def _opened_on_import(self) -> set[str]:
        loads = self._python.loads.loads if self._artifact.kind == "wheel" else []
        return self._list_members(load for load in loads if load.is_on_import)

    @cached_property
    def _only_opened(self) -> set[str]:
        """In a wheel that loads nothing on import, the one library that its code opens later."""
        if self._has_extension or self._artifact.kind != "wheel" or self._opened_on_import:
            return set()
        members = self._list_members(self._python.loads.loads)
        return self._keep_if_single(item for item in self._unmarked if item.member in members)

    @cached_property
    def _unmarked(self) -> list[InstalledBinary]:
        """The libraries that neither the manifest, their path nor their need for a GPU marks as plugins."""
        own = [item for item in self._libraries if item.member not in self._plugins and not is_sample(item.member)]
        own = [item for item in own if not _PLUGIN.search(item.member.partition("/")[2])]
        return [item for item in own if not _is_for_gpu(item)] or own

    @cached_property
    def _main_libraries(self) -> set[str]:
        needed = {posixpath.basename(need.name).lower() for item in self._binaries for need in item.binary.needs}
        tops = [
            item
            for item in self._unmarked
            if not needed.intersection(
                posixpath.basename(name).lower() for name in (item.name, item.binary.soname or "")
            )
        ]
        if self._artifact.kind != "wheel":
            # Managed code can call into any of them.
            return {item.member for item in tops or self._unmarked}
        return set() if self._has_extension or self._programs else self._keep_if_single(tops)

    @cached_property
    def _programs(self) -> list[InstalledBinary]:
        programs = (item for item in self._binaries if item.binary.kind == "program" and not is_sample(item.member))
        return [item for item in programs if not (is_shared_library(item.name) or is_module_file(item.name))]

    def _is_required_program(self, item: InstalledBinary) -> bool:
        if self._artifact.kind != "wheel":
            return not self._libraries and item.member in self._keep_if_single(self._programs)
        name = item.name.removesuffix(".exe")
        entry_points = (self._artifact.text(self._artifact.dist_info("entry_points.txt")) or b"").decode(
            errors="replace"
        )
        if item.is_command or re.search(rf"^{re.escape(name)} *=", entry_points, re.MULTILINE):
            return True
        if item.member not in self._keep_if_single(self._programs):
            return False
        # Beside an extension module, it may be a tool that the package never starts.
        quoted = (f"{start}{file}{quote}" for file in (name, item.name) for quote in "'\"" for start in (quote, "/"))
        return not self._has_extension or bool(self._python.modules.search(*quoted))

    def _keep_if_single(self, binaries: Iterable[InstalledBinary]) -> set[str]:
        """Return the members if they are copies of one file, as a wheel has in place of symbolic links."""
        members = {item.member for item in binaries}
        files = (self._artifact.files[member] for member in members)
        return members if len({(file.size, file.digests.get("sha256")) for file in files}) == 1 else set()


def _is_for_gpu(item: InstalledBinary) -> bool:
    return any(map(is_vendor_library, (item.name, *(need.name for need in item.binary.needs if not need.optional))))
