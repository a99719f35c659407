"""What one vendor or package kind knows stays in its folder, a class name has one meaning, and callers are left alone."""

import ast
import re
import sys
from collections import defaultdict

import pytest

import provisor
from kit import ROOT
from kit.packages import wheel

SOURCE = ROOT / "src/provisor"
MODULES = {path.relative_to(SOURCE).as_posix(): path.read_text(encoding="utf-8") for path in SOURCE.rglob("*.py")}


@pytest.mark.parametrize(
    ("words", "folder"), [("cuda|nvcc", "toolkits/cuda/"), ("nuget|nupkg|nuspec", "packages/nuget/")]
)
def test_at_most_20_other_modules_mention_it(words, folder):
    mentioning = [name for name, text in MODULES.items() if re.search(words, text, re.IGNORECASE)]
    others = [name for name in mentioning if not name.startswith(folder)]
    assert len(others) < len(mentioning)
    assert len(others) <= 20, others


def test_no_public_class_name_is_defined_twice():
    homes = defaultdict(list)
    for name, text in MODULES.items():
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].append(name)
    assert homes["Plan"] == ["planning/model.py"]
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}


def test_validating_leaves_the_interpreters_switch_interval_alone(tmp_path, monkeypatch):
    intervals = []
    monkeypatch.setattr(sys, "setswitchinterval", intervals.append)
    assert provisor.validate([wheel(tmp_path, {"demo.py": ""})]).ok
    assert intervals == []
