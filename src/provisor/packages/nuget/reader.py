"""Validates a NuGet package: reads its nuspec and its runtime folders, and defines the rules about its layout."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote
from xml.etree import ElementTree

from provisor.audit.artifact import Artifact, PackageMetadata
from provisor.audit.findings import Severity
from provisor.audit.link_graph import InstalledBinary, describe_platform
from provisor.audit.reader import Installer, InstallJob, PackageReader
from provisor.audit.registry import DO_NOT_RENAME, REBUILD, Problem, format_list, rule
from provisor.formats.archive import FormatError
from provisor.formats.zip_reader import ZipReader
from provisor.packages.nuget.nupkg import Nuspec, is_rid, normalize_version, parse_nuspec, part_id, rid_target
from provisor.planning.artifacts import PackageId, PlannedArtifact
from provisor.platforms.targets import Target
from provisor.support.files import compile_matcher

if TYPE_CHECKING:
    from provisor.planning.model import Cell


_MAX_NUSPEC = 1024 * 1024


def nuspec_paths(artifact: Artifact) -> list[str]:
    return [path for path in artifact.files if "/" not in path and path.lower().endswith(".nuspec")]


def _read_nuspec(artifact: Artifact) -> Nuspec | None:
    with suppress(FormatError):
        return parse_nuspec(artifact.text(paths[0]) or b"") if (paths := nuspec_paths(artifact)) else None
    return None


class NuGetReader(PackageReader):
    def member_name(self, stored: str) -> str:
        return unquote(stored)

    def complete_id(self, found: PackageId, path: Path) -> PackageId:
        with suppress(FormatError), path.open("rb") as opened:
            entries = ZipReader(opened).entries
            rids = {match[1] for entry in entries if (match := re.fullmatch(r"runtimes/([^/]+)/.*[^/]", entry.name))}
            found = replace(found, platforms=tuple(sorted(rids)))
            for entry in entries:
                if re.fullmatch(r"[^/]+\.nuspec", entry.name) and entry.size < _MAX_NUSPEC:
                    nuspec = parse_nuspec(b"".join(entry.chunks()))
                    return replace(found, name=nuspec.id, version=nuspec.version)
        return found

    def read_metadata(self, artifact: Artifact) -> PackageMetadata:
        paths = (path for path in artifact.files if path.lower().startswith("runtimes/") and path.count("/") > 1)
        platforms = tuple(sorted({path.split("/")[1] for path in paths}))
        if (nuspec := _read_nuspec(artifact)) is None:
            return PackageMetadata(platforms=platforms)
        needs = tuple((item.id, item.version, target) for target, group in nuspec.groups.items() for item in group)
        return PackageMetadata(nuspec.id, nuspec.version, needs, platforms, (nuspec.description, nuspec.tags))

    def metadata_fields(self, artifact: Artifact) -> Iterator[tuple[str, str]]:
        if artifact.name is None:
            return
        root = ElementTree.fromstring(artifact.text(nuspec_paths(artifact)[0]) or b"")
        for element in root.iterfind("{*}metadata/*"):
            words = [(element.text or "").strip(), *(f"{name}={value}" for name, value in element.attrib.items())]
            if any(words):
                yield element.tag.rpartition("}")[2], " ".join(words)
        yield from (("runtime", graph.target.label) for graph in artifact.link_graphs)

    def check_metadata(self, artifact: Artifact) -> Iterator[Problem]:
        if len(paths := nuspec_paths(artifact)) != 1:
            count = len(paths) or "no"
            yield Problem(None, f"has {count} .nuspec files at its top", "Give it exactly one, named <id>.nuspec.")
            return
        if (text := artifact.text(path := paths[0])) is None:
            return
        try:
            nuspec = parse_nuspec(text)
        except FormatError as error:
            yield Problem(path, str(error), REBUILD)
            return
        for field in ("id", "version", "description", "authors"):
            if not getattr(nuspec, field):
                # A restore needs the first two; nuget.org requires all four.
                severity = None if field in ("id", "version") else Severity.WARNING
                yield Problem(path, f"has no <{field}>", REBUILD, severity)
        if nuspec.id and not (len(nuspec.id) <= 100 and re.fullmatch(r"\w+([.-]\w+)*", nuspec.id)):
            yield Problem(path, f'has the id "{nuspec.id}", which NuGet does not allow', REBUILD)

    def check_names(self, artifact: Artifact) -> Iterator[Problem]:
        if version := normalize_version(artifact.version or ""):
            start = f"{artifact.name}.".lower()
            stem = artifact.path.name.lower().removesuffix(".nupkg").removesuffix(".symbols")
            if f"{stem}." != start and not (
                stem.startswith(start) and normalize_version(stem[len(start) :]) == version
            ):
                message = f"says {artifact.name} {artifact.version}, and the file name does not"
                yield Problem(nuspec_paths(artifact)[0], message, DO_NOT_RENAME)

    def stable_name(self, member: str) -> str | None:
        is_generated = re.fullmatch(r"[^/]+\.nuspec|package/services/metadata/core-properties/[^/]+\.psmdcp", member)
        return member.rpartition(".")[2] + "//" if is_generated else None

    def is_user_content(self, member: str) -> bool:
        return member.lower().startswith("content")

    def platform_of(self, member: str) -> str | None:
        parts = member.split("/")
        return parts[1] if len(parts) > 3 and (parts[0].lower(), parts[2].lower()) == ("runtimes", "native") else None

    def installed_path(self, member: str) -> str:
        # The .NET SDK copies a runtime's native files into one folder.
        return f"{rid}/{posixpath.basename(member)}" if (rid := self.platform_of(member)) else member

    def target_of(self, binary: InstalledBinary) -> Target | None:
        return rid_target(self.platform_of(binary.member) or "")

    def files_of(self, artifact: Artifact, cell: "Cell") -> list[str]:
        return [path for path in artifact.files if path.startswith(f"runtimes/{cell.platform.rid}/")]

    def match_installed(self, paths: Sequence[str], cell: "Cell", pattern: str) -> list[str]:
        matches = compile_matcher([pattern.rpartition("/")[2] or "*"])
        return [path for path in paths if matches(path.rpartition("/")[2])]

    def is_meta_package(self, artifact: Artifact, planned: Sequence[PlannedArtifact]) -> bool:
        needed = {name.lower() for name, _, _ in artifact.declared.dependencies}
        own = [item for item in planned if item.kind == "nuget" and item.name.lower() == (artifact.name or "").lower()]
        has_parts = any(part_id(item.name, item.scope.platform.rid).lower() in needed for item in own)
        return has_parts and not any(path.startswith("runtimes/") for path in artifact.files)

    def installer(self, artifact: Artifact, job: InstallJob) -> Installer | None:
        from provisor.packages.nuget.consumer import Consumer

        return Consumer(artifact, job) if job.will_install or artifact.has_dependencies(required=True) else None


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
