import json
import shutil
import tarfile
import time
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kit import corpus, linux_only, provisor, provisor_json, run, snapshot, write
from kit.compilers import compile_c, compile_cuda
from kit.downloads import from_pypi
from kit.packages import LINUX, nupkg, wheel
from provisor.release.diff.command import diff
from provisor.release.diff.contents import unified_diff

TICO = [
    ("tico-0.2.0-py3-none-any.whl", "d1e1dfac959a9bfca90923e1fe0973e0ce0ff0e93649789f8585ce7752759174"),
    ("tico-0.3.0-py3-none-any.whl", "ac2b861f5a5472e9d7682293160a8e84fcf5a8d68abf6a8a445e2c126e394fdd"),
]
TWO = "int kept(void) { return 1; } int dropped(void) { return 2; }"
ONE = "int kept(void) { return 1; } int fresh(void) { return 3; }"


def risks(old, new, **options):
    return {(risk.kind, *risk.subjects) for risk in diff(old, new, max_growth="9999%", **options).risks}


def test_tico_is_reported_as_git_reports_it_and_the_diffs_apply(tmp_path):
    wheels = [from_pypi(*pin) for pin in TICO]
    for path, side in zip(wheels, "ab", strict=True):
        with zipfile.ZipFile(path) as archive:
            archive.extractall(tmp_path / side)
    (tmp_path / "a/tico-0.2.0.dist-info").rename(tmp_path / "a/tico-0.3.0.dist-info")
    words = run("git", "diff", "--no-index", "--no-renames", "--name-status", "-z", "a", "b", cwd=tmp_path, code=1)
    fields = words.stdout.split("\0")
    told = {
        state: sorted(p[2:] for s, p in zip(fields[::2], fields[1::2], strict=False) if s == state) for state in "ADM"
    }

    found = provisor_json("diff", *wheels, code=1)
    assert (found["added"], found["removed"]) == (told["A"], told["D"])
    assert [item["path"] for item in found["changed"]] == told["M"]
    assert found["dependencies"] == [{"package": TICO[1][0], "name": "cffi", "old": "cffi", "new": None}]

    (tmp_path / "all.patch").write_bytes("".join(item["diff"] for item in found["changed"]).encode())
    run("git", "apply", "../all.patch", cwd=tmp_path / "a")
    assert snapshot(tmp_path / "a") == {
        p: data for p, data in snapshot(tmp_path / "b").items() if p.as_posix() not in told["A"]
    }


LINES = st.lists(
    st.sampled_from(["a\n", "b\n", "c\r\n", "\n", "d\x0ce\n", "-- f\n", "é", *(f"{n}\n" for n in range(20))]),
    max_size=40,
)


@settings(max_examples=40)
@given(LINES, LINES, st.sampled_from(["plain.txt", "two words.txt", 'quo"te\t.txt']))
@linux_only
def test_any_text_diff_applies(tmp_path_factory, old, new, name):
    before, after = ("".join(lines).encode() for lines in (old, [*new, "changed"]))
    folder = write(
        tmp_path_factory.mktemp("patch"), {name: before, "p": unified_diff(before, after, name, name).encode()}
    )
    run("git", "apply", "p", cwd=folder)
    assert (folder / name).read_bytes() == after


def test_a_long_text_with_many_changes_is_quick_and_tight():
    old, new = ("".join(f"{n},{n % 3 * side}\n" for n in range(60_000)).encode() for side in (0, 1))
    start = time.process_time()
    lines = unified_diff(old, new, "f", "f").splitlines()[2:]
    assert time.process_time() - start < 10
    assert sum(line[0] == "-" for line in lines) == 40_000


