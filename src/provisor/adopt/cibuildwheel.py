"""Carries over [tool.cibuildwheel]."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from provisor.adopt.draft import Draft, DraftEntry, key_of, platform_globs
from provisor.adopt.reading import Table, table_at, tables, texts
from provisor.adopt.tools import Ignored, Mapped, Unsupported, apply, overlaid, put_cmake_arguments, put_define
from provisor.platforms.table import PLATFORMS, Platform

_USUAL_RUNNERS = ("linux-x86_64", "windows-x86_64", "macos-arm64")
_AUTOMATIC = ("auto", "auto64", "native")
# What cibuildwheel 4.4 builds unless it is told otherwise.
PYTHONS = ("3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.14t", "3.15", "3.15t")
_MAX_PATTERNS = 1000


def words(value: object) -> list[str]:
    return " ".join(texts(value)).split()


def selects(selector: object, platform: str, python: str) -> bool:
    return _matches(selector, Platform(platform).cibuildwheel_identifier(python))


def builds_for_musl(settings: Table) -> bool:
    names = [Platform("linux-x86_64").cibuildwheel_identifier(python).replace("many", "musl") for python in PYTHONS]
    return any(
        _matches(settings.get("build", "*"), name) and not _matches(settings.get("skip"), name) for name in names
    )


def _matches(selector: object, name: str) -> bool:
    return any(fnmatchcase(name, pattern) for word in words(selector) for pattern in _unbraced(word))


def pythons_for(settings: Table, platform: str, requires_python: str) -> list[str]:
    try:
        allowed = SpecifierSet(requires_python)
    except InvalidSpecifier:
        allowed = SpecifierSet()
    build, known = settings.get("build", "*"), list(PYTHONS)
    # Earlier releases had these two.
    if any(pattern.startswith("cp38") for word in words(build) for pattern in _unbraced(word)):
        known.insert(0, "3.8")
    if settings.get("free-threaded-support") or "cpython-freethreading" in words(settings.get("enable")):
        known.insert(known.index("3.13") + 1, "3.13t")
    return [
        python
        for python in known
        if f"{python.removesuffix('t')}.99" in allowed
        and selects(build, platform, python)
        and not selects(settings.get("skip"), platform, python)
    ]


def is_released(settings: Table, platform: str) -> bool:
    """cibuildwheel builds for the machine that it runs on, so "auto" is taken as each system's usual runner."""
    archs = words(settings.get("archs", "auto"))
    if (
        Platform(platform).cibuildwheel_architecture in archs
        or "all" in archs
        or (platform.startswith("macos") and "universal2" in archs)
    ):
        return True
    is_named = any(
        Platform(platform).cibuildwheel_architecture.lower() in word for word in words(settings.get("build"))
    )
    return any(word in _AUTOMATIC for word in archs) and (platform in _USUAL_RUNNERS or is_named)


def foreign_architectures(archs: Sequence[str]) -> list[str]:
    known = {*_AUTOMATIC, *(Platform(name).cibuildwheel_architecture for name in PLATFORMS)}
    return [name for name in archs if name not in known]


def _unbraced(pattern: str) -> list[str]:
    """`cp3{9,10}-*` and `cp3{9..12}-*`, as a shell expands them."""
    done, pending = [], [pattern]
    for _ in range(_MAX_PATTERNS):
        if not pending:
            break
        text = pending.pop()
        if not (match := re.search(r"\{([^{}]*)\}", text)):
            done.append(text)
            continue
        span = re.fullmatch(r"(\d{1,3})\.\.(\d{1,3})", match[1])
        choices = map(str, range(int(span[1]), int(span[2]) + 1)) if span else match[1].split(",")
        pending += [text[: match.start()] + choice + text[match.end() :] for choice in choices]
    return done


