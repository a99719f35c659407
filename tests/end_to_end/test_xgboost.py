"""XGBoost 3.4.1 from its unmodified source distribution, held against what its makers published."""

import re
import tarfile
import zipfile
from email import message_from_bytes

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kit import (
    EXAMPLES,
    ROOT,
    clean_python,
    evaluate,
    linux_only,
    members,
    only,
    provisor,
    provisor_json,
    run,
    snapshot,
)
from kit.downloads import cuda_wheels, from_conda_forge, from_pypi, unpacked_sdist

MANIFEST = EXAMPLES / "xgboost/provisor.yaml"
SDIST = ("xgboost-3.4.1.tar.gz", "6968a4c71efdfa859df0dfcad0d99211c95c28c4ffd6aecff46efff77d18026a")
# Every wheel of the release. Of xgboost-cu13, PyPI has only a source distribution, which holds nothing but metadata.
PUBLISHED = {
    "xgboost-3.4.1-py3-none-macosx_10_15_x86_64.whl": "1ea15f15f661825b6a67d87674fb9604a1abb38dd0d4c5cf0486fc85f5203e83",
    "xgboost-3.4.1-py3-none-macosx_12_0_arm64.whl": "a7afd7dbace0951c93aa85ffe046e54bc40893f5b51cd3e7991eb157bf9c7c7c",
    "xgboost-3.4.1-py3-none-manylinux_2_28_aarch64.whl": "7faaf99de26719c22bfae883a02bd56b5a3c2203122616e563cc72b7191b5c96",
    "xgboost-3.4.1-py3-none-manylinux_2_28_x86_64.whl": "6adf2afa396da2ae8ed30295b50b99d4712eed9a6e0ce6cfe069290e4335e51f",
    "xgboost-3.4.1-py3-none-win_amd64.whl": "2d30fa513673101f542fdcbd18f30c8f96c064046f798635ac08663e9969f81b",
    "xgboost-3.4.1-py3-none-win_arm64.whl": "e9312b30e5679d27c1d8b9ee97e092b964d960a672d5d406d9fb3cd0845c9797",
    "xgboost_cpu-3.4.1-py3-none-manylinux_2_28_aarch64.whl": "47b81860b18056f9425b34fe2905343bc7ee0118122ae09cf2e31c305ed49877",
    "xgboost_cpu-3.4.1-py3-none-manylinux_2_28_x86_64.whl": "1f16331f5c6beb2b40fbd4bf2834333062d93c9eb38b76186a5c206841dc1809",
    "xgboost_cpu-3.4.1-py3-none-win_amd64.whl": "ceb0f7c786511e1876df6ca83a6f837a3187159bde51d8dcc5cdf5e2de76e366",
    "xgboost_cpu-3.4.1-py3-none-win_arm64.whl": "24347f435ba6e9919c9102684f8b353bf43d9951184ef0e71b148673ed14306d",
    "xgboost_cu12-3.4.1-py3-none-manylinux_2_28_aarch64.whl": "cac1791104d3156f6e4e712a43efb9efd71ff6760c4d7600d446c67c58a08ee0",
    "xgboost_cu12-3.4.1-py3-none-manylinux_2_28_x86_64.whl": "d705ef627779d4c5fcbc5fe4b565c392fbb45ea304c353a03fccac5ec31812e4",
    "xgboost_cu13-3.4.1.tar.gz": "d9848e48a9b7756135a6e32edefaa85cdf2f23cd186030d8330d3bcaa11f3528",
}
CPU_WHEEL = "xgboost_cpu-3.4.1-py3-none-manylinux_2_28_x86_64.whl"
CUDA_WHEEL = "xgboost-3.4.1-py3-none-manylinux_2_28_x86_64.whl"
TRAIN = """
    import numpy, xgboost
    x = numpy.random.default_rng(0).random((500, 2))
    y = x[:, 0] > x[:, 1]
    model = xgboost.train({"objective": "binary:logistic", "device": "%s"}, xgboost.DMatrix(x, y), 50)
    accurate = ((model.predict(xgboost.DMatrix(x)) > 0.5) == y).mean() > 0.95
    print(xgboost.__version__, accurate, *(xgboost.build_info()[name] for name in ("USE_OPENMP", "USE_CUDA", "USE_NCCL")))
"""


def published(file):
    return from_pypi(file, PUBLISHED[file])


def metadata_of(path):
    if path.suffix == ".whl":
        with zipfile.ZipFile(path) as archive:
            return message_from_bytes(archive.read(next(n for n in archive.namelist() if n.endswith("/METADATA"))))
    with tarfile.open(path) as archive:
        return message_from_bytes(archive.extractfile(f"{path.name.removesuffix('.tar.gz')}/PKG-INFO").read())


def required(texts):
    return {Requirement(text) for text in texts if "extra ==" not in text}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return unpacked_sdist(*SDIST, tmp_path_factory.mktemp("xgboost"))


