"""The rule about where a wheel's files are: what installers refuse, and signs that the wrong folder was packed."""

import re
from collections.abc import Iterator, Mapping

from provisor.audit.artifact import Artifact, Member
from provisor.audit.findings import Severity
from provisor.audit.registry import Problem, format_list, rule
from provisor.audit.rules.contents import find_site_members
from provisor.formats.wheel import escape_name
from provisor.packages.wheel.entry_points import list_entry_points
from provisor.packages.wheel.pythons import is_interpreter_name

_MODULE = re.compile(r"([^./]+)(\.pyi?|(\.[\w-]+)?\.(so|pyd))")
_SCHEMES = ("data", "headers", "platlib", "purelib", "scripts")
_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu")
_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inl", ".pxd")
_OTHER_CODE = (".a", ".lib", ".bc", ".jar", ".wasm", ".pth", ".pyc", ".cmake")
_DOCUMENT = r"(?i)(readme|licen[cs]e|copying|notice|authors|change)[^/]*"
_SAYS_ALIAS = (
    r"(?i)\b(meta[- ]?(package|wheel|distribution)|alias|dummy|placeholder|renamed|deprecated|transitional|shim"
    r"|reserved|redirect|obsolete|empty (package|wheel)|moved to|replaced by|superseded)"
)
_IF_NOT_MEANT = "If that is not meant, correct the list of packages or the install folder."


@rule("wheel-layout", Severity.NOTE, "wheel")
def modules_are_where_python_looks(artifact: Artifact) -> Iterator[Problem]:
    """A wheel's files are not where installers and Python look for them. It is an error if pip or uv refuses the
    `.data` folder, or if the wheel has no code and is evidently no alias or metapackage. It is a warning if that is
    only likely, or if a platform wheel is mostly C or C++ sources. Wheels of data, headers, stubs, libraries or
    programs are fine. The notes are signs that the wrong folder was packed, each of which can be intended: a file
    that is not a module, a folder with no module, or several packages at the top; a module's path that is not a valid
    name; or binaries in `purelib`."""
    library = find_site_members(artifact)
    yield from _check_data_folder(artifact)
    yield from _check_payload(artifact, library)
    yield from _check_top_level(artifact, library)


def _check_data_folder(artifact: Artifact) -> Iterator[Problem]:
    own = artifact.dist_info("").removesuffix(".dist-info/") + ".data"
    fix = f"Put each file under one of {own}/{{{','.join(_SCHEMES)}}}."
    for path in (path for path in (*artifact.files, *artifact.folders) if ".data" in path):
        top, *rest = path.split("/")
        if not top.endswith(".data") or (path.endswith("/") and (top != own or rest == [""])):
            continue
        if len(rest) < 2:
            yield Problem(path, "is in no folder of .data, so installers refuse the wheel", fix, Severity.ERROR)
        elif rest[0] not in _SCHEMES:
            yield Problem(f"{top}/{rest[0]}/", "is not a folder that installers know", fix, Severity.ERROR)
        elif top != own and artifact.dist_infos:
            message = "is not named like the .dist-info folder, so only pip moves its files to their places"
            yield Problem(f"{top}/", message, fix, Severity.WARNING)
        elif rest[0] == "scripts" and len(rest) > 2:
            message = "is a folder among the scripts, which uv refuses"
            yield Problem(f"{top}/scripts/{rest[1]}/", message, "Move it, or leave it out.", Severity.ERROR)
        elif rest[0] == "scripts" and is_interpreter_name(rest[1]):
            yield Problem(path, "would replace Python itself, which uv refuses", "Rename it.", Severity.ERROR)


