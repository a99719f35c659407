"""Rules about whether binaries will find what they need, and load."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from provisor.audit.artifact import Artifact
from provisor.audit.findings import Severity
from provisor.audit.link_graph import InstalledBinary, LinkEdge, LinkGraph, cell_for
from provisor.audit.members import static_runtimes
from provisor.audit.registry import Problem, listed, rule
from provisor.planning.requirements import is_external, not_to_bundle
from provisor.platforms.loaders import is_relative_entry
from provisor.platforms.systems import is_system_folder, is_system_library, is_vendor_library
from provisor.platforms.table import is_shared_library
from provisor.platforms.targets import libc_of
from provisor.support.files import size_text

# Where glibc takes a library that does not say for one that wants an executable stack: DEFAULT_STACK_PERMS.
_EXECUTABLE_BY_DEFAULT = ("x86_64", "i686")


@rule("binary-corrupt", Severity.ERROR)
def binaries_can_be_read(artifact: Artifact) -> Iterator[Problem]:
    """A library or an extension module starts as ELF, PE or Mach-O and is cut short or damaged. It is a
    warning for a file with any other name, or among a package's tests."""
    for member in artifact.members if artifact.kind != "sdist" else ():
        if member.binary_damage:
            is_library = is_shared_library(member.name) or member.name.endswith((".so", ".pyd"))
            is_sample = re.search(r"(^|/)(tests?|testdata|samples?)/", member.path)
            severity = None if is_library and not is_sample else Severity.WARNING
            yield Problem(
                member.path,
                member.binary_damage,
                "Build it again, and check each tool that changes it afterwards.",
                severity,
            )


def missing_versions(use: LinkEdge, defined: tuple[str, ...]) -> list[str]:
    """The loader lets a library with no versions at all stand in for any."""
    return [version for version in use.need.versions if defined and version not in defined]


@rule("library-missing", Severity.ERROR)
def needed_libraries_are_found(artifact: Artifact) -> Iterator[Problem]:
    """A needed library, or a symbol version in it, is not reachable by the search path, not part of the
    system, and not supplied by a declared dependency. The search follows each system's loader: RPATH (also
    inherited), RUNPATH and `$ORIGIN`; `@rpath` and `@loader_path`; on Windows any DLL in the package, Python's
    own and the C runtime. It covers the libraries that a provider `opens`.

    It is a warning when only a plugin or a helper program needs the library, when the manifest calls it
    `external`, or when the package has dependencies and `--resolve` was not given."""
    for view in artifact.views:
        for use in view.uses:
            name = use.need.name
            if use.found:
                if lacking := missing_versions(use, use.found.binary.defined_versions):
                    message = f"needs {listed(lacking)} from {name}, and the package's copy does not have that"
                    yield Problem(
                        use.user.member, message, "Bundle the library that it was linked with.", _severity(use)
                    )
            elif not (is_system_library(name, view.target) or is_vendor_library(name) or _is_weak(use, view)):
                yield from _from_outside(artifact, view, use)


def _severity(use: LinkEdge) -> Severity:
    return Severity.ERROR if use.is_core else Severity.WARNING


def _is_weak(use: LinkEdge, view: LinkGraph) -> bool:
    """dyld goes on without a weak library."""
    return view.target.system == "macos" and use.need.optional and use.need in use.user.binary.needs