def test_files_metadata_and_dependencies(tmp_path):
    shared = {"demo/same.py": "x\n"}
    old = wheel(
        tmp_path,
        shared | {"demo/gone.py": "", "demo/a.py": "1\n", "demo/a.bin": b"\0a", "demo-1.0.data/scripts/run": "same"},
        metadata="Requires-Dist: NumPy (>=1.0)\nRequires-Dist: six\nProvides-Extra: gpu\nRequires-Python: >=3.9\n",
    )
    new = wheel(
        tmp_path,
        shared | {"demo/new.py": "", "demo/a.py": "2\n", "demo/a.bin": b"\0b", "demo-1.1.data/scripts/run": "same"},
        version="1.1",
        metadata="Requires-Dist: numpy>=1.0\nRequires-Dist: six>=1.16\nRequires-Python: >=3.11\n",
    )
    found = provisor_json("diff", old, new, code=1)
    assert (found["format"], found["added"], found["removed"]) == (1, ["demo/new.py"], ["demo/gone.py"])
    changed = {item["path"]: item["diff"] for item in found["changed"]}
    assert list(changed) == ["demo-1.1.dist-info/METADATA", "demo-1.1.dist-info/RECORD", "demo/a.bin", "demo/a.py"]
    assert (changed["demo/a.bin"], changed["demo/a.py"]) == (
        None,
        "--- a/demo/a.py\n+++ b/demo/a.py\n@@ -1,1 +1,1 @@\n-1\n+2\n",
    )
    assert [(item["old"], item["new"]) for item in found["dependencies"]] == [("six", "six>=1.16")]
    assert risks(old, new) == {("floor", "python"), ("dependency", "gpu")}
    shown = provisor("diff", old, new, code=1).stdout
    assert shown.index("What could break users") < shown.index("demo/new.py") < shown.index("\n+2\n")
    assert "\n+2\n" not in provisor("diff", old, new, "--stat", code=1).stdout


def test_the_same_files_in_another_zip_are_no_difference(tmp_path):
    old, new = wheel(tmp_path / "a"), wheel(tmp_path / "b")
    with zipfile.ZipFile(new, "a") as archive:
        archive.comment = b"other bytes"
    assert "No difference" in provisor("diff", old, new).stdout


@pytest.mark.parametrize(
    ("target", "tag", "file"),
    [
        ("x86_64-linux-gnu", LINUX, "libdemo.so"),
        ("x86_64-windows-gnu", "win_amd64", "demo.dll"),
        ("aarch64-macos.12.0", "macosx_12_0_arm64", "libdemo.dylib"),
    ],
)
def test_a_lost_symbol_in_each_format(tmp_path, target, tag, file):
    wheels = []
    for version, source in (("1.0", TWO), ("2.0", ONE)):
        source = source.replace("int ", "__declspec(dllexport) int ") if "windows" in target else source
        library = compile_c(tmp_path / file, source, target, *([] if "macos" in target else ["-nostdlib"]))
        wheels.append(wheel(tmp_path, {f"demo/{file}": library}, version=version, tag=f"py3-none-{tag}"))
    (binary,) = diff(*wheels).packages[0].binaries
    assert (binary.lost_symbols, binary.new_symbols) == (("dropped",), ("fresh",))
    assert risks(*wheels) == {("symbol", "dropped")}


@pytest.mark.parametrize(
    ("target", "tag", "file"),
    [("x86_64-linux-gnu", LINUX, "libdemo.so"), ("aarch64-macos.12.0", "macosx_12_0_arm64", "libdemo.dylib")],
)
def test_an_inline_function_is_public_only_in_a_package_with_headers(tmp_path, target, tag, file):
    # As a C++ compiler emits `inline int twice()` and `int plain()`, beside a weak C function.
    more = "__attribute__((weak)) int _Z5twicev(void) { return 2; } int _Z5plainv(void) { return 1; }"
    more += "__attribute__((weak)) int hook(void) { return 0; }"
    flags = [] if "macos" in target else ["-nostdlib"]
    old, new = (compile_c(tmp_path / name, ONE + source, target, *flags) for name, source in (("a", more), ("b", "")))

    def lost(files):
        sides = [(old, "1.0"), (new, "2.0")]
        wheels = [wheel(tmp_path, {f"demo/{file}": one} | files, version=v, tag=f"py3-none-{tag}") for one, v in sides]
        return {names for names in risks(*wheels) if names[0] == "symbol"}

    assert lost({}) == {("symbol", "_Z5plainv", "hook")}
    assert lost({"demo/demo.hpp": ""}) == {("symbol", "_Z5plainv", "_Z5twicev", "hook")}


@linux_only
def test_a_library_is_followed_across_its_name_and_a_bundled_one_is_private(tmp_path):
    def build(version, source, digest):
        library = compile_c(tmp_path / "lib.so", source, "native", f"-Wl,-soname,libdemo.so.{version}")
        files = {f"demo/libdemo.so.{version}.0": library, f"demo.libs/libz-{digest}.so.1": library}
        return wheel(tmp_path, files, version=f"{version}.0", tag=f"py3-none-{LINUX}")

    old, new = build(1, TWO, "0123abcd"), build(2, ONE, "4567abcd")
    found = diff(old, new)
    assert found.packages[0].removed == ("demo/libdemo.so.1.0",)
    assert ("demo.libs/libz-0123abcd.so.1", "demo.libs/libz-4567abcd.so.1") in [
        (item.old_path, item.path) for item in found.packages[0].changed
    ]
    assert [binary.lost_symbols for binary in found.packages[0].binaries] == [("dropped",), ("dropped",)]
    assert [risk.message for risk in found.risks] == [
        "Programs that link libdemo.so.1 must now link libdemo.so.2",
        "libdemo.so.2.0 no longer exports dropped",
    ]


