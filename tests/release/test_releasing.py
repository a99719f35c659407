import hashlib
import json
import shutil
import sys
import textwrap
import zipfile

import pytest

from kit import commit, git, linux_only, only, provisor, provisor_json, run, small_project, snapshot, write
from kit.packages import LINUX, nupkg, wheel
from provisor.packages.sdist.packer import sdist
from provisor.planning.model import Selection
from provisor.publishing.publish import publish
from provisor.release.check import ReleaseOptions, check_release
from provisor.release.index import read_index

PLAIN = "format: 1\nproject: {name: demo, version: '1.0'}\nplatforms: [linux-x86_64, windows-x86_64]\n"
TAGS = [f"py3-none-{LINUX}", "py3-none-win_amd64"]
SIGNER = """
    import os, sys, zipfile
    mode, file = sys.argv[1:]
    with open("calls", "a") as calls:
        calls.write(os.path.basename(file) + "\\n")
    if os.path.exists("kill") and "win" in os.path.basename(file):
        os.kill(os.getppid(), 9)
    if mode == "detached":
        open(file + ".asc", "w").write("signature")
    elif mode == "inside":
        with zipfile.ZipFile(file, "a") as archive:
            archive.comment += b"signed"
    else:
        open(file, "wb").write(b"half")
        sys.exit("no key" if mode == "fails" else 0)
"""


def by_hand(folder, manifest="wheel: {abi: none}\n", tags=TAGS, settings=""):
    """A project, and packages that no compiler made."""
    write(folder, {"provisor.yaml": f"{PLAIN}release: {{sdist: false, {settings}}}\n{manifest}", "sign.py": SIGNER})
    for tag in tags:
        wheel(folder / "dist", tag=tag)
    return folder


def signing(mode):
    return f"{{packages: {json.dumps([sys.executable, 'sign.py', mode, '{file}'])}}}"


def errors(project, **options):
    result = check_release(project / "dist", project=project, options=ReleaseOptions(**options))
    found = [f"{item.rule}: {item.sentence}" for item in result.report.findings if item.severity == "error"]
    assert read_index(project / "dist").ok == result.ok == (not found) == (project / "dist/SHA256SUMS").exists()
    return found


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = small_project(
        tmp_path_factory.mktemp("built"), "nuget: {id: Demo}\nsdk: {}\nsymbols: true\n", files={".gitignore": "dist\n"}
    )
    commit(project)
    provisor("build", project, "--wheel", "--nuget", "--sdk")
    sdist(project)
    return project


@linux_only
def test_a_built_release_passes_and_a_second_run_changes_nothing(built, tmp_path):
    dist = shutil.copytree(built / "dist", tmp_path / "dist")
    first = provisor("release", dist, "--project", built)
    assert "Rebuild the sdist" in first.stderr
    assert "nothing is compared" in first.stderr
    assert run("sha256sum", "--check", "--strict", "SHA256SUMS", cwd=dist).stdout.count(": OK") == 5
    index = read_index(dist)
    assert (index.ok, index.name, index.version) == (True, "demo", "1.0.0")
    assert index.commit == run("git", "rev-parse", "HEAD", cwd=built).stdout.strip()
    assert sorted(item.kind for item in index.artifacts) == ["nuget", "sdist", "sdk", "symbols", "wheel"]
    assert {"cmake", "provisor"} < {tool.name for tool in index.toolchains}
    before = snapshot(dist)
    assert "Rebuild" not in provisor("release", dist, "--project", built).stderr
    assert snapshot(dist) == before

    only(dist, "*.nupkg").unlink()
    assert "lacks a package Demo with linux" in provisor("release", dist, "--project", built, code=1).stdout
    assert not read_index(dist).ok
    assert not (dist / "SHA256SUMS").exists()


