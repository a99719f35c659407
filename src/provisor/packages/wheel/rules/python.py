"""Rules about a wheel's Python code: its syntax, and the entry points that lead into it."""

import keyword
import re
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from provisor.audit.artifact import OLDEST_MINOR, Artifact
from provisor.audit.findings import Severity
from provisor.audit.link_graph import to_site_path
from provisor.audit.registry import REBUILD, ArtifactSet, Problem, release_rule, rule
from provisor.audit.usage.python_modules import to_module_name
from provisor.formats.wheel import escape_name
from provisor.packages.wheel.entry_points import EntryPoint, list_entry_points
from provisor.packages.wheel.module_use import ModuleUse, list_parents
from provisor.packages.wheel.pythons import list_supported_pythons
from provisor.packages.wheel.source_text import may_define
from provisor.packages.wheel.syntax_check import KNOWN_MINORS, SyntaxFault, find_syntax_faults

_CONFLICT = rb"(?m)^(<{7}|>{7})( |\r?$)"
_PLACEHOLDER = rb"\{\{|\{%|\$\{?\w|%\(\w+\)s|@\w+@"


@dataclass(frozen=True)
class _Wheel:
    artifact: Artifact
    use: ModuleUse
    minor: int
    """The oldest Python 3 that it is checked for."""
    is_stated: bool
    """False if that version is only assumed."""

    def identify(self, module: str) -> str:
        """Return a key that is equal for equal sources that are checked for the same Python."""
        return f"{self.minor}-{self.artifact.files[self.use.sources[module]].digests.get('sha256', b'').hex()}"


@release_rule("python-syntax", Severity.ERROR)
def modules_compile(release: ArtifactSet) -> Iterator[tuple[Artifact, Problem]]:
    """A module does not compile on the oldest Python that the tags and `Requires-Python` allow: it has newer syntax,
    merge conflict marks, a null byte or a wrong encoding. It is an error if importing the package or starting a script
    always loads the module, or if a module in use has conflict marks. It is a warning for other modules in use, and for
    syntax newer than 3.8 in a wheel that states no oldest version. Tests, templates and modules that are imported only
    behind a version check do not count. The result does not depend on the Python that runs Provisor."""
    wheels = [wheel for item in release.artifacts if item.kind == "wheel" and (wheel := _prepare(item))]
    faults = find_syntax_faults(_read_distinct(wheels)) if wheels else {}
    for wheel in wheels if faults else ():
        use = wheel.use
        own = {name: fault for name in use.sources if (fault := faults.get(wheel.identify(name)))}
        if not own:
            continue
        newest = find_syntax_faults((name, source, KNOWN_MINORS[-1]) for name, source in use.read(own))
        for name, source in use.read(own):
            is_too_new = name not in newest
            if severity := _judge(name, source, own[name], use, is_claimed=wheel.is_stated or not is_too_new):
                fault, too_old = newest.get(name, own[name]), wheel.minor if is_too_new else None
                yield wheel.artifact, _describe(use.sources[name], source, fault, too_old, severity)


def _prepare(artifact: Artifact) -> _Wheel | None:
    minors = [minor for major, minor in list_supported_pythons(artifact) if major == 3]
    is_stated = minors[:1] != [0] or bool(re.search(">|~=|==", artifact.metadata.get("requires_python", "")))
    known = [minor for minor in minors if minor in KNOWN_MINORS and (is_stated or minor >= OLDEST_MINOR)]
    return _Wheel(artifact, ModuleUse(artifact), known[0], is_stated) if known else None


def _read_distinct(wheels: list[_Wheel]) -> Iterator[tuple[str, bytes, int]]:
    """Yield each source once for each version, since the wheels of a release share most of theirs."""
    seen = set()
    for wheel in wheels:
        for name, source in wheel.use.read_code():
            if (key := wheel.identify(name)) not in seen:
                seen.add(key)
                yield key, source, wheel.minor


def _judge(name: str, source: bytes, fault: SyntaxFault, use: ModuleUse, *, is_claimed: bool) -> Severity | None:
    if not use.is_checked(name):
        return None
    if not is_claimed:
        return Severity.WARNING if name in use.used else None
    if name in use.required:
        return Severity.ERROR if fault.is_certain else Severity.WARNING
    if re.search(_CONFLICT, source):
        return Severity.ERROR if name in use.used else Severity.WARNING
    line = b"".join(source.splitlines()[(fault.line or 1) - 1 :][:1])
    return Severity.WARNING if name in use.used and not re.search(_PLACEHOLDER, line) else None


def _describe(member: str, source: bytes, fault: SyntaxFault, too_old: int | None, severity: Severity) -> Problem:
    where = f", at line {fault.line}" if fault.line else ""
    if too_old:
        fix = "Raise `requires-python`, or use syntax that the oldest supported Python has."
        return Problem(member, f"does not compile on Python 3.{too_old}{where}: {fault.message}", fix, severity)
    if re.search(_CONFLICT, source):
        return Problem(member, "has merge conflict marks", "Resolve the conflict, and build again.", severity)
    return Problem(member, f"does not compile{where}: {fault.message}", REBUILD, severity)


