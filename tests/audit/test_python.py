"""The rules about a wheel's Python code: its syntax and its entry points."""

import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit import provisor, run, write
from kit.downloads import from_conda_forge
from kit.packages import LINUX, errors, found, said, warnings, wheel
from provisor.packages.wheel.source_text import decode_source, list_imported_words, list_imports
from provisor.packages.wheel.syntax_check import KNOWN_MINORS, find_syntax_faults

INIT, POINTS = "demo/__init__.py", "demo-1.0.dist-info/entry_points.txt"
MATCH, CONFLICT = "match 1:\n    case 1: pass\n", "<<<<<<< HEAD\nx = 1\n=======\nx = 2\n>>>>>>> main\n"
ERROR, WARNING = errors("python-syntax"), warnings("python-syntax")
SOURCES = [
    *(MATCH, CONFLICT, "print 'a'", "x = (", "if 1:\nx", "x = 'a", "async = 1", "x = 010", "f(a=1, a=2)", "f() = 1"),
    *("(a := 1)", "def f(a, /): pass", "f'{a=}'", "@a[0]\ndef f(): pass", "with (a as b, c as d): pass"),
    *("with (a, b): pass", "try: pass\nexcept* A: pass", "a[*b]", "type X = int", "def f[T](): pass"),
    *("f'{a['b']}'", "f'{\"\\n\".join(a)}'", "class A[T = int]: pass", "t'a'", "try: pass\nexcept A, B: pass"),
    *("return", "break", "continue", "yield", "await a", "def f(): await a", "nonlocal a", "def f(a, a): pass"),
    *("def f():\n  nonlocal a", "def f():\n  from a import *", "x = 1\nfrom __future__ import annotations"),
    *("'doc'\nfrom __future__ import annotations", "from __future__ import nothing", "*a, *b = c", "__debug__ = 1"),
    *("try: pass\nexcept: pass\nexcept A: pass", "def f():\n  a = 1\n  global a", "def f(a=1, b): pass"),
    *("def f():\n  return (await a for a in b)", "async def f():\n  yield from a", "return  # noqa", "x = '\\d'"),
    *("x: list[int] | None", "if 1:\n\tx\n        y", "\fx = 1\r\ny = 2\rz = 3", "é = 1", "x\u00a0= 1"),
    *(b"x = 1\0", b"x = '\xe9'", b"# coding: latin-1\nx = '\xe9'", b"#!/bin/sh\n# -*- coding: cp1252 -*-\nx = '\x80'"),
    *(
        b"\n\n# coding: latin-1\nx = '\xe9'",
        b"\xef\xbb\xbfx = 1",
        b"\xef\xbb\xbf# coding: latin-1\n",
        b"# coding: no\n",
    ),
    *(b"# coding: ascii\n# \xc3\xa9\n", b"x = 1\n\n# \xe9\n", b"# coding: utf-8-unix\n", "x = 1".encode("utf-16")),
]
_COMPILE = """
import pathlib
for path in pathlib.Path().glob("*.source"):
    try: compile(path.read_bytes(), "a.py", "exec")
    except (SyntaxError, ValueError): print(path.stem)
"""


def disagreements(python, minor, folder):
    sources = {str(index): item if isinstance(item, bytes) else item.encode() for index, item in enumerate(SOURCES)}
    write(folder, {f"{name}.source": source for name, source in sources.items()})
    refused = set(run(python, "-I", "-c", _COMPILE, cwd=folder).stdout.split())
    assert 0 < len(refused) < len(sources)
    return {sources[name] for name in refused ^ find_syntax_faults((*item, minor) for item in sources.items()).keys()}


def test_the_parser_agrees_with_this_python(tmp_path):
    assert disagreements(sys.executable, sys.version_info.minor, tmp_path) == set()


@pytest.mark.slow
@pytest.mark.parametrize("minor", range(8, 15))
def test_differential_with_other_pythons(minor, tmp_path):
    prefix = from_conda_forge(f"python=3.{minor}")
    python = prefix / ("python.exe" if sys.platform == "win32" else "bin/python")
    # Python 3.8 compiles this as a tuple, which then always fails, since it is no context manager.
    assert disagreements(python, minor, tmp_path) == ({b"with (a, b): pass"} if minor == 8 else set())


def judge(folder, files, python=">=3.9", **options):
    return found(wheel(folder, files, metadata=f"Requires-Python: {python}" * bool(python), **options))


