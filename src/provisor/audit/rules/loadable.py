"""Rules about files that a loader refuses, whatever else is installed."""

import re
import stat
from collections.abc import Collection, Iterator
from contextlib import closing, suppress

from provisor.audit.artifact import Artifact, Member
from provisor.audit.dlopen_limits import check_dlopen_limits
from provisor.audit.findings import Severity
from provisor.audit.link_graph import LinkGraph, is_sample
from provisor.audit.registry import BINARY_KINDS, Problem, rule
from provisor.audit.usage.file_uses import FileUses, find_file_uses
from provisor.audit.usage.python_modules import to_module_name
from provisor.formats.archive import FormatError, is_tar
from provisor.formats.binary import Binary
from provisor.formats.zip_reader import ZipReader
from provisor.platforms.systems import is_system_library
from provisor.platforms.table import is_shared_library
from provisor.platforms.targets import BINARY_FORMATS, Target, is_module_file, is_tagged_module_file

_HEAD = 1024
_LIBRARY_SUFFIXES = {"elf": r"\.so(\.\d+)*$", "macho": r"\.(so|dylib)$", "pe": r"(?i)\.(dll|pyd)$"}
_NEVER_LOADED = re.compile(r"(^|/)(\.?debug|[^/]+\.dSYM|man\d)/")
_LINKER_SCRIPT = re.compile(rb"\s*(/\*|(INPUT|GROUP|OUTPUT_FORMAT)\s*\()")
_LINK = re.compile(rb"[\w./+-]+\.(so|dylib)(\.\d+)*")
_PACK_THE_LIBRARY = "Pack the shared library itself under this name."


@rule("binary-unloadable", Severity.ERROR, *BINARY_KINDS)
def libraries_can_be_loaded(artifact: Artifact) -> Iterator[Problem]:
    """A file that is named like a library or an extension module cannot be loaded as one. It is empty, zeroed or
    text, such as a Git LFS pointer or a symbolic link that was stored as a file; or it is an executable, an object
    file or only debug information.

    In an installable package, whose libraries are opened with `dlopen`, the rule also covers what that refuses:
    a library linked with `-z nodlopen`, and initial-exec TLS. glibc reserves 1,664 bytes of that for all the
    libraries that a process opens, and musl and Android reserve none.

    It is a warning when the package may work without the file. A linker script that nothing loads is not reported."""
    suspects = {path: member for path, member in artifact.files.items() if _is_suspect(artifact, member)}
    if suspects:
        yield from _check_contents(artifact, suspects)
    for graph in artifact.link_graphs if artifact.api.is_installable else ():
        yield from check_dlopen_limits(artifact, graph)


def _is_suspect(artifact: Artifact, member: Member) -> bool:
    path = member.path
    if not (path.endswith((".dylib", ".dll", ".DLL", ".pyd", ".so")) or ".so." in path):
        return False
    if member.binaries:
        is_wrong = not any(map(_may_be_loaded, member.binaries))
    else:
        # unzip and tar restore a link. Package installers write its target's name into a file.
        is_link = member.link or (stat.S_ISLNK(member.mode) and not artifact.api.is_installable)
        is_wrong = not (member.error or member.binary_error or is_link)
    is_named = is_shared_library(member.name) or is_module_file(member.name)
    return is_wrong and is_named and not _NEVER_LOADED.search(path)


def _may_be_loaded(binary: Binary) -> bool:
    if binary.kind == "program" and binary.format != "pe":
        # dyld opens an executable that exports what is asked for. Android unpacks only files named lib*.so.
        return binary.system == "android" or (binary.format == "macho" and bool(binary.exports))
    is_for_gpu = binary.format == "elf" and binary.system == binary.machine
    return binary.kind == "library" or binary.managed or is_for_gpu