@linux_only
def test_a_raised_minimum_and_a_new_dependency(tmp_path):
    outside = compile_c(tmp_path / "libother.so", "int other(void) { return 0; }")
    plain = "#include <unistd.h>\nint f(void) { return getpid(); }"
    later = "#include <unistd.h>\nint other(void); int gettid(void); int f(void) { return gettid() + other(); }"
    old = wheel(tmp_path, {"demo/libdemo.so": compile_c(tmp_path / "a.so", plain)}, tag="py3-none-manylinux2014_x86_64")
    library = compile_c(tmp_path / "b.so", later, "native", f"-L{outside.parent}", "-lother")
    new = wheel(tmp_path, {"demo/libdemo.so": library}, version="2.0", tag="py3-none-manylinux_2_31_x86_64")
    messages = "\n".join(risk.message for risk in diff(old, new).risks)
    for words in ("need glibc 2.30", "from manylinux2014_x86_64 to manylinux_2_31_x86_64", "need libother.so from"):
        assert words in messages
    assert risks(new, old) == set()

    windows = {"runtimes/win-x64/native/a.txt": ""}
    wider = nupkg(tmp_path, windows | {"runtimes/linux-x64/native/libdemo.so": library}, version="2.0.0")
    assert risks(nupkg(tmp_path, windows), wider) == set()


@linux_only
def test_lost_architectures_are_reported_with_the_affected_gpus(tmp_path, cuda):
    def build(version, *codes):
        library = compile_cuda(tmp_path / "libdemo.so", cuda, *(f"-gencode=arch=compute_{code}" for code in codes))
        return wheel(tmp_path, {"demo/libdemo.so": library}, version=version, tag=f"py3-none-{LINUX}")

    old, new = build("1.0", "75,code=sm_75", "80,code=sm_80"), build("2.0", "80,code=compute_80")
    (risk,) = (risk for risk in diff(old, new).risks if risk.kind == "architecture")
    assert risk.subjects == ("sm_75", "sm_80")
    assert "It no longer runs on T4. It now needs JIT on A100, RTX 3090" in risk.message


def test_a_jump_in_size(tmp_path):
    old, new = wheel(tmp_path), wheel(tmp_path, {"demo/big.py": Path(zipfile.__file__)}, version="2.0")
    assert [risk.kind for risk in diff(old, new).risks] == ["size"]
    assert diff(old, new, max_growth="1 MB").risks == diff(new, old).risks == ()
    assert "20%" in provisor("diff", old, new, "--max-growth", "20", code=2).stderr


def test_nuget_packages(tmp_path):
    def build(version, rids, needs):
        files = {f"runtimes/{rid}/native/data.txt": version for rid in rids}
        files[f"package/services/metadata/core-properties/{version.replace('.', '')}.psmdcp"] = "<p/>"
        listing = f'<dependencies><group targetFramework="net8.0"><dependency id="M" version="{needs}"/></group></dependencies>'
        return nupkg(tmp_path, files, version=version, metadata=listing)

    found = provisor_json(
        "diff", build("1.0.0", ["linux-x64", "win-x64"], "1"), build("2.0.0", ["linux-x64"], "2"), code=1
    )
    assert [(risk["kind"], risk["subjects"]) for risk in found["risks"]] == [("platform", ["win-x64"])]
    assert (found["added"], found["removed"]) == ([], ["runtimes/win-x64/native/data.txt"])
    assert [(item["old"], item["new"]) for item in found["dependencies"]] == [("M 1 (net8.0)", "M 2 (net8.0)")]
    assert [(item["field"], item["added"]) for item in found["metadata"]] == [("version", ["2.0.0"])]