@linux_only
def test_packages_of_another_commit_are_pointed_out(built, tmp_path):
    project = shutil.copytree(built, tmp_path / "later", ignore=shutil.ignore_patterns("build"))
    earlier = git(project, "rev-parse", "HEAD")
    commit(project)
    result = check_release(project / "dist", project=project, options=ReleaseOptions(rebuild=False))
    assert [item.rule for item in result.report.findings if item.severity == "warning"] == ["release-commit"] * 5
    assert result.index.commit == earlier


@linux_only
@pytest.mark.parametrize(("left_out", "said"), [("demo.c", "demo.c"), ("demo/more.py", "without demo/more.py")])
def test_an_incomplete_sdist_fails(tmp_path, left_out, said):
    project = small_project(tmp_path, f"sdist: {{exclude: [{left_out}]}}\n", files={"demo/more.py": ""})
    provisor("build", project, "--wheel")
    assert errors(project) == ["release-missing: The folder lacks the sdist demo-1.0.0.tar.gz."]
    sdist(project)
    (error,) = errors(project)
    assert error.startswith("release-sdist: demo-1.0.0.tar.gz")
    assert said in error
    assert errors(project, rebuild=False) == []


@pytest.mark.parametrize(
    ("settings", "tags"),
    [
        ("{pythons: [3.11, 3.13t]}", ["cp311-cp311", "cp313-cp313t"]),
        ("{abi: abi3, pythons: [3.11, 3.12, 3.13t]}", ["cp311-abi3", "cp313-cp313t"]),
        ("{abi: abi3, abi3-from: 3.12, pythons: [3.11, 3.12, 3.13]}", ["cp312-abi3", "cp311-cp311"]),
        ("{abi: none, pythons: [3.11, 3.12]}", ["py3-none"]),
        ("{}", ["cp312-cp312"]),
    ],
)
def test_each_wheel_of_the_plan_is_required(tmp_path, settings, tags):
    project = by_hand(
        tmp_path, f"wheel: {settings}\n", [f"{tag}-{where}" for tag in tags for where in (LINUX, "win_amd64")]
    )
    assert errors(project) == []
    only(project / "dist", f"*{tags[-1]}-win_amd64.whl").unlink()
    (error,) = errors(project)
    assert "wheel of demo for windows-x86_64" in error


def test_what_is_stale_duplicated_or_unplanned_is_refused(tmp_path):
    project = by_hand(tmp_path, tags=[*TAGS, "py3-none-manylinux_2_28_x86_64", "py3-none-win_arm64"])
    wheel(project / "dist", version="0.9", tag=TAGS[0])
    write(project / "dist", {"notes.txt": "", ".gitignore": "*"})
    found = "\n".join(errors(project))
    assert found.count("release-") == 4
    for words in ("2 times", "win_arm64.whl is not in the plan", "has version 0.9", "notes.txt is not in the plan"):
        assert words in found


def test_cells_that_are_excluded_or_not_selected_are_not_required(tmp_path):
    project = by_hand(
        tmp_path, "wheel: {abi: none}\nci: {exclude: {platform: windows-*, pipeline: nightly}}\n", TAGS[:1]
    )
    assert len(errors(project)) == 1
    assert errors(project, selection=Selection(pipeline="nightly")) == []
    assert errors(project, selection=Selection(platform="linux-x86_64")) == []


def test_nuget_packages_may_be_merged_or_under_a_meta_package(tmp_path):
    project = by_hand(tmp_path, "nuget: {id: Demo}\n", [])
    files = {f"runtimes/{rid}/native/a.txt": "" for rid in ("linux-x64", "win-x64")}

    def about_the_folder():
        return [error for error in errors(project) if error.startswith("release-")]

    nupkg(project / "dist", files)
    assert about_the_folder() == []
    nupkg(project / "dist", files | {"runtimes/osx-x64/native/a.txt": ""})
    assert "osx-x64" in about_the_folder()[0]
    only(project / "dist", "*.nupkg").unlink()
    for name, path in zip(("Demo.Linux", "Demo.Windows"), files, strict=True):
        nupkg(project / "dist", {path: ""}, name=name)
    assert about_the_folder() == ["release-missing: The folder lacks the meta-package Demo."]
    nupkg(project / "dist", metadata='<dependencies><dependency id="Demo.Linux" version="[1.0.0]"/></dependencies>')
    assert about_the_folder() == []