def _check_contents(artifact: Artifact, suspects: dict[str, Member]) -> Iterator[Problem]:
    heads, uses = _read_heads(artifact, suspects), find_file_uses(artifact, suspects)
    for path, member in suspects.items():
        head = heads.get(path, b"")
        is_script, is_link = _LINKER_SCRIPT.match(head), _LINK.fullmatch(head)
        # WebAssembly and AIX have libraries in formats that are not read.
        if b"\0" in head and any(head) and not member.binaries and not artifact.link_graphs:
            continue
        graphs = [graph for graph in artifact.link_graphs if _is_for(artifact, member, graph.target)]
        is_only_for_linkers = bool(is_script or is_link)
        is_required = any(_is_required(artifact, graph, member, uses, is_only_for_linkers) for graph in graphs)
        # A platform's folder has no graph when none of its files is a binary.
        if (platform := artifact.reader.platform_of(path)) and not (graphs or is_only_for_linkers):
            others = (item.path for item in artifact.binaries if item.path not in suspects)
            is_required = platform not in map(artifact.reader.platform_of, others)
        if is_required and not is_sample(path):
            severity = Severity.ERROR
        elif is_only_for_linkers and not any(_find_needs(graph, member) for graph in graphs):
            severity = Severity.NOTE
        else:
            severity = Severity.NOTE if is_sample(path) else Severity.WARNING
        if not (is_script and severity is Severity.NOTE):
            yield Problem(path, *_describe_content(member, head), severity)


def _read_heads(artifact: Artifact, paths: Collection[str]) -> dict[str, bytes]:
    from provisor.formats.tar_reader import iter_tar_entries

    heads = {}
    with artifact.path.open("rb") as file, suppress(FormatError):
        for entry in iter_tar_entries(file) if is_tar(artifact.path.name) else ZipReader(file).entries:
            if (path := artifact.reader.member_name(entry.name)) in paths:
                with closing(entry.chunks()) as chunks:
                    heads[path] = next(chunks, b"")[:_HEAD]
                if len(heads) == len(paths):
                    break
    return heads


def _describe_content(member: Member, head: bytes) -> tuple[str, str]:
    if member.binaries and member.binaries[0].kind == "program":
        return "is an executable, not a shared library", "Link it with -shared, and without -pie."
    if member.binaries:
        return "is an object file or holds only debug information", _PACK_THE_LIBRARY
    if not any(head):
        fix = "Build it again, and check each step that copies or strips it."
        return "starts with zeros in place of a header" if member.size else "is empty", fix
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not a library", "Run `git lfs pull` before the build."
    if _LINK.fullmatch(head):
        return f"is a link to {head.decode()}, which is installed as a text file", _PACK_THE_LIBRARY
    if _LINKER_SCRIPT.match(head):
        return "is a linker script, which no loader reads", _PACK_THE_LIBRARY
    if head.startswith(b"!<arch>\n"):
        return "is a static library", "Link it with -shared."
    return "is not a shared library" if b"\0" in head else "is text, not a library", _PACK_THE_LIBRARY


def _is_for(artifact: Artifact, member: Member, target: Target) -> bool:
    is_elsewhere = artifact.api.merges_platforms and artifact.reader.platform_of(member.path) != target.label
    return not is_elsewhere and bool(re.search(_LIBRARY_SUFFIXES[BINARY_FORMATS[target.system]], member.name))


def _find_needs(graph: LinkGraph, member: Member) -> list[bool]:
    """Return, for each binary whose loader would take this file, whether that binary is required."""
    return [
        edge.is_core
        for edge in graph.edges
        if edge.need.name.rpartition("/")[2].lower() == member.name.lower()
        and (edge.found.member == member.path if edge.found else not is_system_library(edge.need.name, graph.target))
    ]


def _is_required(
    artifact: Artifact, graph: LinkGraph, member: Member, uses: FileUses, is_only_for_linkers: bool
) -> bool:
    if any(_find_needs(graph, member)):
        return True
    is_module = artifact.kind == "wheel" and is_module_file(member.name) and to_module_name(member.path)
    if is_module and (is_tagged_module_file(member.name) or uses.by_member[member.path].imports):
        return not graph.usage.is_optional_module(member.path)
    others = [item for item in graph.loadable if item.member != member.path]
    is_program = bool(member.binaries) and member.binaries[0].kind == "program"
    if is_program and uses.by_member[member.path].is_named and not uses.opens_libraries:
        return False
    if uses.is_opened(member.path):
        # Code that names the library may choose another of its files, such as the one with a version.
        return not any(item.name.partition(".")[0] == member.name.partition(".")[0] for item in others)
    return artifact.api.is_installable and not (others or is_only_for_linkers)
