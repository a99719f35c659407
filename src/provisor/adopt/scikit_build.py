"""Carries over [tool.scikit-build]."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from string import Template
from typing import Any

from provisor.adopt.draft import Draft, DraftEntry, key_of
from provisor.adopt.reading import Table, lenient_text, table_at, tables, texts
from provisor.adopt.tools import Ignored, Mapped, Unsupported, apply, copied, overlaid, put_cmake_arguments, put_define
from provisor.platforms.table import PLATFORMS, Platform

TABLE = "tool.scikit-build"
_TOP_LEVEL_TABLES = ("env", "metadata", "config-setting", "format-keys")
_PLATLIB = re.compile(r"(\$\{SKBUILD_P(LAT|URE)LIB_DIR\}|/p(lat|ure)lib)(/|$)")
_OLDEST_MINOR = 8


@dataclass(frozen=True)
class _Project:
    folder: Path
    pyproject: Table


def carry_scikit_build(draft: Draft, folder: Path, pyproject: Table) -> None:
    table = table_at(pyproject, "tool", "scikit-build")
    for platform in PLATFORMS:
        to = DraftEntry(draft, TABLE, (platform,))
        settings = _flat(table, "overrides")
        for index, override in enumerate(tables(table.get("overrides"))):
            patch = _flat(override, "if", "inherit")
            holds = _holds(table_at(override, "if"), platform, (folder / "PKG-INFO").is_file())
            if holds:
                settings = overlaid(settings, patch, _flat(table_at(override, "inherit")))
            elif holds is None and (lost := [key for key in patch if not isinstance(RULES.get(key), Ignored)]):
                to.about(f"{TABLE}.overrides[{index}]").leave(
                    f"It sets {', '.join(lost)} on a condition that an override in the manifest cannot test."
                )
        for key, value in settings.items():
            apply(RULES.get(key), to.about(f"{TABLE}.{key}"), value, _Project(folder, pyproject))


def _flat(table: Table, *without: str) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if key in without:
            continue
        if key not in _TOP_LEVEL_TABLES and isinstance(value, Mapping):
            flat |= {f"{key}.{inner}": item for inner, item in value.items()}
        else:
            flat[key] = value
    return flat


def _holds(conditions: Table, platform: str, is_sdist: bool) -> bool | None:
    """None where that depends on more than the platform."""
    results = set(_results(conditions, platform, is_sdist))
    return False if False in results else None if results != {True} else True


def _results(conditions: Table, platform: str, is_sdist: bool) -> Iterator[bool | None]:
    markers = Platform(platform).marker_values
    facts = {
        "platform-system": markers["sys_platform"],
        "platform-machine": markers["platform_machine"],
        "implementation-name": "cpython",
        "state": "wheel",
    }
    for key, wanted in conditions.items():
        if key in ("any", "not"):
            inner = set(_results(table_at(wanted), platform, is_sdist))
            yield key == "any" if True in inner else None if None in inner else key == "not"
        elif key in facts:
            try:
                yield bool(re.search(str(wanted), facts[key]))
            except re.error:
                yield None
        else:
            yield wanted == is_sdist if key == "from-sdist" else None


def _cmake_version(to: DraftEntry, value: str, _: _Project) -> None:
    # Provisor always reads cmake_minimum_required.
    if value != "CMakeLists.txt":
        to.put("cmake.version", value)


def _defines(to: DraftEntry, table: Table, _: _Project) -> None:
    for name, value in _fixed(to, table):
        put_define(to, name, [item.replace(";", r"\;") for item in texts(value)] if isinstance(value, list) else value)


def _environment(to: DraftEntry, table: Table, _: _Project) -> None:
    for name, value in _fixed(to, table):
        to.put(key_of("env", name), value)


def _fixed(to: DraftEntry, table: Table) -> Iterator[tuple[str, object]]:
    """An entry that reads the environment, or a config-setting, gets its default."""
    for name, value in table.items():
        if table_at(value).keys() - {"default", "force"}:
            to.about(f"{to.setting}.{name}").leave(
                'Only its default is carried over. Use -D, or {fill: "{env:NAME}"} for a variable that is always set.'
            )
        if (fixed := value.get("default") if isinstance(value, Mapping) else value) is not None:
            yield name, fixed


def _py_api(to: DraftEntry, value: str, _: _Project) -> None:
    if re.fullmatch(r"py\d+(\.py\d+)*", value):
        to.put("wheel.abi", "none", "One wheel serves every Python.")
    elif match := re.fullmatch(r"cp3(\d{1,2})", value):
        to.put("wheel.abi", "abi3")
        to.put("wheel.abi3-from", f"3.{max(int(match[1]), _OLDEST_MINOR)}", "Older Pythons get a wheel each.")
    elif value:
        to.leave(f'wheel.abi has no value for "{value}".')


def _in_platlib(to: DraftEntry, path: str) -> str | None:
    inner = _PLATLIB.sub("", path, count=1) if _PLATLIB.match(path) else path
    if inner.startswith(("/", "${")):
        to.leave(f'"{path}" lies outside site-packages. Have CMake install into that SKBUILD_*_DIR.')
        return None
    return inner


def _install_dir(to: DraftEntry, value: str, _: _Project) -> None:
    if inner := _in_platlib(to, value):
        to.put("wheel.install-dir", inner)


def _packages(to: DraftEntry, value: list[Any] | Table, project: _Project) -> None:
    pairs = value.items() if isinstance(value, Mapping) else [(PurePosixPath(path).name, path) for path in texts(value)]
    # scikit-build-core passes over a package that is not there, since CMake may install it.
    present = {name: str(path) for name, path in pairs if os.path.exists(project.folder / str(path))}  # noqa: PTH110
    renamed = {name: path for name, path in present.items() if PurePosixPath(path).name != name}
    to.put("wheel.packages", [path for name, path in present.items() if name not in renamed])
    for name, path in renamed.items():
        to.put(key_of("wheel.files", name), path)


def _forced(to: DraftEntry, table: Table, _: _Project) -> None:
    for source, target in table.items():
        if inner := _in_platlib(to, str(target)):
            to.put(key_of("wheel.files", inner), source)


def _licenses(to: DraftEntry, patterns: list[Any], project: _Project) -> None:
    if "license-files" not in table_at(project.pyproject, "project"):
        to.put("project.license-files", matching(project.folder, texts(patterns)))


def matching(folder: Path, patterns: list[str]) -> list[str]:
    """The globs that match a file. To Provisor, one that matches none is a mistake."""

    def matches(pattern: str) -> bool:
        try:
            return ".." not in pattern and any(path.is_file() for path in folder.glob(pattern))
        except (ValueError, NotImplementedError, IndexError, OSError):
            return False

    return list(filter(matches, patterns))


def _requires(to: DraftEntry, more: list[Any], project: _Project) -> None:
    to.extend("cmake.requires", [*texts(table_at(project.pyproject, "build-system").get("requires")), *texts(more)])


def _generate(to: DraftEntry, entries: list[Any], project: _Project) -> None:
    fields = {key: value for key, value in table_at(project.pyproject, "project").items() if isinstance(value, str)}
    for entry in tables(entries):
        path, file = str(entry.get("path", "")), entry.get("template-path")
        if entry.get("location", "install") != "install":
            to.leave(f"{path} would be written outside the wheel. Have CMake's configure_file() write it.")
            continue
        template = Template(lenient_text(project.folder / str(file)) if file else str(entry.get("template", "")))
        try:
            to.put(key_of("wheel.generate", path), template.substitute(fields, version="{version}"))
        except (KeyError, ValueError):
            to.leave(f"The template of {path} needs more than the version and the text fields of [project].")


def _components(to: DraftEntry, names: list[Any], _: _Project) -> None:
    to.extend("wheel.components", texts(names))


RULES: dict[str, Mapped[_Project] | Unsupported | Ignored] = {
    "cmake.source-dir": Mapped((str,), lambda to, path, _: path in (".", "") or to.put("cmake.source", path)),
    "cmake.version": Mapped((str,), _cmake_version),
    "cmake.minimum-version": Mapped((str,), lambda to, version, _: to.put("cmake.version", f">={version}")),
    "cmake.define": Mapped((dict,), _defines),
    "cmake.args": Mapped((list,), lambda to, words, _: put_cmake_arguments(to, texts(words))),
    "cmake.targets": copied("cmake.targets", list),
    "build.targets": copied("cmake.targets", list),
    "build.requires": Mapped((list,), _requires),
    "install.components": Mapped((list,), _components),
    "install.strip": copied("cmake.strip", bool),
    "env": Mapped((dict,), _environment),
    "generate": Mapped((list,), _generate),
    "wheel.packages": Mapped((list, dict), _packages),
    "wheel.py-api": Mapped((str,), _py_api),
    "wheel.install-dir": Mapped((str,), _install_dir),
    "wheel.license-files": Mapped((list,), _licenses),
    "wheel.exclude": copied("wheel.exclude", list),
    "wheel.force-include": Mapped((dict,), _forced),
    "sdist.include": copied("sdist.include", list),
    "sdist.exclude": copied("sdist.exclude", list),
    "metadata": Mapped((dict,), lambda *_: None),  # Read with the project's other sources of metadata.
    "cmake.build-type": Unsupported("Pass --config to `provisor build`.", ("Release",)),
    "cmake.toolchain-file": Unsupported("Name the file in custom-platforms."),
    "cmake.python-hints": Unsupported("Provisor always tells CMake which Python to use.", (True,)),
    "build.tool-args": Unsupported("Provisor passes no arguments to the build tool, beyond --jobs and --target."),
    "install.targets": Unsupported("Provisor installs with `cmake --install`. Use wheel.components."),
    "wheel.cmake": Unsupported("Provisor always runs CMake.", (True,)),
    "wheel.platlib": Unsupported("Provisor's wheels are always for one platform.", (True,)),
    "wheel.tags": Unsupported("Provisor works out the wheel's tags from what is in it."),
    "wheel.build-tag": Unsupported("Provisor's wheels have no build tag."),
    "sdist.cmake": Unsupported("Provisor packs an sdist without running CMake.", (False,)),
    "sdist.force-include": Unsupported("Provisor's sdist holds files under their own paths only."),
    "sdist.inclusion-mode": Unsupported("Provisor's sdist holds what git tracks.", ("default", "classic")),
    "search.site-packages": Unsupported("Provisor always puts site-packages on CMAKE_PREFIX_PATH.", (True,)),
    "config-setting": Unsupported("Declare a flavor for each choice, or pass --cmake_extra_defines."),
    "format-keys": Unsupported("The manifest has no variables of the project's own."),
    **dict.fromkeys(
        (
            *("minimum-version", "build-dir", "strict-config", "experimental", "logging.level", "backport.find-python"),
            *("cmake.verbose", "cmake.fresh", "build.verbose", "messages.after-failure", "messages.after-success"),
            *("ninja.version", "ninja.minimum-version", "ninja.make-fallback"),
            *(
                "sdist.reproducible",
                "sdist.resolve-symlinks",
                "wheel.reproducible",
                "wheel.expand-macos-universal-tags",
            ),
            *("editable.mode", "editable.verbose", "editable.rebuild", "editable.rebuild-dir"),
        ),
        Ignored(),
    ),
}
