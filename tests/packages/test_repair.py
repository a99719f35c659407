"""The Linux repair, on loose files."""

import hashlib
import os
import shutil
import sys

import pytest

from kit import linux_only, run, write
from kit.packages import wheel
from provisor.repair.common import RepairRequest, unique_name
from provisor.support.errors import WorkError
from provisor.support.events import Reporter
from provisor.support.process import Runner

pytestmark = linux_only


def library(folder, answer):
    write(folder, {"a.c": f"int answer(void) {{ return {answer}; }}"})
    run("cc", "-shared", "-fPIC", "a.c", "-Wl,-rpath,/build/machine:$ORIGIN/kept", "-o", "liba.so", cwd=folder)
    return folder / "liba.so"


def test_a_library_that_stages_share_is_patched_once(tmp_path):
    from provisor.repair.elf import repair

    def repaired(path, **options):
        settings = {"bundle_into": "a.libs", "runner": Runner(Reporter())}
        result = repair(
            RepairRequest(
                files={"a/liba.so": path}, machine=os.uname().machine, scratch=tmp_path / "s", **settings, **options
            )
        )
        return result.files["a/liba.so"]

    original = library(tmp_path / "one", 1)
    before, first = original.read_bytes(), repaired(original)
    assert "rpath: [$ORIGIN/kept]" in run("readelf", "-d", first).stdout
    assert (original.read_bytes(), first.stat().st_mode) == (before, original.stat().st_mode)
    twin, inode = shutil.copytree(tmp_path / "one", tmp_path / "twin") / "liba.so", first.stat().st_ino
    assert repaired(twin).stat().st_ino == inode
    assert repaired(library(tmp_path / "other", 2)).read_bytes() != first.read_bytes()
    as_plugin = repaired(twin, core_wheel_files={"a/libcore.so": original})
    assert "soname: [liba.so]" in run("readelf", "-d", as_plugin).stdout


def test_patchelfs_error_is_passed_on(tmp_path):
    from provisor.repair.auditwheel_adapter import patch

    with pytest.raises(WorkError, match=r"could not change liba\.so.*\n.*ELF"):
        patch(write(tmp_path, {"liba.so": "x" * 100}) / "liba.so", "libb.so", {}, None)


def test_a_bundled_library_is_named_as_auditwheel_names_it(tmp_path):
    path = write(tmp_path, {"file": b"content"}) / "file"
    assert unique_name("libz.so.1.3", [path]) == f"libz-{hashlib.sha256(b'content').hexdigest()[:8]}.so.1.3"


@pytest.mark.parametrize(("symbol", "is_forbidden"), [("zlibVersion", False), ("uncompress2", True), ("zcalloc", True)])
def test_the_tag_is_auditwheels_when_a_policy_forbids_a_symbol(tmp_path, symbol, is_forbidden):
    from provisor.repair.auditwheel_adapter import select_policy

    write(tmp_path, {"z.c": f"void {symbol}(void) {{}}", "a.c": f"void {symbol}(void); void a(void) {{ {symbol}(); }}"})
    run("cc", "-shared", "-fPIC", "z.c", "-Wl,-soname,libz.so.1", "-o", "libz.so", cwd=tmp_path)
    run("cc", "-shared", "-fPIC", "a.c", "-L.", "-lz", "-o", "liba.so", cwd=tmp_path)
    machine = os.uname().machine
    verdict = select_policy([tmp_path / "liba.so"], machine, [], [], [])
    packed = wheel(tmp_path, {"demo/liba.so": tmp_path / "liba.so"}, tag=f"py3-none-linux_{machine}")
    said = " ".join(run(sys.executable, "-m", "auditwheel", "show", packed).stdout.split())
    assert f'platform tag: "{verdict.tags[-1]}"' in said
    assert verdict.outside == {}
    # A package's own libz.so.1 is not the system's.
    assert (select_policy([tmp_path / "liba.so"], machine, ["libz.so.1"], [], []).tags != verdict.tags) == is_forbidden
