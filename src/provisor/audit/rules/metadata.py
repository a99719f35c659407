"""Rules about what a package says of itself."""

import re
from collections.abc import Callable, Iterator
from email.parser import BytesHeaderParser

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, canonicalize_version
from packaging.version import Version

from provisor.audit.artifact import Artifact
from provisor.audit.findings import Severity
from provisor.audit.registry import Problem, rule
from provisor.formats.archive import FormatError
from provisor.formats.wheel import parse_name
from provisor.packages.nuget.nupkg import normal_version, parse_nuspec

_SCRIPT = re.compile(r"[^=]+=\s*[\w.-]+\s*:\s*[\w.]+\s*(\[.*\])?")
_REBUILD = "Correct it in the project, and build the package again."


@rule("name-mismatch", Severity.ERROR, "wheel", "nuget")
def names_agree(artifact: Artifact) -> Iterator[Problem]:
    """The file name, the `.dist-info` folder and `METADATA` (or the nuspec) disagree on the name or the
    version, after normalising. It comes of renaming a package after it was built."""
    fix = "Do not rename a package; build it again under the name and version that it should have."
    if artifact.nuspec and (version := normal_version(artifact.nuspec.version)):
        start, stem = (
            f"{artifact.nuspec.id}.".lower(),
            artifact.path.name.lower().removesuffix(".nupkg").removesuffix(".symbols"),
        )
        if f"{stem}." != start and not (stem.startswith(start) and normal_version(stem[len(start) :]) == version):
            message = f"says {artifact.nuspec.id} {artifact.nuspec.version}, and the file name does not"
            yield Problem(artifact.nuspec_paths[0], message, fix)
    if artifact.kind != "wheel":
        return
    try:
        named = parse_name(artifact.path.name)
    except FormatError as error:
        yield Problem(None, str(error), fix)
        return
    metadata = artifact.metadata
    claims = {
        artifact.dist_info("METADATA"): (
            metadata.get("name", named.name),
            metadata.get("version", named.version),
        )
    }
    for folder in artifact.dist_infos[:1]:
        name, _, version = folder.removesuffix(".dist-info").rpartition("-")
        claims[folder] = (name, version)
    for member, (name, version) in claims.items():
        if _identity(name, version) != _identity(named.name, named.version):
            yield Problem(member, f"says {name} {version}, and the file name says {named.name} {named.version}", fix)


def _identity(name: str, version: str) -> tuple[str, str]:
    return canonicalize_name(name), canonicalize_version(version.replace("_", "-"))


@rule("metadata-invalid", Severity.ERROR, "wheel", "nuget")
def metadata_can_be_read(artifact: Artifact) -> Iterator[Problem]:
    """`METADATA`, `WHEEL` or the nuspec is absent or lacks a required field, or a name, a version or a
    requirement in it, or a script's entry point, does not parse. Installers refuse the package."""
    yield from _wheel_problems(artifact) if artifact.kind == "wheel" else _nuspec_problems(artifact)


def _wheel_problems(artifact: Artifact) -> Iterator[Problem]:
    if len(artifact.dist_infos) > 1:
        yield Problem(None, f"has several .dist-info folders: {', '.join(artifact.dist_infos)}", "Keep only its own.")
    metadata_path, wheel_path = artifact.dist_info("METADATA"), artifact.dist_info("WHEEL")
    for path in (metadata_path, wheel_path):
        if path not in artifact.files:
            yield Problem(path, "is not in the wheel", "Build the wheel with a PEP 517 backend.")
    if (text := artifact.text(wheel_path)) is not None:
        version = str(BytesHeaderParser().parsebytes(text).get("Wheel-Version", "")).strip()
        if not re.fullmatch(r"1(\.\d+)*", version):
            yield Problem(wheel_path, f'has Wheel-Version "{version}", and installers read 1.x', _REBUILD)
    yield from _script_problems(artifact)
    if artifact.text(metadata_path) is None:
        return
    raw = artifact.metadata
    required: dict[str, tuple[str | None, Callable[[str], object]]] = {
        "Metadata-Version": (raw.get("metadata_version"), Version),
        "Name": (raw.get("name"), lambda name: canonicalize_name(name, validate=True)),
        "Version": (raw.get("version"), Version),
    }
    fields = [
        *((field, value, parse) for field, (value, parse) in required.items()),
        ("Requires-Python", raw.get("requires_python", ""), SpecifierSet),
        *(("Requires-Dist", value, Requirement) for value in raw.get("requires_dist", ())),
    ]
    for field, value, parse in fields:
        try:
            if value is None:
                yield Problem(metadata_path, f"needs exactly one {field}", _REBUILD)
            else:
                parse(value)
        except (ValueError, RecursionError):
            # pip installs in spite of a Requires-Python that it cannot read.
            severity = Severity.WARNING if field == "Requires-Python" else None
            yield Problem(metadata_path, f'has a {field} that does not parse: "{value}"', _REBUILD, severity)


def _script_problems(artifact: Artifact) -> Iterator[Problem]:
    path, group = artifact.dist_info("entry_points.txt"), ""
    for line in map(str.strip, (artifact.text(path) or b"").decode(errors="replace").splitlines()):
        if line.startswith("["):
            group = line.strip("[] ")
        elif group in ("console_scripts", "gui_scripts") and line[:1] not in "#;" and not _SCRIPT.fullmatch(line):
            yield Problem(path, f'has a script that is not "name = module:function": "{line}"', _REBUILD)


def _nuspec_problems(artifact: Artifact) -> Iterator[Problem]:
    if len(artifact.nuspec_paths) != 1:
        count = len(artifact.nuspec_paths) or "no"
        yield Problem(None, f"has {count} .nuspec files at its top", "Give it exactly one, named <id>.nuspec.")
        return
    path = artifact.nuspec_paths[0]
    if (text := artifact.text(path)) is None:
        return
    try:
        nuspec = parse_nuspec(text)
    except FormatError as error:
        yield Problem(path, str(error), _REBUILD)
        return
    for field in ("id", "version", "description", "authors"):
        if not getattr(nuspec, field):
            # A restore needs the first two; nuget.org wants all four.
            yield Problem(path, f"has no <{field}>", _REBUILD, None if field in ("id", "version") else Severity.WARNING)
    if nuspec.id and not (len(nuspec.id) <= 100 and re.fullmatch(r"\w+([.-]\w+)*", nuspec.id)):
        yield Problem(path, f'has the id "{nuspec.id}", which NuGet does not allow', _REBUILD)


@rule("nuget-version", Severity.ERROR, "nuget")
def nuget_can_parse_the_version(artifact: Artifact) -> Iterator[Problem]:
    """The version is not one that NuGet can parse, such as the PEP 440 spelling `1.2.0.dev3`."""
    if artifact.nuspec and artifact.nuspec.version and normal_version(artifact.nuspec.version) is None:
        message = f'has the version "{artifact.nuspec.version}", which NuGet cannot parse'
        yield Problem(
            artifact.nuspec_paths[0],
            message,
            "Write up to four numbers and a label after a dash: 1.2.0-rc.3.",
        )
