"""The rule that programs can be run once they are installed."""

import stat
from collections.abc import Iterator

from provisor.audit.artifact import Artifact, Member
from provisor.audit.findings import Severity
from provisor.audit.link_graph import is_sample
from provisor.audit.registry import Problem, rule
from provisor.audit.usage.file_uses import find_file_uses
from provisor.platforms.table import is_shared_library
from provisor.platforms.targets import is_module_file

_SYSTEMS = ("linux", "macos")


@rule("exec-bit", Severity.ERROR, "wheel", "sdk")
def programs_are_executable(artifact: Artifact) -> Iterator[Problem]:
    """A program for Linux or macOS, or a script that is installed as a command, is stored without execute
    permission. pip adds none, even in `.data/scripts`, and ignores a mode that does not mark a regular file.

    It is an error for a wheel's commands and for a program that the package cannot work without, and otherwise a
    warning. It is a note when the package's code names the program and calls `chmod`, which works only where the
    user can write to the installation."""
    suspects = [member for member in _list_programs(artifact) if not _is_executable(artifact, member)]
    if not suspects:
        return
    uses = find_file_uses(artifact, [member.path for member in suspects])
    for member in suspects:
        # A script with a suffix may be meant for `source`, or as an interpreter's argument.
        is_command = _is_command(artifact, member) and not (member.is_script and "." in member.name)
        if is_command and artifact.kind == "wheel":
            severity = Severity.ERROR
        elif uses.changes_modes and uses.by_member[member.path].is_named:
            severity = Severity.NOTE
        else:
            is_required = any(member.path in graph.core for graph in artifact.link_graphs)
            severity = Severity.ERROR if is_required else Severity.WARNING
        if member.mode & 0o111:
            message = f"has the mode {member.mode:04o} with no file type, so pip does not make it executable"
            fix = "Store it with the mode 0o100755, which includes stat.S_IFREG."
        else:
            message = f"is a program, and is stored with the mode {stat.S_IMODE(member.mode):04o}"
            fix = "Run `chmod +x` on it before it is packed. Copying through Windows or a CI artifact loses the bit."
        yield Problem(member.path, message, fix, severity, cause=message)


def _is_executable(artifact: Artifact, member: Member) -> bool:
    return bool(member.mode & 0o111) and (artifact.kind != "wheel" or stat.S_ISREG(member.mode))


def _is_command(artifact: Artifact, member: Member) -> bool:
    """Return whether it is installed in the environment's or the SDK's bin folder."""
    parts = artifact.reader.installed_path(member.path).split("/")[:-1]
    return parts == ["bin"] or (artifact.kind == "sdk" and parts[1:] == ["bin"])


def _list_programs(artifact: Artifact) -> Iterator[Member]:
    graphs = [graph for graph in artifact.link_graphs if graph.target.system in _SYSTEMS]
    if artifact.link_graphs and not graphs:
        return
    binaries = [item for graph in graphs for item in graph.loadable] if graphs else artifact.loadable
    programs = {item.member for item in binaries if item.binary.kind == "program" and item.binary.system in _SYSTEMS}
    for path, member in artifact.files.items():
        if (member.is_script and _is_command(artifact, member)) or (
            path in programs and not (is_sample(path) or is_shared_library(member.name) or is_module_file(member.name))
        ):
            yield member