TABLE = "tool.cibuildwheel"
_OTHER_SYSTEMS = ("pyodide", "android", "ios")
_NOT_SETTINGS = ("linux", "windows", "macos", *_OTHER_SYSTEMS, "overrides", "inherit", "select")
_NO_SCRIPTS = "No shell script runs before a build. Use `native` for libraries, or ci.before for a step."
_REPAIR_TOOLS = ("auditwheel", "delocate-wheel", "delvewheel")


@dataclass(frozen=True)
class _Build:
    platform: str
    pythons: list[str]


def carry_cibuildwheel(draft: Draft, pyproject: Table) -> None:
    table = table_at(pyproject, "tool", "cibuildwheel")
    if not table:
        return
    whole = draft.about(TABLE)
    requires_python = table_at(pyproject, "project").get("requires-python") or draft.get("project.requires-python", "")
    released, suites = [], {}
    for platform in PLATFORMS:
        to = DraftEntry(draft, TABLE, (platform,))
        settings = _over(_over({}, table), table_at(table, platform.partition("-")[0]))
        build = _Build(platform, pythons_for(settings, platform, str(requires_python)))
        is_built = bool(build.pythons) and is_released(settings, platform)
        settings = _overridden(to, settings, tables(table.get("overrides")), build)
        for key, value in settings.items():
            apply(_rule(key), to.about(f"{TABLE}.{key}"), value, build)
        if is_built:
            released.append(platform)
        if is_built and draft.values.get(key_of("wheel.abi"), {}).get(platform) != "none":
            to.put("wheel.pythons", build.pythons)
        if not all(selects(settings.get("test-skip"), platform, python) for python in build.pythons):
            suites[platform] = _suites(to, settings, table_at(pyproject, "dependency-groups"))
    _share_pythons(draft, released)
    if released:
        whole.put("platforms", released, "Add the others that your CI has runners for.")
    _put_suites(whole.about(f"{TABLE}.test-command"), suites, released)
    for system in filter(table.__contains__, _OTHER_SYSTEMS):
        whole.about(f"{TABLE}.{system}").leave("Provisor packs no wheels for this system.")
    if builds_for_musl(table):
        whole.leave("It also builds for musllinux, which Provisor does not.")


def _over(settings: Table, patch: Table) -> dict[str, Any]:
    inherit = patch.get("inherit")
    if isinstance(inherit, str):
        pairs = (part.partition(":") for part in inherit.split(";"))
        inherit = {name.strip(): rule.strip() or "append" for name, _, rule in pairs}
    own = {key: value for key, value in patch.items() if key not in _NOT_SETTINGS}
    for key in {"environment", "test-environment", "config-settings"} & own.keys():
        if isinstance(own[key], str) and (assignments := _split(own[key])) is not None:
            own[key] = {name: value for name, _, value in (word.partition("=") for word in assignments)}
    return overlaid(settings, own, table_at(inherit))


def _overridden(to: DraftEntry, settings: dict[str, Any], overrides: list[Table], build: _Build) -> dict[str, Any]:
    for index, override in enumerate(overrides):
        chosen = [python for python in build.pythons if selects(override.get("select"), build.platform, python)]
        if chosen and chosen == build.pythons:
            settings = _over(settings, override)
        elif chosen and (lost := [key for key in _over({}, override) if not isinstance(_rule(key), Ignored)]):
            to.about(f"{TABLE}.overrides[{index}]").leave(
                f"It sets {', '.join(lost)} for some Pythons only, and a cell is compiled once for all."
            )
    return settings


def _rule(key: str) -> Mapped[_Build] | Unsupported | Ignored | None:
    return RULES.get(re.sub(r"^(many|musl)linux-\w+-image$", r"\1linux-*-image", key))


def _split(text: str) -> list[str] | None:
    try:
        return shlex.split(text)
    except ValueError:
        return None


def _share_pythons(draft: Draft, released: list[str]) -> None:
    """A platform that is not released needs no list of its own."""
    by_platform = draft.values.get(key_of("wheel.pythons"), {})
    if released and released[0] in by_platform:
        by_platform |= {platform: by_platform[released[0]] for platform in PLATFORMS if platform not in released}