def test_the_index_has_extra_files_cuda_majors_and_toolchains(tmp_path):
    manifest = (
        "wheel: {abi: none}\nflavors: {cpu: {}, gpu: {providers: [cuda], cuda: [12.9, 13.0], platforms: linux-*}}\n"
    )
    project = by_hand(tmp_path, manifest, settings="extra-files: ['docs-{version}.zip', notes/*.md]")
    sbom = json.dumps(
        {"metadata": {"tools": {"components": [{"type": "application", "name": "nvcc", "version": "13"}]}}}
    )
    wheel(project / "dist", name="demo-gpu-cu12", tag=TAGS[0])
    file = wheel(
        project / "dist",
        {"demo_gpu_cu13-1.0.dist-info/sboms/provisor.cdx.json": sbom},
        name="demo-gpu-cu13",
        tag=TAGS[0],
    )
    assert ["docs-1.0.zip" in error for error in errors(project)] == [True, False]
    write(project / "dist", {"docs-1.0.zip": "no archive", "notes/a b.md": ""})
    assert errors(project) == []
    index = read_index(project / "dist")
    assert {(item.name, item.cuda) for item in index.artifacts if item.kind == "wheel"} == {
        ("demo", None),
        ("demo-gpu-cu12", 12),
        ("demo-gpu-cu13", 13),
    }
    assert [item.file for item in index.artifacts if item.kind == "extra"] == ["docs-1.0.zip", "notes/a b.md"]
    assert [(tool.name, tool.version, tool.files) for tool in index.toolchains] == [("nvcc", "13", (file.name,))]


def test_the_split_layout_and_symbols_ask_for_what_the_plan_says(tmp_path):
    manifest = """
        wheel: {layout: split, pythons: [3.12]}
        providers: {cuda: {libraries: [demo_cuda]}}
        flavors: {cpu: {}, gpu: {providers: [cuda], cuda: [12.9, 13.0]}}
        overrides: [{when: {flavor: cpu, platform: windows-*}, symbols: true}]
    """
    project = by_hand(tmp_path, textwrap.dedent(manifest), [])
    for cell in provisor_json("plan", project)["cells"]:
        for item in (item for item in cell["artifacts"] if item["kind"] == "wheel"):
            python = "py3-none" if item["abi"] == "none" else "cp312-cp312"
            wheel(
                project / "dist",
                name=item["name"],
                tag=f"{python}-{LINUX if 'linux' in cell['platform'] else 'win_amd64'}",
            )
    assert [error for error in errors(project) if error.startswith("release-")] == [
        "release-missing: The folder lacks the archive demo-1.0-windows-x86_64-symbols.zip."
    ]
    majors = {item.name: item.cuda for item in read_index(project / "dist").artifacts}
    assert majors.pop("demo") is None
    assert sorted(majors.values()) == [12, 13]


def test_an_sdist_of_another_backend_is_built_by_that_backend(tmp_path):
    project = by_hand(tmp_path)
    backend = "import shutil\ndef build_wheel(out, *rest):\n    shutil.copy(%r, out)\n    return %r\n"
    write(project, {"pyproject.toml": "[build-system]\nrequires = []\nbuild-backend = 'own'\nbackend-path = ['.']\n"})
    for version, found in (("1.0", []), ("0.1", ["release-sdist: demo-1.0.tar.gz builds a wheel of version 0.1."])):
        made = wheel(tmp_path / "build", version=version)
        write(project, {"own.py": backend % (str(made), made.name)})
        sdist(project)
        assert errors(project) == found


def test_of_a_folder_with_several_releases_the_last_is_taken(tmp_path):
    for version in ("0.8", "0.9", "0.10rc1", "1.1"):
        wheel(tmp_path / "all", version=version, tag=TAGS[0])
    result = check_release(by_hand(tmp_path) / "dist", options=ReleaseOptions(previous=tmp_path / "all"))
    assert (result.index.previous, result.diff.removed) == ("0.9", ())


