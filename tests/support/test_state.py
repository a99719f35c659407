from dataclasses import dataclass, field
from pathlib import Path

import pytest

from provisor.support.state import StepRecord, make_key


@dataclass(frozen=True)
class Settings:
    flags: frozenset
    folder: Path
    line: int = field(default=0, compare=False)


def test_a_result_is_valid_until_an_input_or_a_file_changes(tmp_path):
    path, output = tmp_path / "record.json", tmp_path / "output"
    output.write_text("one")
    assert StepRecord(path, a=1, b=2).load() is None
    StepRecord(path, a=1, b=2).save(["result"], [output])
    assert StepRecord(path, a=1, b=2).load() == ["result"]
    assert StepRecord(path, a=1, b=3).changed_inputs() == {"b"}
    assert StepRecord(path, a=1, b=2, c=None).changed_inputs() == {"c"}
    output.write_text("three")
    assert StepRecord(path, a=1, b=2).changed_inputs() == {"files"}
    output.unlink()
    assert StepRecord(path, a=1, b=2).load() is None


@pytest.mark.parametrize("text", ["", "[]", '{"keys": 1, "files": 1}', '{"args": ["cmake"], "seeds": {}}'])
def test_a_corrupt_record_or_one_in_an_earlier_format_is_not_valid(tmp_path, text):
    (tmp_path / "record.json").write_text(text)
    assert StepRecord(tmp_path / "record.json").load() is None


def test_a_key_depends_on_values_alone():
    key = make_key(Settings(frozenset("abc"), Path("a")))
    assert key == make_key(Settings(frozenset("cba"), Path("a"), line=7))
    assert key != make_key(Settings(frozenset("abc"), Path("b")))
    with pytest.raises(TypeError, match="object cannot be part of a key"):
        make_key([object()])
