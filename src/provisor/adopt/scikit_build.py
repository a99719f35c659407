"""Imports [tool.scikit-build]."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from string import Template
from typing import Any

from provisor.adopt.draft import Draft, DraftEntry, key_of
from provisor.adopt.reading import Table, read_lenient, table_at, tables, texts
from provisor.adopt.tools import Ignored, Mapped, Unsupported, apply, copied, overlay, put_cmake_arguments, put_define
from provisor.platforms.table import PLATFORMS, Platform

TABLE = "tool.scikit-build"
_TOP_LEVEL_TABLES = ("env", "metadata", "config-setting", "format-keys")
_PLATLIB = re.compile(r"(\$\{SKBUILD_P(LAT|URE)LIB_DIR\}|/p(lat|ure)lib)(/|$)")
_OLDEST_MINOR = 8


def import_scikit_build(draft: Draft) -> None:
    table = table_at(draft.pyproject, "tool", "scikit-build")
    for platform in PLATFORMS:
        entry = DraftEntry(draft, TABLE, (platform,))
        settings = _flatten(table, "overrides")
        for index, override in enumerate(tables(table.get("overrides"))):
            patch = _flatten(override, "if", "inherit")
            applies = _evaluate(table_at(override, "if"), platform, (draft.folder / "PKG-INFO").is_file())
            if applies:
                settings = overlay(settings, patch, _flatten(table_at(override, "inherit")))
            elif applies is None and (lost := [key for key in patch if not isinstance(RULES.get(key), Ignored)]):
                entry.about(f"{TABLE}.overrides[{index}]").skip(
                    f"It sets {', '.join(lost)} on a condition that an override in the manifest cannot test."
                )
        for key, value in settings.items():
            apply(RULES.get(key), entry.about(f"{TABLE}.{key}"), value)


def _flatten(table: Table, *without: str) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if key not in without:
            is_nested = key not in _TOP_LEVEL_TABLES and isinstance(value, Mapping)
            flat |= {f"{key}.{inner}": item for inner, item in value.items()} if is_nested else {key: value}
    return flat


def _evaluate(conditions: Table, platform: str, is_sdist: bool) -> bool | None:
    """Evaluate an override's `if` table. Return None if the result depends on more than the platform."""
    results = set(_evaluate_each(conditions, platform, is_sdist))
    return False if False in results else None if results != {True} else True


def _evaluate_each(conditions: Table, platform: str, is_sdist: bool) -> Iterator[bool | None]:
    markers = Platform(platform).marker_values
    facts = {
        "platform-system": markers["sys_platform"],
        "platform-machine": markers["platform_machine"],
        "implementation-name": "cpython",
        "state": "wheel",
    }
    for key, expected in conditions.items():
        if key in ("any", "not"):
            inner = set(_evaluate_each(table_at(expected), platform, is_sdist))
            yield key == "any" if True in inner else None if None in inner else key == "not"
        elif key in facts:
            try:
                yield bool(re.search(str(expected), facts[key]))
            except re.error:
                yield None
        else:
            yield expected == is_sdist if key == "from-sdist" else None


def _put_defines(entry: DraftEntry, table: Table) -> None:
    for name, value in _read_defaults(entry, table):
        escaped = [item.replace(";", r"\;") for item in texts(value)] if isinstance(value, list) else value
        put_define(entry, name, escaped)


def _put_environment(entry: DraftEntry, table: Table) -> None:
    for name, value in _read_defaults(entry, table):
        entry.put(key_of("env", name), value)


def _read_defaults(entry: DraftEntry, table: Table) -> Iterator[tuple[str, object]]:
    """Yield each name and value, taking the default of one that reads the environment or a config-setting."""
    for name, value in table.items():
        if table_at(value).keys() - {"default", "force"}:
            entry.about(f"{entry.setting}.{name}").skip(
                'Only its default is carried over. Use -D, or {fill: "{env:NAME}"} for a variable that is always set.'
            )
        if (fixed := value.get("default") if isinstance(value, Mapping) else value) is not None:
            yield name, fixed


def _put_py_api(entry: DraftEntry, value: str) -> None:
    if re.fullmatch(r"py\d+(\.py\d+)*", value):
        entry.put("wheel.abi", "none", "One wheel serves every Python.")
    elif match := re.fullmatch(r"cp3(\d{1,2})", value):
        entry.put("wheel.abi", "abi3")
        entry.put("wheel.abi3-from", f"3.{max(int(match[1]), _OLDEST_MINOR)}", "Older Pythons get a wheel each.")
    elif value:
        entry.skip(f'wheel.abi has no value for "{value}".')


def _strip_platlib(entry: DraftEntry, path: str) -> str | None:
    inner = _PLATLIB.sub("", path, count=1) if _PLATLIB.match(path) else path
    if inner.startswith(("/", "${")):
        entry.skip(f'"{path}" is outside site-packages. Have CMake install into that SKBUILD_*_DIR.')
        return None
    return inner


def _put_install_dir(entry: DraftEntry, value: str) -> None:
    if inner := _strip_platlib(entry, value):
        entry.put("wheel.install-dir", inner)


def _put_packages(entry: DraftEntry, value: list[Any] | Table) -> None:
    pairs = value.items() if isinstance(value, Mapping) else [(PurePosixPath(path).name, path) for path in texts(value)]
    # scikit-build-core skips a missing package, since CMake may install it.
    present = {name: str(path) for name, path in pairs if os.path.exists(entry.draft.folder / str(path))}  # noqa: PTH110
    renamed = {name: path for name, path in present.items() if PurePosixPath(path).name != name}
    entry.put("wheel.packages", [path for name, path in present.items() if name not in renamed])
    for name, path in renamed.items():
        entry.put(key_of("wheel.files", name), path)