def test_a_nightly(tmp_path):
    project = by_hand(tmp_path, tags=[])
    commit(project)
    for tag in TAGS:
        wheel(project / "dist", version="1.0.dev20261225", tag=tag)
    assert "Add --nightly" in provisor("release", cwd=project, code=1).stdout
    found = provisor_json("release", "--nightly", cwd=project)
    assert (found["ok"], found["nightly"], found["version"]) == (True, True, "1.0.dev20261225")


def test_the_manifest_says_which_changes_fail_and_which_are_accepted(tmp_path):
    for tag in (*TAGS, "py3-none-macosx_11_0_arm64"):
        wheel(tmp_path / "last", version="0.9", tag=tag)
    assert errors(by_hand(tmp_path, settings="previous: last, fail-on: [symbol]")) == []
    (error,) = errors(by_hand(tmp_path, settings="previous: last, fail-on: [platform]"))
    assert "no longer supports macos-aarch64" in error
    assert errors(tmp_path, previous="none") == []
    provisor("release", "--accept", "platform:linux-*=Gone", cwd=tmp_path, code=1)
    assert "waived diff-platform (1): Gone" in provisor("release", "--accept", "platform=Gone", cwd=tmp_path).stdout
    accept = "accept: {risk: platform, match: macos-*, reason: No runner}"
    assert errors(by_hand(tmp_path, settings=f"previous: last, fail-on: [platform], {accept}")) == []
    assert errors(by_hand(tmp_path, settings="previous: not-yet, fail-on: [platform]")) == []
    assert "no folder" in provisor("release", "--previous", "lats", cwd=tmp_path, code=2).stderr
    assert not read_index(tmp_path / "dist").ok


def test_a_corrupt_package_or_index_is_reported(tmp_path):
    project = by_hand(tmp_path, settings="previous: last")
    wheel(tmp_path / "last", version="0.9", tag=TAGS[1])
    write(project / "dist", {"release.json": "{", f"demo-1.0-{TAGS[1]}.whl": "junk"})
    (error,) = errors(project)
    assert "not a zip archive" in error


@pytest.mark.parametrize("mode", ["inside", "detached"])
def test_packages_are_signed_once_and_the_checksums_are_of_the_signed_bytes(tmp_path, mode):
    project = by_hand(tmp_path, f"wheel: {{abi: none}}\nsign: {signing(mode)}\n")
    dist, stray = project / "dist", write(project / "dist", {"stray": ""}) / "stray"
    assert errors(project)
    assert not (project / "calls").exists()
    for _ in range(2):
        stray.unlink()
        assert errors(project) == []
        signed = snapshot(dist)
        stray.touch()
        assert len(errors(project)) == 1
    stray.unlink()
    assert (errors(project), snapshot(dist)) == ([], signed)
    assert len((project / "calls").read_text().split()) == 2
    lines = [line.split() for line in (dist / "SHA256SUMS").read_text().splitlines()]
    assert all(hashlib.sha256((dist / file).read_bytes()).hexdigest() == digest for digest, file in lines)
    assert len(lines) == (4 if mode == "detached" else 2)
    with zipfile.ZipFile(only(dist, "*win_amd64.whl")) as archive:
        assert archive.comment == (b"signed" if mode == "inside" else b"")
    assert all(item.signed or item.signature_of for item in read_index(dist).artifacts)

    wheel(dist, {"demo/new.py": ""}, tag=TAGS[1])
    assert errors(project) == []
    assert (project / "calls").read_text().split()[2:] == [f"demo-1.0-{TAGS[1]}.whl"]