def _from_outside(artifact: Artifact, view: LinkGraph, use: LinkEdge) -> Iterator[Problem]:
    name, member, supply = use.need.name, use.user.member, artifact.supply
    file = name.rpartition("/")[2]
    verb = "needs" if use.need in use.user.binary.needs else "opens"
    if supplied := supply and supply.find(file, view.target):
        if lacking := missing_versions(use, supplied.binary.defined_versions):
            message = f"needs {listed(lacking)} from {name}, and that of {supplied.package} does not have it"
            yield Problem(member, message, "Require a version of the dependency that has it.", _severity(use))
        elif supplied.extra and use.is_core:
            message = f'needs {name}, which only the extra "{supplied.extra}" installs'
            yield Problem(member, message, f"Make {supplied.package} a required dependency.")
        return

    severity = _severity(use)
    cause, fix = "which is not in the package or part of the system", "Bundle it, or depend on a package that has it."
    cell = cell_for(artifact, view.target)
    if twin := next((image for image in view.images if file in (image.name, image.binary.soname)), None):
        cause = f"and its search path does not lead to {twin.member}"
        fix = "Give it a search path from $ORIGIN or @loader_path to that folder, and the library that file name."
    elif re.match(r"libpython\d|Python$", file):
        cause, fix = "which many Pythons do not have", "Do not link libpython; the interpreter supplies its symbols."
    elif cell and (is_external(cell, file) or any(fnmatchcase(file, glob) for glob in not_to_bundle(cell))):
        cause, severity = "which the manifest leaves to the user's system", Severity.WARNING
        fix = "Say so in the project's installation notes."
    elif supply and supply.is_complete:
        cause = "which is not in the package, its dependencies or the system"
    if artifact.has_dependencies(required=use.is_core) and not (supply and supply.is_complete):
        severity, fix = Severity.WARNING, f"{fix} If a dependency has it, --resolve will prove that."
    yield Problem(member, f"{verb} {name}, {cause}", fix, severity)


def _usable(artifact: Artifact) -> list[InstalledBinary]:
    """The binaries that some claimed system would load; in a wheel for any platform, all of them."""
    images = [image for view in artifact.views for image in view.images] if artifact.views else artifact.images
    return list({(image.member, image.binary.machine): image for image in images}.values())


@rule("rpath-absolute", Severity.WARNING)
def search_paths_move_with_the_package(artifact: Artifact) -> Iterator[Problem]:
    """A search path in an ELF or Mach-O file names a folder of the build machine, or depends on the current
    folder. It hides missing libraries where it was built, and elsewhere loads whatever is put there."""
    for image in _usable(artifact):
        entries = (*image.binary.rpath, *image.binary.runpath)
        if fixed := [
            entry for entry in entries if entry and not is_relative_entry(entry) and not is_system_folder(entry)
        ]:
            yield Problem(
                image.member,
                f"searches {listed(list(dict.fromkeys(fixed)))}",
                "Start every search path with $ORIGIN or @loader_path.",
            )


@rule("exec-stack", Severity.ERROR)
def libraries_need_no_executable_stack(artifact: Artifact) -> Iterator[Problem]:
    """A library asks for an executable stack, usually because an assembly file has no `.note.GNU-stack`.
    glibc 2.41 and later refuse to load it."""
    is_musl = bool(artifact.views) and all(view.target.libc == "musl" for view in artifact.views)
    for image in _usable(artifact):
        binary = image.binary
        if binary.format != "elf" or binary.kind != "library" or is_musl or libc_of(binary) == "musl":
            continue
        if binary.executable_stack or (binary.executable_stack is None and binary.machine in _EXECUTABLE_BY_DEFAULT):
            yield Problem(
                image.member,
                "asks for an executable stack, which glibc 2.41 and later refuse",
                "Link with -Wl,-z,noexecstack, or run `patchelf --clear-execstack` on it.",
                None if artifact.views or image.is_extension else Severity.WARNING,
            )


@rule("symbol-leak", Severity.WARNING)
def static_runtimes_stay_private(artifact: Artifact) -> Iterator[Problem]:
    """A library exports its static copy of libstdc++ or of a GPU runtime. Other libraries in the process may bind to
    that copy in place of their own, and crash."""
    for image in _usable(artifact):
        binary = image.binary
        for runtime, (own_names, symbols) in static_runtimes().items():
            is_the_runtime = re.match(own_names, binary.soname or image.name) or re.match(own_names, image.name)
            leaked = sorted(binary.exports.intersection(symbols))
            if leaked and binary.format == "elf" and binary.kind == "library" and not is_the_runtime:
                yield Problem(
                    image.member,
                    f"exports its own copy of {runtime}, such as {leaked[0]}",
                    "Link with -Wl,--exclude-libs,ALL, or with a version script.",
                )


@rule("debug-info", Severity.NOTE)
def binaries_are_stripped(artifact: Artifact) -> Iterator[Problem]:
    """A binary has debug sections, which every user downloads."""
    for member in artifact.members if artifact.kind != "sdist" else ():
        if size := sum(binary.debug_size for binary in member.binaries):
            yield Problem(
                member.path,
                f"has {size_text(size)} of debug information",
                "Strip it, and publish the symbols apart if they are wanted.",
            )
