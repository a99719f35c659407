"""Only support/ownership.py deletes or renames, so that one module states what may be."""

import ast

import pytest

from kit import ROOT

SOURCE = ROOT / "src/provisor"
METHODS = {"unlink", "rmdir", "rmtree", "rename", "renames", "removedirs"}
FUNCTIONS = {"os.remove", "os.replace", "os.truncate", "shutil.move"}


def is_delete(node):
    match node:
        case ast.Attribute(attr=name):
            return name in METHODS or ast.unparse(node) in FUNCTIONS
        case ast.ImportFrom(module=module, names=names):
            return any(item.name in METHODS or f"{module}.{item.name}" in FUNCTIONS for item in names)
        # A string's replace takes two arguments, and a path's takes one.
        case ast.Call(func=ast.Attribute(attr="replace"), args=[_], keywords=[]):
            return True
    return False


def find_deletes(text):
    return [node.lineno for node in ast.walk(ast.parse(text)) if is_delete(node)]


@pytest.mark.parametrize(
    "code", ["shutil.rmtree(a)", "undo(a.unlink)", "a.replace(b)", "os.replace(a, b)", "from os import remove"]
)
def test_each_spelling_is_found(code):
    assert find_deletes(f"text.replace(a, b); items.remove(a)\n{code}") == [2]


def test_no_other_module_deletes_or_renames():
    found = [
        f"{path.relative_to(SOURCE).as_posix()}:{line}"
        for path in SOURCE.rglob("*.py")
        if path != SOURCE / "support/ownership.py"
        for line in find_deletes(path.read_text(encoding="utf-8"))
    ]
    assert found == []