@rule("entry-point", Severity.ERROR, "wheel")
def entry_points_lead_to_code(artifact: Artifact) -> Iterator[Problem]:
    """A script's module is not in the wheel, the standard library or a dependency, or plainly lacks the function; or
    `entry_points.txt` has a line that installers cannot read, such as one before the first section. It is a warning
    where a dependency may have the module, which `--resolve` settles, and for entry points that are not scripts."""
    path, points = artifact.dist_info("entry_points.txt"), list(list_entry_points(artifact))
    for point in points:
        if point.group is None and not point.line.startswith(";"):
            fix = "Put it under a section such as [console_scripts], and save the file with no byte order mark."
            yield Problem(path, f'has a line before its first section: "{point.line}"', fix)
            break
    for point in (point for point in points if point.group is not None and not point.is_script):
        if point.value is None:
            yield Problem(path, f'has a line that is not "name = value": "{point.line}"', REBUILD)
        elif point.module is None and not point.line.startswith(";"):
            message = f'has an entry point that is not "module:object", which Python 3.15 refuses: "{point.line}"'
            yield Problem(path, message, REBUILD, Severity.WARNING)
    for (group, name), count in Counter((point.group, point.name) for point in points if point.is_script).items():
        if count > 1:
            message = f'has "{name}" {count} times in [{group}], which some installers refuse'
            yield Problem(path, message, "Keep one.", Severity.WARNING)
    # A .pth file can put any folder on the path, as that of an editable install does.
    if points and not any(member.endswith(".pth") for member in artifact.files):
        yield from _check_targets(artifact, [point for point in points if point.group and point.module])


def _check_targets(artifact: Artifact, points: list[EntryPoint]) -> Iterator[Problem]:
    path, use = artifact.dist_info("entry_points.txt"), ModuleUse(artifact)
    compiled = (to_module_name(item) for item in artifact.files if item.endswith((".so", ".pyd", ".pyc")))
    modules = {*use.sources, *filter(None, compiled)}
    # Any folder can be imported, as a namespace package.
    folders = {(to_site_path(item) or "").rpartition("/")[0].replace("/", ".") for item in artifact.files}
    namespaces = {name for folder in folders for name in (*list_parents(folder), folder)} - modules
    named = {name for point in points for name in (*list_parents(point.module or ""), point.module or "")}
    sources = dict(use.read(named & use.sources.keys()))
    for point in points:
        module, name = point.module or "", (point.attribute or "").partition(".")[0]
        subject = f'has the script "{point.name}"' if point.is_script else f'has "{point.name}" in [{point.group}]'
        limit = None if point.is_script else Severity.WARNING
        if point.is_script and any(map(keyword.iskeyword, f"{module}.{point.attribute or ''}".split("."))):
            yield Problem(path, f"{subject}, and no import statement can name {point.value}", "Rename it.")
        elif f"{module}.{name}" in modules or (module in namespaces and not name):
            continue
        elif module not in modules:
            if severity := _judge_absent(artifact, point, sources):
                where = "the wheel" + ", though a dependency may have it" * (severity != Severity.ERROR and not limit)
                fix = "Correct the entry point, pack the module, or require the package that has it."
                yield Problem(path, f"{subject}, whose module {module} is not in {where}", fix, limit or severity)
        elif name and module in sources and not may_define(sources[module], name):
            message = f"{subject}, and {use.sources[module]} does not define {name}"
            yield Problem(path, message, "Correct the entry point, or define it there.", limit)


def _judge_absent(artifact: Artifact, point: EntryPoint, sources: dict[str, bytes]) -> Severity | None:
    """Return how bad it is that the wheel lacks the entry point's module, or None if something else has it."""
    module = point.module or ""
    top, parents = module.partition(".")[0], [sources[name] for name in list_parents(module) if name in sources]
    if top in sys.stdlib_module_names:
        return None
    if any(re.search(rb"__path__|declare_namespace|sys\.modules|meta_path", source) for source in parents):
        return Severity.WARNING
    fetched = artifact.dependency_libraries
    if fetched and module in fetched.modules:
        return None
    is_resolved = bool(fetched and fetched.is_complete) and not point.line.endswith("]")
    names = {escape_name(item.name) for item in artifact.requirements if not is_resolved or artifact.is_optional(item)}
    if parents:
        # A project that is split into several wheels may install them all into one package.
        is_split = any(name.startswith(top.lower()) for name in names - {escape_name(artifact.name or "")})
        return Severity.WARNING if is_split else Severity.ERROR
    if top.lower() in names or not point.is_script:
        return None
    return Severity.WARNING if names else Severity.ERROR