def _put_force_include(entry: DraftEntry, table: Table) -> None:
    for source, target in table.items():
        if inner := _strip_platlib(entry, str(target)):
            entry.put(key_of("wheel.files", inner), source)


def _put_licenses(entry: DraftEntry, patterns: list[Any]) -> None:
    if "license-files" not in table_at(entry.draft.pyproject, "project"):
        entry.put("project.license-files", filter_globs(entry.draft.folder, texts(patterns)))


def filter_globs(folder: Path, patterns: list[str]) -> list[str]:
    """Return the globs that match a file, since Provisor rejects one that matches none."""

    found = []
    for pattern in patterns:
        with suppress(ValueError, NotImplementedError, IndexError, OSError):
            if ".." not in pattern and any(path.is_file() for path in folder.glob(pattern)):
                found.append(pattern)
    return found


def _put_generate(entry: DraftEntry, entries: list[Any]) -> None:
    fields = {key: value for key, value in table_at(entry.draft.pyproject, "project").items() if isinstance(value, str)}
    for item in tables(entries):
        path, file = str(item.get("path", "")), item.get("template-path")
        if item.get("location", "install") != "install":
            entry.skip(f"{path} would be written outside the wheel. Have CMake's configure_file() write it.")
            continue
        template = Template(read_lenient(entry.draft.folder / str(file)) if file else str(item.get("template", "")))
        try:
            entry.put(key_of("wheel.generate", path), template.substitute(fields, version="{version}"))
        except (KeyError, ValueError):
            entry.skip(f"The template of {path} needs more than the version and the text fields of [project].")


RULES: dict[str, Mapped | Unsupported | Ignored] = {
    "cmake.source-dir": Mapped((str,), lambda entry, path: path in (".", "") or entry.put("cmake.source", path)),
    # Provisor always reads cmake_minimum_required.
    "cmake.version": Mapped((str,), lambda entry, text: text == "CMakeLists.txt" or entry.put("cmake.version", text)),
    "cmake.minimum-version": Mapped((str,), lambda entry, version: entry.put("cmake.version", f">={version}")),
    "cmake.define": Mapped((dict,), _put_defines),
    "cmake.args": Mapped((list,), lambda entry, words: put_cmake_arguments(entry, texts(words))),
    "cmake.targets": copied("cmake.targets", list),
    "build.targets": copied("cmake.targets", list),
    "build.requires": Mapped(
        (list,), lambda entry, more: entry.extend("cmake.requires", [*entry.draft.requires, *texts(more)])
    ),
    "install.components": Mapped((list,), lambda entry, names: entry.extend("wheel.components", texts(names))),
    "install.strip": copied("cmake.strip", bool),
    "env": Mapped((dict,), _put_environment),
    "generate": Mapped((list,), _put_generate),
    "wheel.packages": Mapped((list, dict), _put_packages),
    "wheel.py-api": Mapped((str,), _put_py_api),
    "wheel.install-dir": Mapped((str,), _put_install_dir),
    "wheel.license-files": Mapped((list,), _put_licenses),
    "wheel.exclude": copied("wheel.exclude", list),
    "wheel.force-include": Mapped((dict,), _put_force_include),
    "sdist.include": copied("sdist.include", list),
    "sdist.exclude": copied("sdist.exclude", list),
    "metadata": Mapped((dict,)),  # Read with the project's other sources of metadata.
    "cmake.build-type": Unsupported("Pass --config to `provisor build`.", ("Release",)),
    "cmake.toolchain-file": Unsupported("Name the file in custom-platforms."),
    "cmake.python-hints": Unsupported("Provisor always tells CMake which Python to use.", (True,)),
    "build.tool-args": Unsupported("Provisor passes no arguments to the build tool, beyond --jobs and --target."),
    "install.targets": Unsupported("Provisor installs with `cmake --install`. Use wheel.components."),
    "wheel.cmake": Unsupported("Provisor always runs CMake.", (True,)),
    "wheel.platlib": Unsupported("Provisor's wheels are always for one platform.", (True,)),
    "wheel.tags": Unsupported("Provisor derives the wheel's tags from its contents."),
    "wheel.build-tag": Unsupported("Provisor's wheels have no build tag."),
    "sdist.cmake": Unsupported("Provisor packs an sdist without running CMake.", (False,)),
    "sdist.force-include": Unsupported("Provisor's sdist contains files under their own paths only."),
    "sdist.inclusion-mode": Unsupported("Provisor's sdist contains what git tracks.", ("default", "classic")),
    "search.site-packages": Unsupported("Provisor always puts site-packages on CMAKE_PREFIX_PATH.", (True,)),
    "config-setting": Unsupported("Declare a flavor for each choice, or pass --cmake_extra_defines."),
    "format-keys": Unsupported("The manifest has no variables of the project's own."),
    **dict.fromkeys(("minimum-version", "build-dir", "strict-config", "experimental", "logging.level"), Ignored()),
    **dict.fromkeys(("cmake.verbose", "cmake.fresh", "build.verbose", "backport.find-python"), Ignored()),
    **dict.fromkeys(("messages.after-failure", "messages.after-success"), Ignored()),
    **dict.fromkeys(("ninja.version", "ninja.minimum-version", "ninja.make-fallback"), Ignored()),
    **dict.fromkeys(("sdist.reproducible", "sdist.resolve-symlinks"), Ignored()),
    **dict.fromkeys(("wheel.reproducible", "wheel.expand-macos-universal-tags"), Ignored()),
    **dict.fromkeys(("editable.mode", "editable.verbose", "editable.rebuild", "editable.rebuild-dir"), Ignored()),
}
