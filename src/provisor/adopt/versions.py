"""Finds where a project stores its version, so that the manifest can refer to it rather than copy it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from string import Formatter

from packaging.version import InvalidVersion, Version

from provisor.adopt.cmake_project import CMakeProject
from provisor.adopt.draft import Draft, key_of
from provisor.adopt.metadata import read_pkg_info
from provisor.adopt.reading import Table, read_lenient, table_at, tables, texts
from provisor.project.context import read_tag_version, read_version_file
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


def put_version(draft: Draft, setup: Table, cmake: CMakeProject, packages: Sequence[str]) -> None:
    entry, folder, tool = draft.about("project.version"), draft.folder, table_at(draft.pyproject, "tool")
    _put_version_module(draft, tool, packages)
    if "version" in table_at(draft.pyproject, "project"):
        return
    plugins = filter(_provides_version, tables(tool.get("dynamic-metadata")))
    plugin = table_at(tool, "scikit-build", "metadata", "version") or next(plugins, {})
    provider = str(plugin.get("provider", ""))
    in_sdist = _try_parse(read_pkg_info(folder).get("version"))
    known = _read_by_regex(folder, plugin) if provider.endswith(".regex") else in_sdist
    is_tagged = in_sdist is not None or read_tag_version(folder, None, nightly=False) is not None
    uses_tags = (
        provider.endswith("_scm")
        or "setuptools_scm" in tool
        or "use_scm_version" in setup
        or table_at(tool, "hatch", "version").get("source") == "vcs"
    )
    for source in () if uses_tags else _find_sources(folder, tool, plugin, cmake, packages):
        with suppress(UsageError, re.error, ValueError):
            found = read_version_file(folder / source["file"], source.get("pattern"), None)
            if known in (None, found) and entry.put("project.version", source):
                return
    stated = (known if provider.endswith(".regex") else None) or _try_parse(setup.get("version"))
    if stated and not uses_tags:
        entry.put("project.version", str(stated))
        entry.skip("The version is copied, since no pattern was found that reads it. Keep the two in sync.")
    elif is_tagged:
        entry.put("project.version", {"git": True}, "From the nearest tag, or in an sdist from PKG-INFO.")
    else:
        entry.put("project.version", _FIRST_VERSION, "Or {file: VERSION}, or {git: true} once there is a tag.")
        entry.skip(f"No file or git tag provides a version, so the manifest says {_FIRST_VERSION}.")


def _provides_version(plugin: Table) -> bool:
    return plugin.get("field") == "version" or str(plugin.get("provider")).endswith("_scm")


def _try_parse(text: object) -> Version | None:
    try:
        return Version(text) if isinstance(text, str) else None
    except InvalidVersion:
        return None


def _read_by_regex(folder: Path, plugin: Table) -> Version | None:
    """Return the version that scikit-build-core's regex provider would read."""
    with suppress(re.error, LookupError, ValueError, AttributeError, TypeError):
        pattern = plugin.get("regex", _DEFAULT_REGEX)
        if match := re.search(pattern, read_lenient(folder / plugin["input"]), re.M):
            text = plugin.get("result", "{value}").format(*match.groups(), **match.groupdict())
            return _try_parse(re.sub(plugin.get("remove", ""), "", text))
    return None


def _find_sources(
    folder: Path, tool: Table, plugin: Table, cmake: CMakeProject, packages: Sequence[str]
) -> Iterator[Source]:
    """Yield the places that may contain the version, the most likely first."""
    if str(plugin.get("provider")).endswith(".regex"):
        patterns = filter(None, [_convert_regex(plugin)] if "regex" in plugin else _ASSIGNED)
        yield from ({"file": str(plugin.get("input")), "pattern": pattern} for pattern in patterns)
        return
    for path in texts(table_at(tool, "hatch", "version").get("path")):
        yield from ({"file": path, "pattern": pattern} for pattern in _ASSIGNED)
    for path in (*texts(table_at(tool, "setuptools", "dynamic", "version").get("file")), *_FILES):
        yield {"file": path}
    for package in packages:
        yield from ({"file": f"{package}/{name}", "pattern": _ASSIGNED[0]} for name in _MODULES)
    for call in cmake.calls("project")[:1]:
        file = call.place.rpartition(":")[0]
        yield {"file": file, "pattern": _IN_PROJECT}
        yield from _find_in_variables(file, call.arguments)
    for header in sorted([*folder.glob("include/*[vV]ersion.h*"), *folder.glob("include/*/*[vV]ersion.h*")]):
        numbers = (rf"#define\s+\w*{part}\w*\s+(\d+)" for part in ("MAJOR", "MINOR", "PATCH"))
        yield {"file": header.relative_to(folder).as_posix(), "pattern": "(?s)" + ".*?".join(numbers)}


def _find_in_variables(file: str, arguments: Sequence[str]) -> Iterator[Source]:
    """Yield a pattern for `project(x VERSION ${X_VERSION})` that reads the variables where they are set."""
    written = arguments[arguments.index("VERSION") + 1 :][:1] if "VERSION" in arguments else ()
    if names := re.findall(r"\$\{(\w+)\}", "".join(written)):
        yield {"file": file, "pattern": "(?is)" + ".*?".join(rf'set\s*\(\s*{name}\s+"?(\d[\w.]*)' for name in names)}


def _convert_regex(plugin: Table) -> str | None:
    """Return the provider's regex, capturing only the groups in its result, which Provisor joins with dots."""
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
    """Generate the version module that setuptools-scm or hatch-vcs writes: a checkout lacks it, but imports it."""
    for name, *keys in (("setuptools_scm",), ("hatch", "build", "hooks", "vcs")):
        table = table_at(tool, name, *keys)
        for key in filter(table.__contains__, ("write_to", "version_file", "version-file")):
            entry, path = draft.about(f"tool.{name}.{key}"), str(table[key])
            template = table.get(f"{key}_template") or table.get("template")
            text = str(template or (_SCM_MODULE if path.endswith(".py") else "{version}"))
            owner = next((package for package in packages if path.startswith(f"{package}/")), None)
            if owner is None or re.search(r"\{(?!version\})", text):
                entry.skip(f"{path} is outside the packages or needs more than the version. See wheel.generate.")
            else:
                entry.put(key_of("wheel.generate", Path(owner).name + path.removeprefix(owner)), text)
