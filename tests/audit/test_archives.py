"""The rules about archives, RECORD and metadata."""

import hashlib
import io
import struct
import tarfile
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit import members, provisor_json
from kit.packages import errors, found, nupkg, read_artifact, said, warnings, wheel, write_zip

METADATA, WHEEL, RECORD = (f"demo-1.0.dist-info/{name}" for name in ("METADATA", "WHEEL", "RECORD"))


def edited(path, change):
    path.write_bytes(change(path.read_bytes()))
    return path


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"hashed": "sha512"},
        {
            "files": {
                "demo-1.0.dist-info/entry_points.txt": "[console_scripts]\nrun = demo:main [x]\n\n[other]\na = demo",
                "demo/__init__.py": "def main(): pass",
            }
        },
        {"after": {"demo/": "", f"{RECORD}.jws": "{}"}},
        {"files": {"demo/é ü.txt": "", "demo/a..b": ""}},
        {
            "files": {
                METADATA: "Metadata-Version: 2.1\nName: DEMO\nVersion: 1.0.0\nDescription-Content-Type: text/plain\n\nA"
            }
        },
    ],
)
def test_healthy_wheels(options, tmp_path):
    assert found(wheel(tmp_path, **options)) == set()


@pytest.mark.parametrize(
    ("options", "rule"),
    [
        ({"files": {"../x.py": ""}}, "archive-path"),
        ({"files": {"/x.py": ""}}, "archive-path"),
        ({"files": {"demo\\..\\..\\x.py": ""}}, "archive-path"),
        ({"after": {"demo/extra.py": ""}}, "record-missing"),
        ({"files": {"demo/a.py": ""}, "after": {"demo/a.py": None}}, "record-missing"),
        ({"after": {RECORD: None}}, "record-missing"),
        ({"after": {RECORD: "a,b"}}, "record-missing"),
        ({"after": {"demo/__init__.py": "changed"}}, "record-hash"),
        ({"hashed": "md5"}, "record-hash"),
        ({"files": {METADATA: "Metadata-Version: 2.4\nName: other\nVersion: 1.0\n"}}, "name-mismatch"),
        ({"files": {METADATA: "Metadata-Version: 2.4\nName: demo\nVersion: 1.1\n"}}, "name-mismatch"),
        ({"metadata": "Requires-Dist: numpy >> 1"}, "metadata-invalid"),
        ({"files": {"demo-1.0.dist-info/entry_points.txt": "[console_scripts]\nrun = demo"}}, "metadata-invalid"),
        ({"version": "one"}, "metadata-invalid"),
        ({"files": {METADATA: None}}, "metadata-invalid"),
        ({"files": {WHEEL: None}}, "metadata-invalid"),
        ({"files": {"other-1.0.dist-info/METADATA": ""}}, "metadata-invalid"),
    ],
)
def test_faulty_wheels(options, rule, tmp_path):
    assert {item for item in found(wheel(tmp_path, **options)) if item[1] == "error"} == errors(rule)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-40],
        lambda data: data[: len(data) // 2],
        lambda data: b"",
        lambda data: b"<html>Not found</html>",
        lambda data: data[:60] + bytes([data[60] ^ 4]) + data[61:],
        lambda data: data.replace(b"demo/__init__.py", b"demo/__evil__.py", 1),
        lambda data: data[:22] + b"\1" + data[23:],
    ],
    ids=["end", "half", "empty", "no-zip", "flipped", "local-name", "local-size"],
)
def test_corrupt_archives(damage, tmp_path):
    assert found(edited(wheel(tmp_path, {"demo/__init__.py": str(list(range(99)))}), damage)) == errors(
        "archive-corrupt"
    )


@pytest.mark.parametrize(
    ("count", "message"),
    [(1, "4.0 GiB, more than 100 times its size"), (17, "more than 64 GiB")],
)
def test_an_archive_that_claims_too_much_is_refused_unread(count, message, tmp_path):
    data, at = bytearray(wheel(tmp_path, {f"demo/{n}": "" for n in range(20)}).read_bytes()), 0
    for _ in range(count):
        at = data.index(b"PK\1\2", at + 1)
        struct.pack_into("<L", data, at + 24, 0xFFFFFFF0)
    path = edited(wheel(tmp_path), lambda _: data)
    assert found(path) == errors("archive-limit")
    assert message in said("archive-limit", path)


def test_too_many_members_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("provisor.formats.archive.MAX_MEMBERS", 4)
    assert found(wheel(tmp_path)) == set()
    assert found(wheel(tmp_path, {"demo/a.py": ""})) == errors("archive-limit")


def test_duplicate_member(tmp_path):
    with zipfile.ZipFile(path := wheel(tmp_path), "a") as archive, pytest.warns(UserWarning, match="Duplicate"):
        archive.writestr("demo/__init__.py", "")
    assert found(path) == errors("archive-duplicate")


class Unseekable(io.BytesIO):
    def seek(self, *arguments):
        raise OSError


