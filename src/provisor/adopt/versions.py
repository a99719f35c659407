"""Finds where a project keeps its version, so that the manifest points there and does not copy it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from string import Formatter

from packaging.version import InvalidVersion, Version

from provisor.adopt.cmake_project import CMakeProject
from provisor.adopt.draft import Draft, key_of
from provisor.adopt.metadata import recorded
from provisor.adopt.reading import Table, lenient_text, table_at, tables, texts
from provisor.project.context import version_from_tags, version_in_file
from provisor.support.errors import UsageError

Source = dict[str, str]
_FIRST_VERSION = "0.1.0"
_FILES = ("VERSION", "VERSION.txt", "VERSION_NUMBER", "version.txt")
_MODULES = ("__init__.py", "_version.py", "version.py", "__about__.py")
_ASSIGNED = [rf"^{name}.*?= *\Wv?(\d[\w.+!-]*)" for name in ("__version__", "VERSION", "version")]
_DEFAULT_REGEX = r"""(?i)^(__version__|VERSION)(?: ?: ?str)? *= *(['"])v?(?P<value>.+?)\2"""
_IN_PROJECT = r"""(?i)^\s*project\s*\([^)]*?\sVERSION\s+"?(\d[\d.]*)"""
_GROUP = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|(\((?:\?P<(\w+)>|(?!\?)))", re.S)
_SCM_MODULE = (
    '__version__ = version = "{version}"\n'
    '__version_tuple__ = version_tuple = tuple(int(n) if n.isdigit() else n for n in version.split("."))\n'
)


def put_version(
    draft: Draft, folder: Path, pyproject: Table, setup: Table, cmake: CMakeProject, packages: Sequence[str]
) -> None:
    to, tool = draft.about("project.version"), table_at(pyproject, "tool")
    _put_version_module(draft, tool, packages)
    if "version" in table_at(pyproject, "project"):
        return
    plugin = _plugin(tool)
    provider = str(plugin.get("provider", ""))
    in_sdist = _parsed(recorded(folder).get("version"))
    known = _by_regex(folder, plugin) if provider.endswith(".regex") else in_sdist
    is_tagged = in_sdist is not None or version_from_tags(folder, None, nightly=False) is not None
    wants_tags = (
        provider.endswith("_scm")
        or "setuptools_scm" in tool
        or "use_scm_version" in setup
        or table_at(tool, "hatch", "version").get("source") == "vcs"
    )
    for source in () if wants_tags else _sources(folder, tool, plugin, cmake, packages):
        with suppress(UsageError, re.error, ValueError):
            found = version_in_file(folder / source["file"], source.get("pattern"), None)
            if known in (None, found) and to.put("project.version", source):
                return
    stated = (known if provider.endswith(".regex") else None) or _parsed(setup.get("version"))
    if stated and not wants_tags:
        to.put("project.version", str(stated))
        to.leave("The version is copied, since no pattern was found that reads it. Keep the two in step.")
    elif is_tagged:
        to.put("project.version", {"git": True}, "From the nearest tag, or in an sdist from PKG-INFO.")
    else:
        to.put("project.version", _FIRST_VERSION, "Or {file: VERSION}, or {git: true} once there is a tag.")
        to.leave(f"No file or git tag gives a version, so the manifest says {_FIRST_VERSION}.")


def _plugin(tool: Table) -> Table:
    listed = (entry for entry in tables(tool.get("dynamic-metadata")) if _gives_version(entry))
    return table_at(tool, "scikit-build", "metadata", "version") or next(listed, {})


def _gives_version(entry: Table) -> bool:
    return entry.get("field") == "version" or str(entry.get("provider")).endswith("_scm")


def _parsed(text: object) -> Version | None:
    try:
        return Version(text) if isinstance(text, str) else None
    except InvalidVersion:
        return None


def _by_regex(folder: Path, plugin: Table) -> Version | None:
    """What scikit-build-core's regex provider gives."""
    with suppress(re.error, LookupError, ValueError, AttributeError, TypeError):
        pattern = plugin.get("regex", _DEFAULT_REGEX)
        if match := re.search(pattern, lenient_text(folder / plugin["input"]), re.M):
            text = plugin.get("result", "{value}").format(*match.groups(), **match.groupdict())
            return _parsed(re.sub(plugin.get("remove", ""), "", text))
    return None


def _sources(
    folder: Path, tool: Table, plugin: Table, cmake: CMakeProject, packages: Sequence[str]
) -> Iterator[Source]:
    """The likeliest first. The caller tries each."""
    if str(plugin.get("provider")).endswith(".regex"):
        patterns = filter(None, [_joining_groups(plugin)] if "regex" in plugin else _ASSIGNED)
        yield from ({"file": str(plugin.get("input")), "pattern": pattern} for pattern in patterns)
        return
    for path in texts(table_at(tool, "hatch", "version").get("path")):
        yield from ({"file": path, "pattern": pattern} for pattern in _ASSIGNED)
    for path in (*texts(table_at(tool, "setuptools", "dynamic", "version").get("file")), *_FILES):
        yield {"file": path}
    for package in packages:
        yield from ({"file": f"{package}/{name}", "pattern": _ASSIGNED[0]} for name in _MODULES)
    for call in cmake.calls("project")[:1]:
        lists = call.place.rpartition(":")[0]
        yield {"file": lists, "pattern": _IN_PROJECT}
        yield from _in_variables(lists, call.arguments)
    for header in sorted([*folder.glob("include/*[vV]ersion.h*"), *folder.glob("include/*/*[vV]ersion.h*")]):
        numbers = (rf"#define\s+\w*{part}\w*\s+(\d+)" for part in ("MAJOR", "MINOR", "PATCH"))
        yield {"file": header.relative_to(folder).as_posix(), "pattern": "(?s)" + ".*?".join(numbers)}


def _in_variables(lists: str, arguments: Sequence[str]) -> Iterator[Source]:
    """`project(x VERSION ${X_VERSION})`, with the variables set above it."""
    written = arguments[arguments.index("VERSION") + 1 :][:1] if "VERSION" in arguments else ()
    if names := re.findall(r"\$\{(\w+)\}", "".join(written)):
        yield {"file": lists, "pattern": "(?is)" + ".*?".join(rf'set\s*\(\s*{name}\s+"?(\d[\w.]*)' for name in names)}


def _joining_groups(plugin: Table) -> str | None:
    """The provider's regex with only the groups of its result, which Provisor joins with dots."""
    try:
        pieces = list(Formatter().parse(str(plugin.get("result", "{value}"))))
    except ValueError:
        return None
    if plugin.get("remove") or any(literal not in ("", ".") for literal, *_ in pieces):
        return None
    used, numbers = {field for _, field, *_ in pieces}, iter(range(len(str(plugin["regex"]))))

    def kept(match: re.Match[str]) -> str:
        if not match[1]:
            return match[0]
        return "(" if {str(next(numbers)), match[2] or "?"} & used else "(?:"

    return _GROUP.sub(kept, str(plugin["regex"]))


def _put_version_module(draft: Draft, tool: Table, packages: Sequence[str]) -> None:
    """setuptools-scm and hatch-vcs write a module into the sources, which a checkout lacks and the package imports."""
    for name, table in (
        ("setuptools_scm", table_at(tool, "setuptools_scm")),
        ("hatch", table_at(tool, "hatch", "build", "hooks", "vcs")),
    ):
        for key in filter(table.__contains__, ("write_to", "version_file", "version-file")):
            to, path = draft.about(f"tool.{name}.{key}"), str(table[key])
            template = table.get(f"{key}_template") or table.get("template")
            text = str(template or (_SCM_MODULE if path.endswith(".py") else "{version}"))
            owner = next((package for package in packages if path.startswith(f"{package}/")), None)
            if owner is None or re.search(r"\{(?!version\})", text):
                to.leave(f"{path} lies outside the packages or needs more than the version. See wheel.generate.")
            else:
                to.put(key_of("wheel.generate", Path(owner).name + path.removeprefix(owner)), text)
