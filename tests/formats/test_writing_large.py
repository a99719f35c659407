"""Archives that need Zip64, given to the executables that users will give them to."""

import random
import shutil
import sys
import zipfile

import pytest

from kit import linux_only, run
from kit.dotnet import run_consumer
from provisor.formats.deflating import PIECE
from provisor.formats.wheel import WheelName, write_wheel
from provisor.formats.writing import write_tar
from provisor.packages.nuget.nupkg import write_nupkg
from provisor.support.files import sha256_of

pytestmark = [pytest.mark.slow, linux_only]

NUSPEC = b"""<package xmlns="http://schemas.microsoft.com/packaging/2013/05/nuspec.xsd"><metadata>
<id>Big</id><version>1.0.0</version><authors>Us</authors><description>Big</description></metadata></package>"""


@pytest.fixture(scope="module", params=["large-member", "large-archive", "many-members"])
def files(request, tmp_path_factory):
    """In each, a last small member lies past the limit."""
    path = tmp_path_factory.mktemp("input") / "library"
    with path.open("wb") as file:
        if request.param == "large-member":
            file.seek(2**32)
        file.write(random.Random(0).randbytes(32 * PIECE if request.param == "large-archive" else 10))
    count = {"large-member": 1, "large-archive": 65, "many-members": 66_000}[request.param]
    yield {f"big/{number // 1000}/{number}.bin": path for number in range(count)} | {"big/last.txt": b"the end"}
    path.unlink()


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.setenv("PROVISOR_CACHE_DIR", str(tmp_path / "cache"))
    yield tmp_path
    shutil.rmtree(tmp_path)


def assert_is_past_a_limit(archive):
    with zipfile.ZipFile(archive) as opened:
        infos = opened.infolist()
    assert len(infos) > 65_535 or max(max(info.file_size, info.header_offset) for info in infos) > 2**32


def assert_unpacked(folder, files):
    assert sum(path.is_file() for path in (folder / "big").rglob("*")) == len(files)
    *_, name, last = files
    assert sha256_of(folder / name) == sha256_of(files[name])
    assert (folder / last).read_bytes() == files[last]
    shutil.rmtree(folder)


def test_unzip_pip_and_uv_take_the_wheel(files, work):
    about = {
        "big-1.0.dist-info/METADATA": b"Metadata-Version: 2.4\nName: big\nVersion: 1.0\n",
        "big-1.0.dist-info/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    wheel = write_wheel(work, WheelName("big", "1.0", ("py3",), ("none",), ("any",)), files | about, 0)
    assert_is_past_a_limit(wheel)
    assert "No errors" in run("unzip", "-tq", wheel).stdout
    options = ["install", "--no-index", "--target", work / "site", wheel]
    run(sys.executable, "-m", "pip", *options, "--no-compile", env={"TMPDIR": work})
    assert_unpacked(work / "site", files)
    run(sys.executable, "-m", "uv", "pip", *options, "--no-cache", "-p", sys.executable, env={"TMPDIR": work})
    assert_unpacked(work / "site", files)


def test_dotnet_restores_the_package(files, work, dotnet):
    package = write_nupkg(work / "feed", "Big", "1.0.0", files | {"Big.nuspec": NUSPEC}, 0)
    assert_is_past_a_limit(package)
    assert run_consumer(work / "app", dotnet, work / "feed", {"Big": "1.0.0"}, 'Console.Write("ran");') == "ran"
    assert_unpacked(work / "app-packages/big/1.0.0", files)


def test_tar_reads_the_tarball(files, work):
    write_tar(work / "big.tar.gz", files, {}, 0)
    assert run("tar", "-xzOf", work / "big.tar.gz", "big/last.txt").stdout == "the end"