@pytest.mark.parametrize(
    ("source", "python", "tag", "expected"),
    [
        (MATCH, ">=3.9", "py3-none-any", ERROR),
        (MATCH, ">=3.10", "py3-none-any", set()),
        (MATCH, ">=3.9", f"cp310-cp310-{LINUX}", set()),
        (MATCH, "", f"cp39-abi3-{LINUX}", ERROR),
        (MATCH, "", "py310-none-any", set()),
        (MATCH, "", "py3-none-any", WARNING),
        (CONFLICT, "", "py3-none-any", ERROR),
        ("print 'a'", "", "py2-none-any", set()),
        ("print 'a'", "", "py2.py3-none-any", ERROR),
        ("type X = int", ">=3.11", "py3-none-any", ERROR),
        ("type X = int", ">=3.12.1,<3.12.5", "py3-none-any", set()),
        *(("x = 1", f">=3.{minor}", "py3-none-any", set()) for minor in (KNOWN_MINORS[0], KNOWN_MINORS[-1], 30)),
        (b"x = '\xe9'", ">=3.9", "py3-none-any", ERROR),
        (b"# coding: from_a_dependency\n", ">=3.9", "py3-none-any", WARNING),
    ],
)
def test_the_oldest_supported_python_counts(source, python, tag, expected, tmp_path):
    assert judge(tmp_path, {INIT: source}, python, tag=tag) == expected


@pytest.mark.parametrize(
    ("importer", "expected"),
    [
        ("from . import _new", ERROR),
        ("import os, demo._new as new", ERROR),
        ("from . import (\n    a,  # first\n    _new,\n)", ERROR),
        ("from .between import x", ERROR),
        ("try:\n    from ._new import x\nexcept ImportError:\n    pass", ERROR),
        ("def f():\n    from . import _new", WARNING),
        ("if sys.platform == 'win32':\n    from . import _new", WARNING),
        ("try:\n    from ._new import x\nexcept (ImportError, SyntaxError):\n    pass", set()),
        ("if sys.version_info >= (3, 10):\n    from . import _new", set()),
        ("if sys.version_info >= (3, 10):\n    from . import between", set()),
        ("if sys.version_info >= (3, 10): from . import between", set()),
        ("if (\n    PY39\n):\n    pass\nelse:\n    from . import _new", set()),
        ("'''\nfrom . import _new\n'''\n# import demo._new", set()),
    ],
)
def test_how_a_module_is_imported(importer, expected, tmp_path):
    between = "from demo._new import x" if "between" in importer else None
    assert judge(tmp_path, {INIT: importer, "demo/_new.py": MATCH, "demo/between.py": between}) == expected


def test_imports_are_followed_through_syntax_newer_than_this_python(tmp_path):
    files = {INIT: "x = t'{a['b']}'\nfrom . import _a", "demo/_a.py": "x = ("}
    assert judge(tmp_path, files, ">=3.14") == ERROR


@pytest.mark.parametrize("module", ["tests/bad", "templates/app", "data/a/b", "test_a", "a/b", "{{name}}/a"])
def test_templates_and_test_data_count_only_if_imported(module, tmp_path):
    files = {f"demo/{module}.py": CONFLICT, "demo/tests/__init__.py": ""}
    assert judge(tmp_path, files) == set()
    if "{" not in module:
        assert judge(tmp_path, {**files, INIT: f"import demo.{module.replace('/', '.')}"}) == ERROR


def test_modules_that_only_users_import(tmp_path):
    assert judge(tmp_path, {"demo/extra.py": MATCH}) == WARNING
    assert judge(tmp_path, {"demo/extra.py": CONFLICT}) == ERROR
    assert judge(tmp_path, {"demo/skeleton.py": "class {{ name }}: pass"}) == set()
    script = {POINTS: "[console_scripts]\ndemo = demo.extra:main", "demo/extra.py": MATCH + "main = 1"}
    assert judge(tmp_path, script) == ERROR


def test_each_wheel_of_a_release_is_judged_for_its_own_python(tmp_path):
    tags = [f"cp39-cp39-{LINUX}", "cp39-cp39-win_amd64", f"cp310-cp310-{LINUX}"]
    lines = said("python-syntax", *(wheel(tmp_path, {INIT: "\n" + MATCH}, tag=tag) for tag in tags)).splitlines()
    assert len(lines) == 2
    assert all("does not compile on Python 3.9, at line 2" in line for line in lines)


