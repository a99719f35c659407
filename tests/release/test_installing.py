"""`provisor release` and the pipelines install and import each package by default."""

import json
import shutil
import socket
import sys
from pathlib import Path

import pytest

from kit import linux_only, only, provisor, provisor_json, run, small_project, write
from kit.packages import wheel
from provisor.packages.nuget.dotnet import DotnetTool
from provisor.release.check import ReleaseOptions, check_release
from provisor.release.index import read_index
from provisor.release.installations import RECORD_FILE
from provisor.support.errors import PrerequisiteError, UsageError

pytestmark = linux_only

MANIFEST = "format: 1\nproject: {name: demo, version: '1.0'}\nplatforms: [linux-x86_64, windows-x86_64]\n"
LINUX = "manylinux_2_17_x86_64"
HERE, WINDOWS = f"demo-1.0-py3-none-{LINUX}.whl", "demo-1.0-py3-none-win_amd64.whl"
BROKEN = "import absent_module\n"


def by_hand(folder, code="", *, metadata="", settings="", more=""):
    manifest = f"{MANIFEST}wheel: {{abi: none}}\nrelease: {{sdist: false, {settings}}}\n{more}"
    for platform in (LINUX, "win_amd64"):
        wheel(folder / "dist", {"demo/__init__.py": code}, tag=f"py3-none-{platform}", metadata=metadata)
    return write(folder, {"provisor.yaml": manifest})


def release(project, **options):
    """Return whether it passed, each package's install findings, and where each was installed."""
    result = check_release(project / "dist", project=project, options=ReleaseOptions(**options))
    assert read_index(project / "dist") == result.index
    findings = {
        Path(item.artifact).name: f"{item.severity} {item.rule}: {item.sentence}"
        for item in result.report.findings
        if item.rule.startswith(("install-", "proof-"))
    }
    return result.ok, findings, {item.file: item.installed for item in result.index.artifacts if item.installed}


def test_the_starter_is_refused_once_it_imports_what_it_does_not_declare(tmp_path):
    project = tmp_path / "starter"
    project.mkdir()
    provisor("init", project)

    def build_and_release(code):
        provisor("build", project, "--wheel")
        return provisor_json(
            "release", "--no-sdist", "--flavor", "cpu", "--platform", "linux-x86_64", cwd=project, code=code
        )

    (package,) = build_and_release(0)["artifacts"]
    assert package["installed"] == ["linux-x86_64"]
    assert "Installed and loaded on" in (project / "dist/report.html").read_text(encoding="utf-8")

    module = next(path for path in project.rglob("__init__.py") if "build" not in path.relative_to(project).parts)
    module.write_text(module.read_text(encoding="utf-8") + "\nimport pytest\n", encoding="utf-8")
    result = build_and_release(1)
    (error,) = (item for item in result["findings"] if item["severity"] == "error")
    assert (error["rule"], result["artifacts"][0]["installed"]) == ("install-import", [])
    assert "No module named 'pytest'" in error["message"]
    assert not (project / "dist/SHA256SUMS").exists()
    provisor("release", "--no-sdist", "--flavor", "cpu", "--platform", "linux-x86_64", "--no-install", cwd=project)


def test_a_package_for_another_machine_gets_a_note(tmp_path):
    ok, findings, installed = release(by_hand(tmp_path))
    assert (ok, installed) == (True, {HERE: ("linux-x86_64",)})
    assert findings == {WINDOWS: "note proof-skipped: The package was not installed: it is for windows-x86_64."}


@pytest.mark.parametrize("code", [BROKEN, "raise RuntimeError('no')", "import os; os.abort()"])
def test_a_failed_import_stops_the_release_before_signing(tmp_path, code):
    ok, findings, installed = release(by_hand(tmp_path, code, more="sign: {packages: [touch, signed, '{file}']}"))
    assert (ok, installed) == (False, {})
    assert findings[HERE].startswith("error install-import")
    assert not (tmp_path / "signed").exists()


def test_the_key_the_flag_and_a_waiver_turn_it_off(tmp_path):
    assert release(by_hand(tmp_path, BROKEN), try_install=False) == (True, {}, {})
    assert release(by_hand(tmp_path, BROKEN, settings="install: false")) == (True, {}, {})
    assert not release(tmp_path, install=True)[0]
    ok, _, installed = release(by_hand(tmp_path, BROKEN, more="waivers: [{rule: install-import, reason: Known.}]"))
    assert (ok, installed) == (True, {})
    assert "contradict" in provisor("release", "--install", "--no-install", cwd=tmp_path, code=2).stderr


def test_an_unreachable_index_is_a_note_unless_installing_was_asked_for(tmp_path, monkeypatch):
    project = by_hand(tmp_path, metadata="Requires-Dist: demo-dependency\n")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://127.0.0.1:{closed.getsockname()[1]}/simple")
        monkeypatch.setenv("UV_HTTP_RETRIES", "0")
        ok, findings, installed = release(project)
        assert (ok, installed) == (True, {})
        assert findings[HERE].startswith("note proof-skipped: The package was not installed: could not fetch")
        with pytest.raises(PrerequisiteError):
            release(project, install=True)


def test_a_dependency_that_the_index_lacks_is_an_error_unless_the_index_is_off(tmp_path, monkeypatch):
    project = by_hand(tmp_path / "demo", metadata="Requires-Dist: demo-dependency\n")
    monkeypatch.setenv("UV_DEFAULT_INDEX", write(tmp_path / "index", {"index.html": ""}).as_uri())
    assert release(project)[1][HERE].startswith("error install-failed")
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    ok, findings, installed = release(project)
    assert (ok, installed) == (True, {})
    assert findings[HERE].startswith("note proof-skipped")