def _check_payload(artifact: Artifact, library: Mapping[str, Member]) -> Iterator[Problem]:
    files = [item for item in artifact.members if ".dist-info/" not in item.path]
    is_platform = bool(artifact.wheel_name and "any" not in artifact.wheel_name.platforms)
    if all(re.fullmatch(_DOCUMENT, item.path) for item in files):
        what = "has no module, only documents" if files else "has nothing but its metadata"
        fix = f"{_IF_NOT_MEANT} If it is a metapackage, say so in its summary."
        yield Problem(None, what, fix, _judge_empty(artifact))
        return
    if not library:
        yield Problem(None, "puts nothing on Python's path", _IF_NOT_MEANT)
    if not is_platform:
        return
    sources = [item for item in files if item.path.endswith(_SOURCES) and "/include/" not in item.path]
    others = [item for item in files if not item.path.endswith(_SOURCES + _HEADERS)]
    has_code = bool(artifact.binaries) or any(
        _MODULE.fullmatch(item.name) or item.name.endswith(_OTHER_CODE) or item.is_script or item.binary_error
        for item in others
    )
    is_larger = bool(sources) and sum(item.size for item in sources) > sum(item.size for item in others)
    headers = len(files) - len(sources) - len(others)
    fix = "Pack what the build installs, and not the source folder. Check the project's install() rules."
    if sources and not has_code and headers <= 2 * len(sources):
        message = f"has no module, library or program, only sources such as {sources[0].path}"
        yield Problem(None, message, fix, Severity.ERROR)
    elif is_larger and headers <= 2 * len(sources) and (len(sources) > len(others) or not artifact.binaries):
        message = f"is mostly C or C++ sources: {format_list([item.path for item in sources], 3)}"
        yield Problem(None, message, fix, Severity.WARNING)
    elif not has_code and not headers and not _is_alias(artifact):
        fix = "Check the project's install() rules. If it only has data, tag it py3-none-any."
        yield Problem(None, "is for one platform, and has no module, library or program", fix, Severity.WARNING)


def _is_alias(artifact: Artifact) -> bool:
    """Return whether the wheel's purpose is evidently to install others, or to keep a name."""
    raw, own = artifact.metadata, escape_name(artifact.name or "")
    return (
        any(not item.has_binaries for item in artifact.planned)
        or any(list_entry_points(artifact))
        or bool(
            re.search(_SAYS_ALIAS, f"{own.replace('_', ' ')} {raw.get('summary')} {raw.get('description', '')[:500]}")
        )
        or any(
            name != own and (own in name or name in own or f"=={artifact.version}" in str(item.specifier))
            for item in artifact.requirements
            if (name := escape_name(item.name))
        )
    )


def _judge_empty(artifact: Artifact) -> Severity | None:
    if not artifact.metadata or _is_alias(artifact):
        return None
    # A metapackage need not say what it is, but it requires something, and has no module for its description to use.
    own, description = re.escape(escape_name(artifact.name or "")), artifact.metadata.get("description", "")
    is_imported = re.search(rf"(?i)\bimport {own}\b|\bfrom {own}[\w.]* import\b", description)
    return Severity.ERROR if is_imported or not artifact.requirements else Severity.WARNING


def _check_top_level(artifact: Artifact, library: Mapping[str, Member]) -> Iterator[Problem]:
    modules = [path for path in library if _MODULE.fullmatch(path.rpartition("/")[2])]
    tops = {path.partition("/")[0] + "/" * ("/" in path) for path in library}
    with_modules = {path.partition("/")[0] + "/" * ("/" in path) for path in modules}
    for top in sorted(tops - with_modules):
        # Repair tools' folders have a dot in their names so that nothing imports them.
        if not top.endswith((".pth", ".libs/", ".dylibs/", ".scripts/")):
            what = "contains no module" if top.endswith("/") else "is not a module"
            yield Problem(top, f"is at the top of site-packages, and {what}", _IF_NOT_MEANT)
    public = sorted(top for top in with_modules if not top.startswith("_") and "." not in top.removesuffix(".py"))
    if len(public) > 1:
        yield Problem(None, f"has several top-level packages: {format_list(public)}", _IF_NOT_MEANT)
    sources = (path for path in modules if path.endswith(".py"))
    if unreachable := [path for path in sources if not all(map(str.isidentifier, path[:-3].split("/")))]:
        yield Problem(None, f"has modules that no import statement can name: {format_list(unreachable)}", _IF_NOT_MEANT)
    for member in artifact.binaries:
        if re.match(r"[^/]+\.data/purelib/", member.path):
            yield Problem(member.path, "is a binary in purelib", "Put it in platlib.")