@linux_only
def test_a_run_that_is_killed_while_signing_is_finished_by_the_next(tmp_path):
    project = by_hand(tmp_path, f"wheel: {{abi: none}}\nsign: {signing('inside')}\n")
    assert errors(project, sign=False) == []
    provisor("release", cwd=write(project, {"kill": ""}), code=-9)
    assert not read_index(project / "dist").ok
    (project / "kill").unlink()
    assert errors(project) == []
    assert [path.read_bytes().count(b"signed") for path in (project / "dist").glob("*.whl")] == [1, 1]
    assert list((project / "dist").glob(".*")) == []


def test_a_lost_signature_is_made_again_and_only_for_the_cells_that_ask(tmp_path):
    overrides = f"overrides: [{{when: {{platform: windows-*}}, sign: {signing('detached')}}}]\n"
    project = by_hand(tmp_path, f"wheel: {{abi: none}}\n{overrides}")
    assert errors(project) == []
    only(project / "dist", "*.asc").unlink()
    assert errors(project) == []
    assert only(project / "dist", "*.asc").name == f"demo-1.0-{TAGS[1]}.whl.asc"


@pytest.mark.parametrize(("mode", "said"), [("fails", "no key"), ("ruins", "the signed copy breaks")])
def test_a_signer_that_goes_wrong_leaves_the_package_alone(tmp_path, mode, said):
    project = by_hand(tmp_path, f"wheel: {{abi: none}}\nsign: {signing(mode)}\n")
    before = snapshot(project / "dist")
    (error,) = errors(project)
    assert said in error
    after = snapshot(project / "dist")
    assert {path.name for path in after.keys() - before.keys()} == {"release.json", "report.html"}
    assert before.items() <= after.items()


@pytest.mark.parametrize(
    ("manifest", "settings", "said"),
    [
        ("sign: {packages: [gpg]}\n", "", "provisor.yaml:5:19: sign.packages does not name"),
        ("", "fail-on: [symbols]", 'Did you mean "symbol"'),
        ("", "max-growth: 20", 'Write it as "20%"'),
        ("", "previous: dist", "the folder being checked"),
    ],
)
def test_a_wrong_manifest(tmp_path, manifest, settings, said):
    assert said in provisor("release", cwd=by_hand(tmp_path, manifest, settings=settings), code=2).stderr


def test_an_alias_is_part_of_the_release_and_is_published_after_its_target(tmp_path):
    project = by_hand(tmp_path, "wheel: {abi: none}\nflavors: {cpu: {}, all: {alias: cpu, wheel-name: a-demo}}\n")
    assert errors(project) == ["release-missing: The folder lacks the alias a-demo."]
    alias = wheel(project / "dist", name="a-demo", metadata="Requires-Dist: demo==1.0")
    assert errors(project) == []
    assert "a-demo" in (project / "dist/report.html").read_text(encoding="utf-8")
    published = publish(project / "dist", static_index=project / "site").files
    assert [item.file for item in published][2:] == [alias.name]
    options = ReleaseOptions(previous="1.0", index=str(project / "site"))
    diff = check_release(project / "dist", project=project, options=options).diff
    assert (len(diff.packages), diff.differs) == (3, False)


def test_a_signature_does_not_replace_the_users_file(tmp_path):
    manifest = f"wheel: {{abi: none}}\nsign: {signing('detached')}\n"
    project = by_hand(tmp_path, manifest, settings="extra-files: ['*.asc']")
    mine = write(project / "dist", {f"demo-1.0-{TAGS[0]}.whl.asc": "mine"}) / f"demo-1.0-{TAGS[0]}.whl.asc"
    (error,) = errors(project)
    assert ("would replace a file" in error, mine.read_text()) == (True, "mine")


def test_checksums_that_the_user_added_to_a_release_are_kept(tmp_path):
    project = by_hand(tmp_path)
    assert errors(project) == errors(project) == []
    before = snapshot(write(project / "dist", {"SHA256SUMS": f"{'0' * 64}  installer.exe\n"}))
    assert "SHA256SUMS is in the way" in provisor("release", cwd=project, code=2).stderr
    assert snapshot(project / "dist") == before