def test_xgboost_plans_the_published_wheels(source):
    theirs = {}
    for file in PUBLISHED:
        fields = metadata_of(published(file))
        tag = file.removesuffix(".whl").split("-", 2)[2] if file.endswith(".whl") else "py3-none-any"
        facts = (fields["Version"], fields["Requires-Python"], required(fields.get_all("Requires-Dist")))
        theirs[canonicalize_name(fields["Name"]), tag] = facts
    cells = provisor_json("plan", source, "--manifest", MANIFEST)["cells"]
    ours = [
        (
            (item["name"], f"py3-{item['abi']}-{item['platform_tag']}"),
            (item["version"], item["requires_python"], required(item["requires"])),
        )
        for cell in cells
        for item in cell["artifacts"]
    ]
    assert (dict(ours), len(ours)) == (theirs, 13)
    assert len(MANIFEST.read_text().splitlines()) < 80


def test_xgboost_pull_requests_compile_one_architecture(source):
    cells = provisor_json("plan", source, "--manifest", MANIFEST, "--pipeline", "pull-request")["cells"]
    assert {tuple(cell["architectures"]) for cell in cells if cell["cuda"]} == {("75+ptx",)}


def test_xgboost_published_wheels_meet_the_manifest(source):
    files = [published(file) for file in PUBLISHED if "macosx" in file or "_cpu" in file]
    report = provisor_json("validate", *files, "--manifest", MANIFEST, cwd=source, code=None)
    assert [item for item in report["findings"] if item["rule"].startswith(("plan-", "release-version"))] == []


def test_the_source_names_no_real_project():
    files = [path for path in (ROOT / "src/provisor").rglob("*") if path.is_file() and path.suffix != ".pyc"]
    assert [path for path in files if re.search(b"xgboost|ctranslate", path.read_bytes(), re.IGNORECASE)] == []


def build(source, tmp_path, *flags, **settings):
    before = snapshot(source)
    folders = ["--build-dir", tmp_path / "build", "--out", tmp_path / "dist"]
    provisor("build", source, "--manifest", MANIFEST, "--wheel", "--use_cache", *folders, *flags, **settings)
    assert snapshot(source) == before
    return tmp_path / "dist"


def assert_nothing_is_lost(theirs, ours):
    diff = provisor_json("diff", theirs, ours, code=1)
    # Each tool's bill of materials has that tool's name.
    assert [path.rpartition("/")[2] for path in diff["removed"]] == ["auditwheel.cdx.json"]
    assert [item["path"] for item in diff["changed"] if item["path"].endswith(".py")] == []
    (library,) = (item for item in diff["binaries"] if item["path"] == "xgboost/lib/libxgboost.so")
    assert [name for name in library["lost_symbols"] if not name.startswith("_")] == []  # The C API.
    assert [risk["message"] for risk in diff["risks"] if risk["kind"] in ("symbol", "library", "floor")] == []


@pytest.mark.slow
@linux_only
def test_xgboost_cpu_wheel_trains_a_model_and_loses_nothing(source, tmp_path):
    wheel = only(build(source, tmp_path, "--flavor", "cpu"), "*.whl")
    assert wheel.name == CPU_WHEEL
    assert "manylinux_2_2" in run("auditwheel", "show", wheel).stdout
    python = clean_python(tmp_path / "env", wheel, python=from_conda_forge("python=3.12") / "bin/python3")
    assert evaluate(python, TRAIN % "cpu") == "3.4.1 True True False False"
    assert_nothing_is_lost(published(CPU_WHEEL), wheel)
    assert wheel.stat().st_size < 1.2 * published(CPU_WHEEL).stat().st_size
    ours, theirs = metadata_of(wheel), metadata_of(published(CPU_WHEEL))
    assert ours.get_payload().strip() == theirs.get_payload().strip()
    assert set(map(Requirement, ours.get_all("Requires-Dist"))) == set(
        map(Requirement, theirs.get_all("Requires-Dist"))
    )


@pytest.mark.slow
@linux_only
def test_xgboost_cuda_wheel_and_its_alias_install_and_train(source, cuda, has_gpu, tmp_path):
    dist = build(source, tmp_path, "--flavor", "cu13", "--pipeline", "pull-request", env=cuda)
    assert sorted(path.name for path in dist.iterdir()) == [CUDA_WHEEL, "xgboost_cu13-3.4.1-py3-none-any.whl"]
    assert not any("nccl" in name for name in members(dist / CUDA_WHEEL))
    python = from_conda_forge("python=3.12") / "bin/python3"
    python = clean_python(tmp_path / "env", *dist.iterdir(), python=python)
    assert evaluate(python, TRAIN % ("cuda" if has_gpu else "cpu")) == "3.4.1 True True True True"
    library = only(tmp_path, "env/lib/*/site-packages/xgboost/lib/libxgboost.so")
    listing = run(cuda_wheels() / "nvidia/cu13/bin/cuobjdump", "-lelf", "-lptx", library).stdout
    assert set(re.findall(r"sm_\d+\.\w+", listing)) == {"sm_75.cubin", "sm_75.ptx"}
    assert_nothing_is_lost(published(CUDA_WHEEL), dist / CUDA_WHEEL)