def test_a_python_that_is_not_here_is_not_fetched(tmp_path, monkeypatch):
    monkeypatch.setenv("PROVISOR_CACHE_DIR", str(tmp_path / "cache"))
    write(tmp_path, {"provisor.yaml": f"{MANIFEST}wheel: {{pythons: [3.19]}}\nrelease: {{sdist: false}}\n"})
    path = wheel(tmp_path / "dist", tag=f"cp319-cp319-{LINUX}")
    assert "no such Python" in release(tmp_path)[1][path.name]


def test_a_nuget_package_without_dotnet_gets_a_note(tmp_path, monkeypatch):
    monkeypatch.setenv("PROVISOR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(DotnetTool, "find", lambda self: None)
    project = small_project(tmp_path / "demo", "nuget: {id: Demo}\n")
    provisor("build", project, "--nuget")
    assert "there is no .NET SDK" in release(project)[1][only(project / "dist", "*.nupkg").name]


def test_credentials_are_hidden_from_the_packages_code(tmp_path, monkeypatch):
    names = ["TWINE_PASSWORD", "PYPI_ID_TOKEN", "SIGNING_KEY"]
    for name in names:
        monkeypatch.setenv(name, "secret")
    code = f"import os\nassert not any(map(os.environ.get, {names}))\n"
    signer = json.dumps([sys.executable, "-c", "import os; assert os.environ['SIGNING_KEY']", "{file}"])
    ok, _, installed = release(by_hand(tmp_path, code, more=f"sign: {{secrets: [SIGNING_KEY], packages: {signer}}}"))
    assert (ok, list(installed)) == (True, [HERE])


def test_a_library_that_the_manifest_leaves_to_users_may_be_absent(tmp_path):
    system = write(tmp_path / "system", {"outer.c": "int outer(void) { return 1; }"})
    run("cc", "-shared", "-fPIC", "-Wl,-soname,libouter.so", "outer.c", "-o", "libouter.so", cwd=system)
    project = small_project(
        tmp_path / "demo",
        "repair: {external: [outer]}\n",
        cmake=f"target_link_libraries(demo PRIVATE -Wl,--no-as-needed {system}/libouter.so)\n",
        files={
            "demo/__init__.py": "import ctypes, glob\n[*map(ctypes.CDLL, glob.glob(__path__[0] + '/**/*.so', recursive=True))]"
        },
    )
    provisor("build", project, "--wheel")
    shutil.rmtree(system)
    ok, findings, installed = release(project, sdist=False)
    assert (ok, installed) == (True, {})
    assert [text.startswith("note proof-skipped") and "libouter.so" in text for text in findings.values()] == [True]
    assert not release(project, sdist=False, install=True)[0]


def test_a_job_records_its_installations_for_the_release(tmp_path):
    log = tmp_path / "imports"
    project = by_hand(tmp_path / "demo", f"open({str(log)!r}, 'a').write('.')")
    records = tmp_path / "records"
    provisor("ci", "install", "dist", "--records", records / "linux", cwd=project)
    text = (records / "linux" / RECORD_FILE).read_text(encoding="utf-8")
    # What the Windows job would record.
    other = json.loads(text)
    other["installations"] = [
        item | {"platform": "windows-x86_64", "findings": []} for item in other["installations"] if not item["platform"]
    ]
    write(records, {f"windows/{RECORD_FILE}": json.dumps(other)})
    provisor("ci", "install", "dist", "--records", records, cwd=project)
    everything = (True, {}, {HERE: ("linux-x86_64",), WINDOWS: ("windows-x86_64",)})
    assert release(project, install_records=records) == everything
    assert release(project, install_records=records, try_install=False) == everything
    assert log.read_text(encoding="utf-8") == "."

    # A record is for one file's contents.
    ok, findings, installed = release(by_hand(project, BROKEN), install_records=records)
    assert (ok, installed, len(findings)) == (False, {}, 2)
    assert "install-import" in provisor("ci", "install", "dist", "--records", records, cwd=project, code=1).stdout
    assert not release(project, install_records=records, try_install=False)[0]


@pytest.mark.parametrize(
    "text", ["", "[]", '{"format": 2, "installations": []}', '{"format": 1, "installations": [{"sha256": 1}]}']
)
def test_a_damaged_record_is_refused(tmp_path, text):
    with pytest.raises(UsageError, match="not an install record"):
        release(by_hand(tmp_path), install_records=write(tmp_path / "records", {RECORD_FILE: text}))


def test_a_wheel_waits_for_the_sibling_that_another_job_builds(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    flavors = "providers: {npu: {}}\nflavors: {cpu: {}, npu: {providers: [npu]}}\n"
    project = by_hand(tmp_path, more=flavors)
    code = {"demo_npu/__init__.py": "import demo"}
    plugin = wheel(tmp_path / "job", code, name="demo-npu", tag=f"py3-none-{LINUX}", metadata="Requires-Dist: demo\n")
    said = provisor("ci", "install", "job", "--records", "job", cwd=project).stdout
    assert "it requires demo, which is not in this folder" in said
    shutil.copy(plugin, project / "dist")
    assert release(project, install_records=project / "job")[2][plugin.name] == ("linux-x86_64",)
