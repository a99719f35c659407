"""No command deletes or changes a file that Provisor did not write, whatever its name."""

import platform
import re
import shutil
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kit import linux_only, provisor, provisor_json, small_project, snapshot, write
from kit.packages import LINUX, nupkg, wheel
from kit.registries import passed
from provisor.cli import main
from provisor.support.ownership import MARKER

pytestmark = linux_only
CELL = f"cpu-linux-{platform.machine()}"
MANIFEST = "flavors: {cpu: {}}\nrelease: {sdist: false}\ntests: {unit: {command: ls, files: [libdemo.so]}}\n"
WHEEL = f"demo-1.0.0-py3-none-{LINUX}.whl"
ANYWHERE = ["notes.txt", ".hidden", "2024/post.html", ".draft.partial", ".notes.1.partial", ".merge-notes/a", "a.lock"]
CACHED = ["toolchains", "environments", "wheels", "views", "objects", "builds", "deflated", "downloads", "repodata"]
CACHED += ["solutions", "trials", "users"]
# Each command, with @ for the folder, and names that it uses there or that resemble those.
COMMANDS = {
    "build --wheel --sdist --build-dir @ --out @": [
        *("sdist/pack/a", "sdist/build.log", "sdist.lock", "compile_commands.json", ".gitignore", "pack/a"),
        *(f"{CELL}/{name}" for name in ("Release/tree/a", "Release/stage/a", "Release.lock", "a")),
        "demo-0.9.tar.gz",
    ],
    "release @": ["SHA256SUMS", "report.html", "release.json", ".signing-keys/a", ".signing-material/a"],
    "merge dist --out @": ["demo-0.9.tar.gz", "SHA256SUMS"],
    "publish dist --static-index @": [
        *(f"{folder}index.html" for folder in ("", "cpu/", "demo/", "cpu/demo/", "blog/")),
        *("cpu/index.json", f"demo/{WHEEL}.metadata", "demo/.draft.partial", "demo/.notes.1.partial"),
    ],
    "publish dist --nuget-feed @": ["demo/1.0.0/demo.nuspec", "demo/1.0.0/demo.1.0.0.nupkg.sha512"],
    "validate dist --html @/a.html --summary @/README.md": ["a.html", "README.md"],
    "test --export @": ["files.tar"],
    "init @ --name demo": ["provisor.yaml", "build.py", "provisor.schema.json", ".gitignore", "README.md"],
    "ci generate @": [".github/workflows/release.yml", ".github/workflows/a.yml", ".gitlab-ci.yml"],
    "cache prune --all": [
        *(f"{kind}/{name}" for kind in CACHED for name in ("mine/a", "cafe", "mine.lock", f"{'a' * 40}/a")),
        *("pruning.lock", "downloads.lock", f"users/{'a' * 32}"),
    ],
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = small_project(tmp_path_factory.mktemp("project"), MANIFEST)
    provisor("build", folder)
    wheel(folder / "dist", version="1.0.0", tag=f"py3-none-{LINUX}")
    nupkg(folder / "dist")
    passed(folder / "dist")
    return folder


def prepare(command, folder, project):
    """Add what the command needs in its folder."""
    if command.startswith("release"):
        shutil.copy(project / "dist" / WHEEL, folder)
    elif "--nuget-feed" in command:
        nupkg(folder / "other/1.0.0", name="other")
    elif command.startswith("ci"):
        small_project(folder)
    elif command.startswith("init"):
        write(folder, {"CMakeLists.txt": (project / "CMakeLists.txt").read_text()})


@pytest.mark.parametrize("command", COMMANDS, ids=lambda text: text[:24])
@settings(max_examples=3)
@given(data=st.data())
def test_planted_files_survive(project, tmp_path_factory, capfd, command, data):
    folder, names = tmp_path_factory.mktemp("given"), [*COMMANDS[command], *ANYWHERE]
    left_out = data.draw(st.sets(st.sampled_from(names), max_size=len(names) // 2))  # The first example has them all.
    planted = {name: f"the user's {name}".encode() for name in names if name not in left_out}
    prepare(command, folder, project)
    write(folder, planted)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project)
        patch.setattr("signal.signal", lambda *_: None)  # It runs in this process, for speed.
        if command.startswith("cache"):
            patch.setenv("PROVISOR_CACHE_DIR", str(folder))
        # A refusal proves little, so what it names is moved away until the command does its work.
        while True:
            code = main([word.replace("@", str(folder)) for word in command.split()])
            said = "".join(capfd.readouterr())
            assert {name: (folder / name).read_bytes() for name in planted} == planted
            if code != 2:
                break
            named = max(re.findall(rf"{re.escape(str(folder))}[^\s:]*", said), key=len)
            in_the_way = [name for name in planted if (folder / name).is_relative_to(named)]
            if is_page := "index page" in said:
                in_the_way = [name for name in in_the_way if (folder / name).parent.samefile(named) and "index" in name]
            assert in_the_way, said
            for name in in_the_way:
                (folder / name).unlink()
                del planted[name]
            if not is_page:
                shutil.rmtree(named, ignore_errors=True)
    # A release reports the files that it does not expect.
    assert code == 0 or (command.startswith("release") and "release-unexpected" in said), said


def test_a_file_that_is_not_a_lock_is_not_locked_over(tmp_path):
    before = snapshot(small_project(tmp_path, files={"provisor.lock": "mine = 1"}))
    assert "not a lock" in provisor("lock", tmp_path, "--upgrade", code=2).stderr
    assert snapshot(tmp_path) == before


def test_a_release_with_no_manifest_changes_nothing(project, tmp_path):
    before = snapshot(shutil.copytree(project / "dist", tmp_path / "dist"))
    provisor("release", cwd=tmp_path, code=2)
    assert snapshot(tmp_path / "dist") == before


def test_what_provisor_wrote_is_replaced(project, tmp_path):
    for _ in range(2):
        provisor("validate", project / "dist", "--html", tmp_path / "a.html", "--summary", tmp_path / "a.md")
        provisor("test", project, "--export", tmp_path)
    # An earlier release's export has no header.
    with tarfile.open(tmp_path / "files.tar", "w") as archive:
        archive.add(project / "demo.c", "libdemo.so")
    provisor("test", project, "--export", tmp_path)
    with tarfile.open(tmp_path / "files.tar") as archive:
        assert archive.extractfile("libdemo.so").read(4) == b"\x7fELF"
    with tarfile.open(tmp_path / "files.tar", "w") as archive:
        archive.add(project / "demo.c", "demo.c")
    assert "files.tar is in the way" in provisor("test", project, "--export", tmp_path, code=2).stderr


def test_an_unmarked_build_folder_keeps_its_objects(tmp_path):
    provisor("build", small_project(tmp_path), "--wheel", "--sdist")
    markers = list(tmp_path.rglob(MARKER))
    objects = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("demo.c.o")}
    assert (len(markers), len(objects)) == (2, 1)
    for marker in markers:
        marker.unlink()
    provisor("build", tmp_path, "--wheel", "--sdist")
    assert {path: path.stat().st_mtime_ns for path in objects} == objects
    assert all(marker.exists() for marker in markers)


def test_pruning_removes_provisors_entries_from_among_others(tmp_path):
    key = "0123456789abcdef"
    own = [f"toolchains/{key}/a", f"downloads/{key}/a", f"solutions/{key}", "repodata/3018e552.info.json"]
    own += ["objects/ccache/a", "trials/tmpab_d1234/a", f"builds/{key}/a", f"wheels/.pruned-{key * 2}/a"]
    others = snapshot(write(tmp_path, {f"{kind}/mine/a": "mine" for kind in CACHED}))
    write(tmp_path, dict.fromkeys(own, "12345"))
    assert provisor_json("cache", "prune", "--all", env={"PROVISOR_CACHE_DIR": tmp_path})["size"] == 35
    assert {path: data for path, data in snapshot(tmp_path).items() if data} == others