@pytest.mark.parametrize("warning", ["descriptor", "comment", "trailing", "leading", "zip64"])
def test_what_pypi_refuses(warning, tmp_path):
    path, stream = wheel(tmp_path), Unseekable() if warning == "descriptor" else io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, data in members(path).items():
            info = zipfile.ZipInfo(name)
            info.comment = b"hello" * (warning == "comment")
            with archive.open(info, "w", force_zip64=warning == "zip64") as member:
                member.write(data)
    path.write_bytes(b"#!sh" * (warning == "leading") + stream.getvalue() + b"more" * (warning == "trailing"))
    assert found(path) == (set() if warning == "zip64" else warnings("archive-index"))


def test_renamed_packages(tmp_path):
    assert found(wheel(tmp_path).rename(tmp_path / "demo-2.0-py3-none-any.whl")) == errors("name-mismatch")
    assert found(wheel(tmp_path).rename(tmp_path / "demo.whl")) == errors("name-mismatch")
    assert found(nupkg(tmp_path).rename(tmp_path / "Demo.2.0.0.nupkg")) == errors("name-mismatch")
    assert found(nupkg(tmp_path, version="1.0+abc").rename(tmp_path / "demo.1.0.0.nupkg")) == set()


def test_nuspec(tmp_path):
    assert found(nupkg(tmp_path, version="1.2.0-rc.1")) == set()
    assert found(nupkg(tmp_path, version="1.2.0.dev3")) == errors("nuget-version")
    for nuspec in (None, "<package>", "<package/>", '<!DOCTYPE a [<!ENTITY b "c">]><package><metadata/></package>'):
        assert found(nupkg(tmp_path, {"Demo.nuspec": nuspec, "a.txt": ""})) == errors("metadata-invalid")


def test_sdk_archives(tmp_path):
    def archive(target):
        with tarfile.open(tmp_path / "sdk.tar.gz", "w:gz") as tar:
            link = tarfile.TarInfo("sdk/lib/liba.so")
            link.type, link.linkname = tarfile.SYMTYPE, target
            tar.addfile(link)
        return tmp_path / "sdk.tar.gz"

    assert found(archive("liba.so.1")) == set()
    assert found(archive("/usr/lib/liba.so.1")) == errors("archive-path")
    assert found(edited(archive("liba.so.1"), lambda data: data[:-6])) == errors("archive-corrupt")
    assert found(write_zip(tmp_path / "sdk.zip", {"../a": ""})) == errors("archive-path")


@pytest.mark.parametrize(
    ("target", "link", "rules"),
    [("sdk/lib/liba.so.1", "../../sdk/lib/liba.so.1", ()), ("../outside", "../../../outside", ("archive-path",))],
)
def test_a_hard_link_starts_at_the_top_of_the_archive(target, link, rules, tmp_path):
    with tarfile.open(path := tmp_path / "sdk.tar.gz", "w:gz") as tar:
        info = tarfile.TarInfo("./sdk/lib/liba.so")
        info.type, info.linkname = tarfile.LNKTYPE, target
        tar.addfile(info)
    assert read_artifact(path).members[0].link == link
    assert found(path) == errors(*rules)


def test_the_json_report_and_exit_codes(tmp_path):
    path = wheel(tmp_path, after={"demo/__init__.py": "changed"})
    report = provisor_json("validate", tmp_path, code=1)
    described = {
        "path": str(path),
        "kind": "wheel",
        "size": path.stat().st_size,
        "sha256": hashlib.sha256(path.read_bytes()).hexdigest(),
    }
    assert (report["format"], report["ok"], report["artifacts"]) == (1, False, [described])
    (finding,) = report["findings"]
    assert (finding["rule"], finding["severity"], finding["artifact"], finding["member"]) == (
        "record-hash",
        "error",
        str(path),
        "demo/__init__.py",
    )
    assert finding["message"]
    assert finding["fix"]
    edited(wheel(tmp_path), lambda data: data + b"more")
    assert (provisor_json("validate", path)["ok"], provisor_json("validate", path, "--strict", code=1)["ok"]) == (
        True,
        False,
    )


@given(st.lists(st.tuples(st.integers(0, 10_000), st.integers(0, 255)), min_size=1, max_size=4))
def test_corruption_is_reported_unless_the_contents_are_whole(tmp_path, changes):
    path = wheel(tmp_path)
    before, data = members(path), bytearray(path.read_bytes())
    for at, value in changes:
        data[at % len(data)] = value
    path.write_bytes(data)
    assert any(severity == "error" for _, severity in found(path)) or members(path) == before


@pytest.mark.parametrize("flag", [0x1, 0x20, 0x40])
def test_a_member_whose_flags_pip_refuses_is_an_error(tmp_path, flag):
    path = wheel(tmp_path)
    data = bytearray(path.read_bytes())
    data[data.index(b"PK\1\2") + 8] |= flag
    path.write_bytes(data)
    with pytest.raises((RuntimeError, NotImplementedError)):
        members(path)
    assert any(severity == "error" for _, severity in found(path))