def _environment(to: DraftEntry, table: Table, _: _Build) -> None:
    in_ci = replace(to, in_pipelines=True)
    for name, value in ((name, str(value)) for name, value in table.items()):
        here = in_ci.about(f"{to.setting}.{name}")
        if name == "MACOSX_DEPLOYMENT_TARGET":
            if to.platforms[0].startswith("macos"):
                replace(here, in_pipelines=False).put("toolchain.macos", value)
        elif name.startswith(("PIP_", "UV_")):
            here.leave("It steers an installer. Set it in ci.env if Provisor's own installs need it.")
        elif re.search(r"[$`]|\{(project|package)\}|(^|[\s=,;:]|-[IL])(/|[A-Za-z]:[\\/])", value):
            here.leave("Its value needs a shell, or names a folder of cibuildwheel's machine.")
        elif name == "CMAKE_ARGS":
            put_cmake_arguments(here, _split(value) or [value])
        elif name == "SKBUILD_CMAKE_ARGS":
            put_cmake_arguments(here, value.split(";"))
        elif name == "SKBUILD_CMAKE_DEFINE":
            put_cmake_arguments(here, [f"-D{pair}" for pair in value.split(";")])
        elif name.startswith("SKBUILD_"):
            here.leave("Only scikit-build-core reads it.")
        else:
            here.put(key_of("env", name), value)


def _config_settings(to: DraftEntry, table: Table, _: _Build) -> None:
    for name, value in table.items():
        here, key = replace(to, in_pipelines=True, setting=f"{to.setting}.{name}"), name.removeprefix("skbuild.")
        if key.startswith("cmake.define."):
            put_define(here, key.removeprefix("cmake.define."), value)
        elif key == "cmake.args":
            put_cmake_arguments(here, [word for text in texts(value) for word in text.split(";")])
        elif key not in ("build-dir", "build.verbose", "cmake.verbose", "logging.level"):
            here.leave("Of the backend's settings, only CMake's defines are carried over from here.")


def _image(to: DraftEntry, image: str, build: _Build) -> None:
    if (
        not build.platform.startswith("linux")
        or f"-{Platform(build.platform).cibuildwheel_architecture}-" not in to.setting
    ):
        return
    if re.fullmatch(r"(quay\.io/pypa/)?manylinux(2014|_2_17)\w*([:@].*)?", image):
        to.put("toolchain.glibc", "2.17")
    elif not re.fullmatch(r"(quay\.io/pypa/)?manylinux_2_28\w*([:@].*)?", image):
        to.leave("Provisor fetches compilers and CUDA for glibc 2.28. List what else the image has in `native`.")


def _repair(to: DraftEntry, value: str | list[Any], _: _Build) -> None:
    if not value:
        to.leave("Provisor always repairs. List the libraries to leave out in repair.external.")
    for command in _commands(value):
        parts = _split(command) or []
        if not any(tool in parts[:3] for tool in _REPAIR_TOOLS):
            to.leave("It runs more than auditwheel, delocate or delvewheel, whose work Provisor does itself.")
            continue
        names = re.findall(r" (?:--exclude|--no-dll|-e)[ =](\S+)", " ".join(parts))
        # delocate leaves out every library whose path holds the text.
        globs = [
            f"*{name}*" if "delocate-wheel" in parts else name for text in names for name in re.split("[;:]", text)
        ]
        to.extend("repair.external", globs)


def _architectures(to: DraftEntry, value: str | list[Any], _: _Build) -> None:
    if others := foreign_architectures(words(value)):
        to.leave(
            f"Provisor builds for x86-64 and 64-bit Arm, each alone, which leaves out part of {', '.join(others)}."
        )


def _enable(to: DraftEntry, value: str | list[Any], _: _Build) -> None:
    if others := [word for word in words(value) if not word.startswith("cpython")]:
        to.leave(f"Provisor builds for CPython only, and not for {', '.join(others)}.")


