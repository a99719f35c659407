"""Sources for FetchContent that the project never asks for."""

import hashlib
import shutil
from pathlib import Path

from kit import linux_only, provisor, small_project, write


@linux_only
def test_a_name_that_the_project_does_not_declare_is_reported(tmp_path, monkeypatch):
    monkeypatch.setenv("PROVISOR_CACHE_DIR", str(tmp_path / "cache"))
    archive = Path(shutil.make_archive(tmp_path / "demo/part", "zip", write(tmp_path / "part", {"a/part.h": ""})))
    entry = f"{{url: part.zip, sha256: {hashlib.sha256(archive.read_bytes()).hexdigest()}, fetch-content: true}}"
    manifest = f"native: {{part: {entry}, prat: {entry}}}"
    cmake = "include(FetchContent)\nFetchContent_Declare(part URL file:///absent.zip)\nFetchContent_MakeAvailable(part)"
    messages = provisor("build", small_project(tmp_path / "demo", manifest, cmake), "--update").stderr
    assert "does not use FETCHCONTENT_SOURCE_DIR_PRAT" in messages
    assert "DIR_PART" not in messages
