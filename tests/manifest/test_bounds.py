"""Input past a limit is refused at once, and input within them costs in proportion. Work is counted, never timed."""

import sys
import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import provisor
from kit import write
from provisor.cli import main
from provisor.planning.describe import describe_plan
from provisor.support.files import compile_matcher, is_pattern


def cost(work):
    """The lines of Python that `work` runs, the memory that its result holds, and the most that it ever held."""
    steps, tracer = 0, sys.gettrace()

    def count(frame, event, argument):
        nonlocal steps
        steps += 1
        return count

    tracemalloc.start()
    sys.settrace(count)
    try:
        _result = work()
        return steps, *tracemalloc.get_traced_memory()
    finally:
        sys.settrace(tracer)
        tracemalloc.stop()


def lines(count, line):
    return "".join(line.format(n=n, next=n + 1) + "\n" for n in range(count))


def manifest(text):
    return {"provisor.yaml": f"format: 1\n{text}"}


def pyproject(text):
    return manifest("") | {"pyproject.toml": f"[project]\n{text}"}


PAST_A_LIMIT = {
    "size": (manifest("#" * 2**20), "provisor.yaml:1:1: the file is past the limit of 1 MiB"),
    "nesting": (manifest("x-a: " + "[" * 500_000), "values are nested past the limit of 32"),
    "nesting-by-alias": (
        manifest("x-0: &a0 []\n" + lines(400, "x-{next}: &a{next} [*a{n}]")),
        "provisor.yaml:34:13: values are nested past the limit of 32",
    ),
    "aliases": (
        manifest("x-0: &a0 [x]\n" + lines(20, "x-{next}: &a{next} [*a{n}, *a{n}, *a{n}, *a{n}]")),
        "past the limit of 100,000 values",
    ),
    "merges": (
        manifest("x-0: &a0 {k: v}\n" + lines(14, "x-{next}: &a{next} {{<<: [*a{n}, *a{n}, *a{n}, *a{n}]}}")),
        "past the limit of 100,000 values",
    ),
    "aliases-of-long-text": (
        manifest(f"x-a: &a {'a' * 500_000}\nproject: {{keywords: [{'*a, ' * 40_000}]}}"),
        "past the limit of 10,000,000 characters",
    ),
    "alias-of-itself": (manifest("x-a: &a [*a]"), 'provisor.yaml:2:10: "*a" names no earlier anchor'),
    "cells": (
        manifest(
            f"x-f: &f {{providers: [cuda], cuda: [{', '.join(f'12.{n}' for n in range(500))}]}}\n"
            "platforms: [linux-x86_64, linux-aarch64, windows-x86_64]\nflavors:\n" + lines(7, "  f{n}: *f")
        ),
        "provisor.yaml:11:3: the plan is past the limit of 10,000 cells",
    ),
    "chain-of-providers": (
        manifest("providers:\n" + lines(200, "  p{n}: {{requires: [p{next}]}}") + "  p200: {}"),
        "provisor.yaml:35:20: providers require each other past the limit of 32 levels",
    ),
    "toml-size": (pyproject("#" * 2**20), "pyproject.toml:1:1: the file is past the limit of 1 MiB"),
    "toml-lists": (pyproject("a = " + "[" * 500_000), "pyproject.toml:2:1: values are nested past the limit of 32"),
    "toml-tables": (pyproject("a" + ".a" * 40 + " = 1"), "values are nested past the limit of 32"),
    "toml-key": (pyproject("a = {a" + ".a" * 400_000 + " = 1}"), "pyproject.toml:2:1: values are nested past"),
    "toml-number": (pyproject("a = " + "1" * 9000), "pyproject.toml:2:1: this is not valid TOML"),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused_at_once(name, tmp_path, monkeypatch, capsys):
    files, message = PAST_A_LIMIT[name]
    monkeypatch.chdir(write(tmp_path, files))
    assert main(["plan"]) == 2
    assert message in capsys.readouterr().err
    steps, _, memory = cost(lambda: main(["plan"]))
    assert (steps < 1_000_000, memory < 20 * 2**20) == (True, True), (steps, memory)


PLATFORMS = "platforms: [linux-x86_64, windows-x86_64]\n"
GROWING = {
    "flavors": lambda n: manifest(PLATFORMS + "flavors:\n" + lines(n, "  f{n}: {{defines: {{A: {n}}}}}")),
    "providers": lambda n: manifest("providers:\n" + lines(n, "  p{n}: {{defines: {{P{n}: true}}, paths: [p{n}/]}}")),
    "a-flavor-for-each-provider": lambda n: manifest(
        "providers:\n" + lines(n, "  p{n}: {{}}") + "flavors:\n" + lines(n, "  f{n}: {{providers: [p{n}]}}")
    ),
    "providers-of-one-flavor": lambda n: manifest(
        f"flavors: {{f: {{providers: [{lines(n, 'p{n},')}]}}}}\nproviders:\n  base: {{}}\n"
        + lines(n, "  p{n}: {{requires: [base]}}")
    ),
    "defines": lambda n: manifest(PLATFORMS + "cmake:\n  defines:\n" + lines(5 * n, "    D{n}: {n}")),
    "overrides": lambda n: manifest(
        PLATFORMS + "overrides:\n" + lines(n, "- {{when: {{platform: linux-*}}, cmake: {{defines: {{D{n}: 1}}}}}}")
    ),
    "merge-keys": lambda n: manifest(
        "x-a: &a {defines: {A: 1}}\nflavors:\n" + lines(n, "  f{n}: {{<<: *a, platforms: ['*']}}")
    ),
    "pyproject": lambda n: pyproject("[project.optional-dependencies]\n" + lines(n, 'e{n} = ["p{n}>=1"]')),
}


@pytest.mark.parametrize("name", GROWING)
def test_ten_times_the_input_costs_ten_times_as_much(name, tmp_path):
    def cost_at(size):
        write(tmp_path, GROWING[name](size))
        provisor.plan(tmp_path)  # Imports and tables are paid for once.
        return cost(lambda: ((plan := provisor.plan(tmp_path)), describe_plan(plan)))

    # What every plan costs is taken off, since it would hide a square.
    least, usual, large = cost_at(1), cost_at(21), cost_at(201)
    assert 5 < (large[0] - least[0]) / (usual[0] - least[0]) < 12
    assert (large[1] < 12 * usual[1], large[2] < 10 * usual[2]) == (True, True), (usual, large)


@given(st.text("ab*?/.#!-[]\\^ ", max_size=6))
def test_the_quick_check_of_a_pattern_agrees_with_pathspec(text):
    compiles = False
    with suppress(Exception):
        compiles = bool(compile_matcher([text]))
    assert is_pattern(text) == compiles


@pytest.mark.parametrize(("count", "each", "limit"), [(99, 1, "32 files"), (20, 4, "10,000 arguments")])
def test_response_files_that_name_each_other_are_bounded(count, each, limit, tmp_path, monkeypatch, capsys):
    files = {f"{n}": f"@{n + 1}\n" * each for n in range(count)}
    monkeypatch.chdir(write(tmp_path, files | {f"{count}": "--json " * 100}))
    assert main(["plan", "@0"]) == 2
    assert f"past the limit of {limit}" in capsys.readouterr().err