def test_ruffs_configuration_is_ignored(tmp_path):
    write(tmp_path, {"ruff.toml": "exclude = ['*.py']", "ruff/ruff.toml": "exclude = ['*.py']", ".ignore": "*.py"})
    env = {"TMPDIR": tmp_path, "XDG_CONFIG_HOME": tmp_path, "RUFF_OUTPUT_FORMAT": "github", "RUFF_OUTPUT_FILE": "x"}
    assert "python-syntax" in provisor("validate", wheel(tmp_path, {INIT: "x = ("}), code=1, env=env).stdout


def test_a_source_that_overflows_the_parser_hides_no_other(tmp_path):
    files = {INIT: "x = (", "demo/deep.py": "x = " + "1+" * 300_000 + "1", "demo/fine.py": "x = 1"}
    assert judge(tmp_path, files) >= ERROR


@given(
    st.lists(st.sampled_from([*" \n\t.,:()'\"\\#", "from", "import", "try", "except", "if", "a", "coding:", "\xe9"]))
)
def test_any_text_can_be_scanned(parts):
    source = "".join(parts).encode("latin-1")
    assert bool(list(list_imports(source, "a.b"))) <= (b"import" in source.replace(b"\\\n", b""))
    assert bool(list_imported_words(source)) <= (b"import" in source)
    try:
        decode_source(source, 11)
    except (SyntaxError, LookupError):
        assert b"coding" in source or not source.isascii()


MAIN = {"demo/cli.py": "def main(): pass"}


@pytest.mark.parametrize(
    ("target", "files", "requires", "expected"),
    [
        ("demo.cli:main", MAIN, "", None),
        ("demo.cli:main", {}, "", errors),
        ("demo.cli:main", {}, "click", errors),
        ("demo.cli:main", {}, "demo-tools", warnings),
        ("demo.cli:main", {INIT: "__path__ = extend_path(__path__, __name__)"}, "click", warnings),
        ("demo.cli:main", {"demo-1.0.data/purelib/demo/cli/__init__.py": "from a import main"}, "", None),
        ("demo.cli:main", {"demo/cli.py": "'''The main module.'''\ndef run(): pass  # main"}, "", errors),
        ("demo.cli:main", {"demo/cli.py": "from a import *"}, "", None),
        ("demo.cli:main", {"demo/cli.py": "def __getattr__(name): pass"}, "", None),
        ("demo.cli:main", {"demo/cli/a.txt": ""}, "", errors),
        ("demo:cli.main", MAIN, "", None),
        ("demo.async:main", {"demo/async.py": "def main(): pass"}, "", errors),
        ("other:main", {}, "", errors),
        ("other:main", {}, "click", warnings),
        ("other.cli:main", {}, "Other", None),
        ("other:main", {"demo.pth": "/somewhere"}, "", None),
        ("json.tool:main", {}, "", None),
    ],
)
def test_scripts(target, files, requires, expected, tmp_path):
    files = {POINTS: f"[console_scripts]\ndemo = {target}\n", **files}
    path = wheel(tmp_path, files, metadata=f"Requires-Dist: {requires}" * bool(requires))
    assert found(path) == (expected("entry-point") if expected else set())


@pytest.mark.parametrize(("provided", "expected"), [("tool.py", set()), ("another.py", errors("entry-point"))])
def test_resolving_settles_whether_a_dependency_has_the_module(provided, expected, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_OFFLINE", "1")
    wheel(tmp_path, {provided: "def main(): pass"}, name="provisor-test-helper")
    files = {POINTS: "[console_scripts]\ndemo = tool:main"}
    assert found(wheel(tmp_path, files, metadata="Requires-Dist: provisor-test-helper"), resolve=True) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "# A comment\n[gui_scripts]\na = demo.cli:main [x, y]\n[plugins]\na = demo.cli\nf = demo.folder\nb = other:c",
            set(),
        ),
        ("a = demo.cli:main", errors("entry-point")),
        ("\ufeff[console_scripts]\na = demo.cli:main", errors("entry-point")),
        ("[plugins]\ndemo.cli", errors("entry-point")),
        ("[plugins]\na = demo.absent", warnings("entry-point")),
        ("[plugins]\na = not a reference", warnings("entry-point")),
        ("[console_scripts]\na = demo.cli:main\na = demo.cli:main", warnings("entry-point")),
        ("[console_scripts]\n../a = demo.cli:main", errors("metadata-invalid")),
    ],
)
def test_the_file_of_entry_points(text, expected, tmp_path):
    assert found(wheel(tmp_path, {POINTS: text, "demo/folder/a.pc": "", **MAIN})) == expected