def test_folders(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    for tag in (f"cp310-cp310-{LINUX}", f"cp311-cp311-{LINUX}", f"cp312-cp312-{LINUX}", "cp311-cp311-win_amd64"):
        wheel(old, {"demo/a.py": "1\n"}, tag=tag)
    wheel(old, name="demo-gpu")
    wheel(new, {"demo/a.py": "2\n"}, version="2.0", tag=f"cp311-abi3-{LINUX}")
    both = {f"runtimes/{rid}/native/a.txt": "" for rid in ("linux-x64", "win-x64")}
    nupkg(old, both)
    nupkg(new, version="2.0.0")
    for name, path in zip(("Demo.Linux", "Demo.Windows"), both, strict=True):
        nupkg(new, {path: ""}, name=name, version="2.0.0")
    for folder, version in ((old, "1.0"), (new, "2.0")):
        write(folder, {f"notes-{version}.txt": f"{version}\n", "SHA256SUMS": version})
        with tarfile.open(folder / f"demo-{version}-linux-x86_64.tar.gz", "w:gz") as archive:
            archive.add(folder / f"notes-{version}.txt", f"demo-{version}-linux-x86_64/include/demo.h")

    assert risks(old, new) == {("package", "demo_gpu"), ("platform", "windows-x86_64"), ("python", "3.10")}
    found = provisor_json("diff", old, new, code=1)
    changed = {item["path"] for item in found["changed"]}
    assert {
        "notes-2.0.txt",
        f"demo-2.0-cp311-abi3-{LINUX}.whl/demo/a.py",
        "demo-2.0-linux-x86_64.tar.gz/demo-2.0-linux-x86_64/include/demo.h",
    } < changed
    assert "demo-1.0-cp311-cp311-win_amd64.whl" in found["removed"]
    assert "SHA256SUMS" not in json.dumps(found)
    assert not provisor_json("diff", old, shutil.copytree(old, tmp_path / "copy"))["differs"]


def test_bad_input(tmp_path):
    good, cut = wheel(tmp_path), wheel(tmp_path, version="2.0")
    cut.write_bytes(cut.read_bytes()[:100])
    assert "cut short" in provisor("diff", good, cut, code=1).stderr
    assert "cut short" in provisor("diff", cut, good, code=1).stderr
    assert "not of one kind" in provisor("diff", good, nupkg(tmp_path), code=2).stderr
    assert "name==version" in provisor("diff", good, tmp_path / "none.whl", code=2).stderr
    before = good.read_bytes()
    assert "report.html" in provisor("diff", "--html", good, good, good, code=2).stderr
    assert good.read_bytes() == before


def test_a_package_cannot_command_the_terminal_or_the_ci_system(tmp_path):
    text = "::error::kept\n##vso[task.complete]\n"
    old = wheel(tmp_path, {"demo/a.txt": text})
    new = wheel(tmp_path, {"demo/a.txt": text + "\x1b[2J\n", "demo/\x1b[2J\n::error::x": ""}, version="2.0")
    shown = provisor("diff", old, new, code=1).stdout
    assert "error::kept" in shown
    assert "\x1b" not in shown
    assert "##vso[" not in shown
    assert not [line for line in shown.splitlines() if line.strip().startswith("::")]


@pytest.mark.slow
def test_onnxruntime_moved_to_cuda_12_and_changed_its_architectures():
    found = provisor_json("diff", *(corpus.fetch(f"onnxruntime_gpu-{v}-") for v in ("1.17.0", "1.23.0")), code=1)
    said = {risk["kind"]: risk for risk in found["risks"]}
    assert "from CUDA 11 to CUDA 12" in said["floor"]["message"]
    assert {"sm_52", "sm_61", "compute_80"} < set(said["architecture"]["subjects"])
    assert "no longer runs on B200" in said["architecture"]["message"]
    (cuda,) = (item for item in found["binaries"] if item["path"].endswith("providers_cuda.so"))
    assert cuda["old"]["sass"] == ["52", "60", "61", "70", "75", "80"]
    assert (cuda["new"]["sass"], cuda["new"]["ptx"]) == (["60", "70", "75", "80", "86", "90a"], ["90a"])
    assert "libcudart.so.11.0" in cuda["old"]["needs"]
    assert "libcudart.so.12" in cuda["new"]["needs"]


@linux_only
def test_no_symbol_of_a_static_cxx_runtime_is_a_loss(tmp_path):
    runtime = run("c++", "-print-file-name=libstdc++.a").stdout.strip()
    whole = ("-Wl,--whole-archive", runtime, "-Wl,--no-whole-archive")
    old, new = (
        wheel(tmp_path, {"demo/liba.so": library, "demo/a.h": ""}, version=version, tag=f"py3-none-{LINUX}")
        for version, library in (
            ("1", compile_c(tmp_path / "old.so", TWO, "native", *whole)),
            ("2", compile_c(tmp_path / "new.so", ONE)),
        )
    )
    assert any(name.startswith("_ZGTt") for name in diff(old, new).packages[0].binaries[0].lost_symbols)
    assert risks(old, new) == {("symbol", "dropped")}
