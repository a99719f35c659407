import json

from kit import linux_only, provisor, small_project, write

pytestmark = linux_only


def test_editors_find_the_last_builds_commands_even_if_it_failed(tmp_path):
    database = small_project(tmp_path, "flavors: {cpu: {}, other: {defines: {CMAKE_C_FLAGS: -DOTHER}}}") / "build"
    database /= "compile_commands.json"
    provisor("build", tmp_path)
    (entry,) = json.loads(database.read_text())
    assert (entry["file"], "-DOTHER" in entry["command"]) == (str(tmp_path / "demo.c"), False)
    written = database.stat().st_mtime_ns
    provisor("build", tmp_path)
    assert database.stat().st_mtime_ns == written
    write(tmp_path, {"demo.c": "not C"})
    provisor("build", tmp_path, "--flavor", "other", code=1)
    assert "-DOTHER" in database.read_text()


def test_the_users_own_tree_keeps_its_commands(tmp_path):
    small_project(tmp_path, files={"build/CMakeCache.txt": "", "build/compile_commands.json": "[]"})
    provisor("build", tmp_path)
    assert (tmp_path / "build/compile_commands.json").read_text() == "[]"
