"""Holds the two migration guides against what init does, and against the other tools' own schemas."""

import json
import re
import sys
import tomllib
from importlib.resources import files

import pytest
import yaml

import provisor
from kit import ROOT, run, write
from provisor.adopt import cibuildwheel, scikit_build
from provisor.adopt.cibuildwheel import select_pythons

GUIDES = {"scikit-build": "from-scikit-build-core.md", "cibuildwheel": "from-cibuildwheel.md"}
PYPROJECT = """
[build-system]
requires = ["scikit-build-core"]
build-backend = "scikit_build_core.build"
[project]
name = "demo"
dynamic = ["version"]
[dependency-groups]
test = [{include-group = "base"}]
base = ["pytest", {include-group = "test"}]
"""
FILES = {
    **dict.fromkeys(["CMakeLists.txt", "native/CMakeLists.txt"], "project(demo C)"),
    **dict.fromkeys(["src/demo/__init__.py", "legal/terms"], ""),
    "VERSION": "1.2.3",
    "PKG-INFO": "Name: demo\nVersion: 1.2.3\n",
}


def section(tool, heading):
    return (ROOT / "docs" / GUIDES[tool]).read_text(encoding="utf-8").split(f"## {heading}\n")[1].split("\n## ")[0]


def rows(heading):
    return [
        (tool, *row) for tool in GUIDES for row in re.findall(r"^\| `(.+?)` \| (.+) \|$", section(tool, heading), re.M)
    ]


def needless(tool):
    return re.findall(r"`([^`]+)`", section(tool, "Not needed").partition(":")[2])


def adopted(folder, tool, setting):
    write(folder, {**FILES, "pyproject.toml": f"{PYPROJECT}[tool]\n{tool} = {{{setting}}}\n"})
    result = provisor.init(folder, dry_run=True)
    return yaml.safe_load(result.manifest), [
        item.setting for item in result.leftovers if item.setting != f"tool.{tool}"
    ]


def within(part, whole):
    return {key: within(item, whole.get(key, {})) for key, item in part.items()} if isinstance(part, dict) else whole


@pytest.mark.parametrize(("tool", "setting", "written"), rows("Carried over"))
def test_carried_over(tmp_path, tool, setting, written):
    manifest, leftovers = adopted(tmp_path, tool, setting)
    expected = yaml.safe_load(written.strip("`"))
    assert (within(expected, manifest), leftovers) == (expected, [])


@pytest.mark.parametrize(("tool", "setting", "advice"), rows("Listed as not carried over"))
def test_listed(tmp_path, tool, setting, advice):
    (leftover,) = adopted(tmp_path, tool, setting)[1]
    assert leftover.startswith(f"tool.{tool}.{setting.partition(' ')[0]}")


@pytest.mark.parametrize("tool", GUIDES)
def test_needless_keys_change_nothing(tmp_path, tool):
    keys = [key.replace("*", "x86_64") for key in needless(tool)]
    assert adopted(tmp_path, tool, ", ".join(f'{key} = "x"' for key in keys)) == adopted(
        tmp_path, tool, f"{keys[0]} = 1"
    )
    assert adopted(tmp_path, tool, f"{keys[0]} = 1")[1] == []


def documented(tool):
    settings = [
        setting for owner, setting, _ in rows("Carried over") + rows("Listed as not carried over") if owner == tool
    ]
    assert all(tomllib.loads(f"table = {{{setting}}}") for setting in settings)
    return {re.sub(r"^(linux|macos)\.", "", setting.partition(" ")[0]) for setting in settings} | set(needless(tool))


def test_every_key_of_scikit_build_core_has_a_rule_and_a_row():
    schema = json.loads((files("scikit_build_core") / "resources/scikit-build.schema.json").read_text("utf-8"))
    keys = {
        f"{name}.{inner}".rstrip(".")
        for name, table in schema["properties"].items()
        for inner in (table.get("properties", [""]) if name != "metadata" else [""])
    }
    assert (
        keys
        == {*scikit_build.RULES, "overrides"}
        == {key.removesuffix(".version") if key == "metadata.version" else key for key in documented("scikit-build")}
    )


def test_every_key_of_cibuildwheel_has_a_rule_and_a_row():
    def general(keys):
        return {re.sub(r"linux-\w+-image", "linux-*-image", key).partition(".")[0] for key in keys}

    schema = json.loads((files("cibuildwheel") / "resources/cibuildwheel.schema.json").read_text("utf-8"))
    keys = general(schema["properties"]) - {"inherit", "linux", "macos", "windows"} | {"free-threaded-support"}
    assert (
        keys == {*cibuildwheel.RULES, "overrides", "pyodide", "android", "ios"} == general(documented("cibuildwheel"))
    )


def test_pythons_are_those_that_cibuildwheel_selects(tmp_path):
    table = 'build = ["cp3{9..12}-*", "cp31[45]*"]\nskip = "cp315t-* *11-many*"'
    write(tmp_path, {"pyproject.toml": f'[project]\nrequires-python = ">=3.10.2"\n[tool.cibuildwheel]\n{table}'})
    flags = ["--print-build-identifiers", "--platform", "linux", "--archs", "x86_64"]
    flags += ["--enable", "cpython-prerelease"]  # Which 3.15 is, to the oldest cibuildwheel that is allowed.
    theirs = re.findall(r"cp3(\w+)-manylinux", run(sys.executable, "-m", "cibuildwheel", *flags, cwd=tmp_path).stdout)
    assert select_pythons(tomllib.loads(table), "linux-x86_64", ">=3.10.2") == [f"3.{minor}" for minor in theirs]
    assert len(theirs) == 5
