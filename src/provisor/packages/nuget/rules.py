"""Rules about the layout of a NuGet package."""

import re
from collections.abc import Iterator

from provisor.audit.artifact import Artifact
from provisor.audit.findings import Severity
from provisor.audit.link_graph import describe_platform
from provisor.audit.registry import Problem, format_list, rule
from provisor.packages.nuget.nupkg import is_rid, normalize_version
from provisor.packages.nuget.reader import nuspec_paths

_RID_WORDS = {
    "aarch64": "arm64",
    "x86_64": "x64",
    "amd64": "x64",
    "i686": "x86",
    "windows": "win",
    "macos": "osx",
    "darwin": "osx",
}
_IMPORTED = re.compile(
    r"build(Transitive|MultiTargeting|CrossTargeting)?/([^/]+/)?[^/]+\.(props|targets)", re.IGNORECASE
)


@rule("nuget-rid", Severity.ERROR, "nuget")
def runtime_folders_are_right(artifact: Artifact) -> Iterator[Problem]:
    """A folder under `runtimes/` is not a runtime identifier, such as `linux-aarch64`, so .NET never looks in it;
    or a library in one is for another system or architecture than the folder names."""
    for folder in (folder for folder in artifact.declared.platforms if not is_rid(folder)):
        guess = "-".join(_RID_WORDS.get(word, word) for word in folder.lower().split("-"))
        name = guess if is_rid(guess) else "as .NET does, such as linux-x64, linux-arm64, win-x64 or osx-arm64"
        yield Problem(f"runtimes/{folder}/", "is not a runtime identifier", f"Name it {name}.")
    for graph in artifact.link_graphs:
        usable = {binary.member for binary in graph.loadable}
        for binary in {binary.member: binary for binary in graph.candidates if binary.member not in usable}.values():
            severity = Severity.WARNING if binary.binary.kind == "program" else None
            message = f"is built for {describe_platform(binary)}, and is under {graph.target.label}"
            fix = "Move it to its own runtime's folder, or build it for this one."
            yield Problem(binary.member, message, fix, severity)


@rule("nuget-collision", Severity.ERROR, "nuget")
def native_files_have_their_own_names(artifact: Artifact) -> Iterator[Problem]:
    """Two files under one `runtimes/<rid>/native/` have the same name. The .NET SDK flattens that folder when it
    publishes, so one of them is lost."""
    by_name: dict[tuple[str, str], list[str]] = {}
    for member in artifact.files.values():
        if rid := artifact.reader.platform_of(member.path):
            by_name.setdefault((rid, member.name if "linux" in rid else member.name.lower()), []).append(member.path)
    for first, *others in by_name.values():
        if others:
            message = f"has the same name as {format_list(others)}"
            yield Problem(first, message, "Rename one, or copy the folder from a .targets file.")


@rule("nuget-props", Severity.WARNING, "nuget")
def build_files_are_imported(artifact: Artifact) -> Iterator[Problem]:
    """A `.props` or `.targets` file in `build/` is not named after the package's id, and no other names it, so
    MSBuild never imports it."""
    identifier = artifact.name or ""
    texts = {
        member.path: (member.text or b"").lower()
        for member in artifact.members
        if member.path.lower().endswith((".props", ".targets"))
    }
    for member in artifact.members if identifier else ():
        stem, _, suffix = member.name.rpartition(".")
        if _IMPORTED.fullmatch(member.path) and stem.lower() != identifier.lower():
            mention = member.name.lower().encode()
            if not any(mention in text for path, text in texts.items() if path != member.path):
                yield Problem(member.path, "is never imported", f"Name it {identifier}.{suffix}.")


@rule("nuget-version", Severity.ERROR, "nuget")
def nuget_can_parse_the_version(artifact: Artifact) -> Iterator[Problem]:
    """The version is not one that NuGet can parse, such as the PEP 440 spelling `1.2.0.dev3`."""
    if artifact.version and normalize_version(artifact.version) is None:
        message = f'has the version "{artifact.version}", which NuGet cannot parse'
        yield Problem(
            nuspec_paths(artifact)[0], message, "Write up to four numbers and a label after a dash: 1.2.0-rc.3."
        )