def _commands(value: object) -> list[str]:
    return [part.strip() for text in texts(value) for part in text.split("&&") if part.strip()]


def _suites(to: DraftEntry, settings: Table, groups: Table) -> list[dict[str, object]]:
    """One for each command, since no shell joins them."""
    requirements = settings.get("test-requires")
    listed = (_split(requirements) or []) if isinstance(requirements, str) else texts(requirements)
    if paths := [text for text in listed if re.match(r"[-./{]", text) or text.endswith(".txt")]:
        to.about(f"{TABLE}.test-requires").leave(f'A suite takes requirements only, not "{" ".join(paths)}".')
    dependencies = [text for text in listed if text not in paths] + _grouped(words(settings.get("test-groups")), groups)
    shared = {
        "dependencies": list(dict.fromkeys(dependencies)),
        "extras": re.findall(r"[\w.-]+", " ".join(texts(settings.get("test-extras")))),
        "env": {name: str(value) for name, value in table_at(settings.get("test-environment")).items()},
    }
    commands = _commands(settings.get("test-command"))
    if any(re.match(r"(cd|export|set|source) |\w+=|.*(\$|\{wheel\})", command) for command in commands):
        to.about(f"{TABLE}.test-command").leave("It needs a shell. Put it in a script, and name that in `tests`.")
        return []
    return [
        {"command": command.replace("{package}", "{project}"), **{key: item for key, item in shared.items() if item}}
        for command in commands
        if not command.startswith(("echo ", "ls "))
    ]


def _grouped(names: list[str], groups: Table) -> list[str]:
    requirements = []
    for name in (pending := list(names)):
        requirements += texts(groups.get(name))
        included = (str(item.get("include-group")) for item in tables(groups.get(name)))
        pending += [other for other in included if other not in pending]
    return requirements


def _put_suites(to: DraftEntry, by_platform: Mapping[str, list[dict[str, object]]], released: list[str]) -> None:
    distinct: list[dict[str, object]] = []
    for suite in (suite for platform in released for suite in by_platform.get(platform, [])):
        distinct += [] if suite in distinct else [suite]
    for number, suite in enumerate(distinct, 1):
        platforms = [platform for platform, suites in by_platform.items() if suite in suites]
        when = {} if set(released) <= set(platforms) else {"when": {"platform": platform_globs(platforms)}}
        to.put(key_of("tests", f"python-{number}" if len(distinct) > 1 else "python"), suite | when)


def _read_elsewhere(*kinds: type) -> Mapped[_Build]:
    return Mapped(kinds, lambda *_: None)


RULES: dict[str, Mapped[_Build] | Unsupported | Ignored] = {
    **dict.fromkeys(("build", "skip", "test-skip"), _read_elsewhere(str, list)),
    **dict.fromkeys(("test-command", "test-requires", "test-extras", "test-groups"), _read_elsewhere(str, list)),
    "test-environment": _read_elsewhere(dict),
    "free-threaded-support": _read_elsewhere(bool),
    "archs": Mapped((str, list), _architectures),
    "enable": Mapped((str, list), _enable),
    "environment": Mapped((dict,), _environment),
    "config-settings": Mapped((dict,), _config_settings),
    "manylinux-*-image": Mapped((str,), _image),
    "repair-wheel-command": Mapped((str, list), _repair),
    "before-all": Unsupported(_NO_SCRIPTS),
    "before-build": Unsupported(_NO_SCRIPTS, ("pip install delvewheel",)),
    "before-test": Unsupported("List what the tests need in the suite's `dependencies`, or use ci.before for a step."),
    **dict.fromkeys(
        (
            *("build-frontend", "build-verbosity", "container-engine", "dependency-versions", "environment-pass"),
            *("audit-command", "audit-requires", "test-sources", "test-runtime", "musllinux-*-image"),
            *("xbuild-tools", "xbuild-files", "pyodide-version"),
        ),
        Ignored(),
    ),
}
