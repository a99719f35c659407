import json

import pytest

from provisor.release.index import Index, IndexedFile, Tool, read_index, write_index
from provisor.support.errors import UsageError

FILE = IndexedFile(file="demo-1.0-py3-none-any.whl", kind="wheel", name="demo", version="1.0", size=3, sha256="a" * 64)
INDEX = Index(
    name="demo",
    version="1.0",
    commit=None,
    ok=True,
    nightly=False,
    artifacts=(FILE,),
    toolchains=(Tool(name="cmake", version="4.0", files=(FILE.file,)),),
)


def test_an_index_is_read_back_and_later_fields_are_ignored(tmp_path):
    path = write_index(tmp_path, INDEX)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"later": 1}))
    assert read_index(tmp_path) == INDEX


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"format": 1', '"format": 2', "has format 2"),
        ('"ok": true', '"ok": "false"', '"ok" is of the wrong type'),
        ('"ok": true', '"ok": ', r"release.json:6:\d+: this is not JSON"),
        ('"file": "demo', '"file": "../demo', "not a path inside the folder"),
        ('"sha256": "a', '"sha256": "', "not a SHA-256"),
        ('"artifacts": [', '"artifacts": [3,', "not an object"),
    ],
)
def test_a_corrupt_index_is_refused(tmp_path, old, new, said):
    path = write_index(tmp_path, INDEX)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UsageError, match=said):
        read_index(tmp_path)


def test_a_folder_with_no_index_says_what_to_run(tmp_path):
    with pytest.raises(UsageError, match="provisor release"):
        read_index(tmp_path)
