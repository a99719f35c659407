"""vswhere and cmd are mocks here: they record what they are asked, and answer in the real ones' formats."""

import json
import sys

import pytest

from kit import linux_only, write
from provisor.support.errors import PrerequisiteError
from provisor.support.events import Reporter
from provisor.support.process import Runner
from provisor.toolchains import compilers
from provisor.toolchains.compilers import read_developer_environment

pytestmark = linux_only
RUNNER = Runner(Reporter())


@pytest.fixture
def studio(tmp_path, monkeypatch):
    root = tmp_path / "Program Files (x86)"
    home = root / "Visual Studio ü & 100%"
    record = f"import json, os, sys\nlog = open({str(tmp_path / 'calls')!r}, 'a')\n"
    answer = f"{home}\r\n".encode()
    executables = {
        "Microsoft Visual Studio/Installer/vswhere.exe": f"""{record}print(json.dumps(sys.argv[1:]), file=log)
if not os.environ.get("ONLY_PREVIEW") or "-prerelease" in sys.argv:
    sys.stdout.buffer.write({answer!r} * ("x86.x64" in str(sys.argv) or "HAS_ARM" in os.environ))
""",
        "cmd.exe": f"""{record}script = open("variables.bat", newline="").read()
print(json.dumps([*sys.argv[1:], os.environ["PROVISOR_VCVARSALL"], script]), file=log)
variables = dict(os.environ)
if "BROKEN" in os.environ:
    print("[ERROR:vcvars.bat] Toolset directory not found")
else:
    variables["Path"] = "C:\\\\VC\\\\bin;" + variables.pop("PATH")
    variables |= dict(INCLUDE="C:\\\\Jürgen\\\\a=b", VSCMD_ARG_TGT_ARCH=sys.argv[-1].rpartition("_")[2])
open("variables.txt", "wb").write("".join(k + "=" + v + "\\r\\n" for k, v in variables.items()).encode("utf-16-le"))
""",
    }
    for name, code in executables.items():
        write(root, {name: f"#!{sys.executable}\n{code}".encode()})
        (root / name).chmod(0o755)
    write(home, {"VC/Auxiliary/Build/vcvarsall.bat": ""})
    monkeypatch.setenv("PROGRAMFILES(X86)", str(root))
    monkeypatch.setenv("COMSPEC", str(root / "cmd.exe"))
    monkeypatch.setenv("PATH", "/usr/bin")
    monkeypatch.setattr(compilers, "host_platform", lambda: "windows-x86_64")
    return home, lambda: [json.loads(line) for line in (tmp_path / "calls").read_text().splitlines()]


def test_returns_only_what_vcvarsall_changed(studio):
    home, calls = studio
    found = read_developer_environment("x86_64", RUNNER)
    found.pop("LC_CTYPE", None)  # Python's own doing, in the mock.
    assert found == {"PATH": "C:\\VC\\bin;/usr/bin", "INCLUDE": "C:\\Jürgen\\a=b", "VSCMD_ARG_TGT_ARCH": "x64"}
    query, (*shell, named, script) = calls()
    assert " ".join(query) == (
        "-latest -products * -requires Microsoft.VisualStudio.Component.VC.Tools.x86.x64 -property installationPath -utf8"
    )
    assert shell == ["/d", "/c", ".\\variables.bat", "x64"]
    assert named == str(home / "VC/Auxiliary/Build/vcvarsall.bat")
    assert 'call "%PROVISOR_VCVARSALL%" %1\r\n' in script


def test_cross_compiles_for_arm_when_its_tools_are_there(studio, monkeypatch):
    assert read_developer_environment("arm64", RUNNER) is None
    monkeypatch.setenv("HAS_ARM", "1")
    assert read_developer_environment("arm64", RUNNER)["VSCMD_ARG_TGT_ARCH"] == "arm64"
    assert studio[1]()[-1][3] == "x64_arm64"


def test_keeps_a_developer_prompt_only_if_it_is_for_the_machine(studio, monkeypatch):
    monkeypatch.setenv("VSCMD_ARG_TGT_ARCH", "x64")
    assert read_developer_environment("x86_64", RUNNER) == {}
    monkeypatch.setenv("VSCMD_ARG_TGT_ARCH", "x86")
    assert read_developer_environment("x86_64", RUNNER)["VSCMD_ARG_TGT_ARCH"] == "x64"


def test_takes_a_preview_when_there_is_no_release_and_answers_a_dry_run(studio, monkeypatch):
    monkeypatch.setenv("ONLY_PREVIEW", "1")
    assert "INCLUDE" in read_developer_environment("x86_64", Runner(Reporter(), dry_run=True))


def test_says_why_vcvarsall_failed(studio, monkeypatch):
    monkeypatch.setenv("BROKEN", "1")
    with pytest.raises(PrerequisiteError, match=r"(?s)Visual Studio Installer.*Toolset directory not found"):
        read_developer_environment("x86_64", RUNNER)


def test_no_visual_studio():
    assert read_developer_environment("x86_64", RUNNER) is None
