"""Projects that we did not write, from their unmodified source distributions."""

import re
from collections import Counter
from email import message_from_bytes

import pytest

from kit import EXAMPLES, clean_python, evaluate, linux_only, members, only, provisor, run, snapshot
from kit.dotnet import run_consumer
from kit.downloads import cuda_wheels, from_conda_forge, unpacked_sdist

pytestmark = linux_only

SOXR = ("soxr-1.2.0.tar.gz", "e48aa895fe907029c83b0c3b3e711514d99fc70caf5cb30e85f932b797fefeef")
LIGHTGBM = ("lightgbm-4.7.0.tar.gz", "f8e20f682c9aabd000bcf4a7ed8aa6f473c1adfecccae34ec24e823d156f4af0")
TRAIN = """
    import numpy, lightgbm
    x = numpy.random.default_rng(0).random((500, 2))
    y = x[:, 0] > x[:, 1]
    model = lightgbm.train({"objective": "binary", "verbose": -1}, lightgbm.Dataset(x, y), 50)
    print(lightgbm.__version__, ((model.predict(x) > 0.5) == y).mean() > 0.95)
"""


def test_soxr_passes_its_own_test_suite(tmp_path):
    source = unpacked_sdist(*SOXR, tmp_path)
    before = snapshot(source)
    folders = ["--build-dir", tmp_path / "build", "--out", tmp_path / "dist"]
    provisor("build", source, "--manifest", EXAMPLES / "soxr/provisor.yaml", "--wheel", *folders)

    assert snapshot(source) == before
    wheel = only(tmp_path / "dist", "soxr-1.2.0-cp3*-manylinux_*.whl")
    assert "soxr-1.2.0.dist-info/licenses/LICENSE-libsoxr.txt" in members(wheel)  # By SKBUILD_METADATA_DIR.
    ours = message_from_bytes(members(wheel)["soxr-1.2.0.dist-info/METADATA"])
    theirs = message_from_bytes((source / "PKG-INFO").read_bytes())
    for field in ("Name", "Version", "Summary", "Requires-Python", "Requires-Dist", "Classifier", "Project-URL"):
        assert ours.get_all(field) == theirs.get_all(field)
    python = clean_python(tmp_path / "env", f"{wheel}[test]")
    result = run(python, "-m", "pytest", "-q", "-p", "no:cacheprovider", source / "tests", cwd=tmp_path)
    assert " passed" in result.stdout.splitlines()[-1]


@pytest.fixture(scope="module")
def lightgbm(tmp_path_factory):
    """Runs `provisor build` on one copy of the sources, which the flavors share."""
    source = unpacked_sdist(*LIGHTGBM, tmp_path_factory.mktemp("lightgbm"))

    def build(*args, **settings):
        provisor("build", source, "--manifest", EXAMPLES / "lightgbm/provisor.yaml", *args, **settings)
        return source / "dist"

    return build


@pytest.mark.slow
def test_lightgbm_cpu_wheel_trains_a_model(lightgbm, tmp_path):
    wheel = only(lightgbm("--wheel"), "lightgbm-4.7.0-py3-none-manylinux_*.whl")
    assert any(name.startswith("lightgbm.libs/libgomp-") for name in members(wheel))
    assert evaluate(clean_python(tmp_path / "env", wheel), TRAIN) == "4.7.0 True"


@pytest.mark.slow
def test_lightgbm_nuget_package_builds_a_dataset(lightgbm, dotnet, tmp_path):
    feed = lightgbm("--nuget")
    assert "build/native/include/LightGBM/c_api.h" in members(feed / "LightGBM.4.7.0.nupkg")
    program = """
        using System.Runtime.InteropServices;
        var values = Enumerable.Range(0, 60).Select(n => (double)n).ToArray();
        LGBM_DatasetCreateFromMat(values, 1, 30, 2, 1, "verbose=-1", IntPtr.Zero, out var data);
        LGBM_DatasetGetNumData(data, out var rows);
        Console.WriteLine(rows);
        [DllImport("lib_lightgbm")] static extern int LGBM_DatasetCreateFromMat(
            double[] data, int type, int rows, int columns, int rowMajor, string options, IntPtr like, out IntPtr made);
        [DllImport("lib_lightgbm")] static extern int LGBM_DatasetGetNumData(IntPtr data, out int rows);
    """
    assert run_consumer(tmp_path / "app", dotnet, feed, {"LightGBM": "4.7.0"}, program) == "30"


@pytest.mark.slow
def test_lightgbm_cuda_wheel_has_gpu_code_and_leaves_the_cpu_flavor_alone(lightgbm, cuda, tmp_path):
    cpu_wheel = only(lightgbm("--wheel"), "lightgbm-4.7.0-*.whl").read_bytes()
    wheel = only(lightgbm("--wheel", "--use_cuda", env=cuda), "lightgbm_cuda-4.7.0-*.whl")

    assert not any("nccl" in name for name in members(wheel))
    python = clean_python(tmp_path / "env", f"{wheel}[cuda]")
    assert evaluate(python, TRAIN) == "4.7.0 True"
    library = only(tmp_path, "env/lib/*/site-packages/lightgbm/lib/lib_lightgbm.so")
    assert "sm_80" in run(cuda_wheels() / "nvidia/cu13/bin/cuobjdump", "-lelf", library).stdout
    # Both flavors link to the same file in the source folder.
    assert only(lightgbm("--wheel"), "lightgbm-4.7.0-*.whl").read_bytes() == cpu_wheel


@pytest.mark.slow
def test_soxr_is_compiled_once_for_three_pythons_and_is_portable(tmp_path):
    source = unpacked_sdist(*SOXR, tmp_path)
    pythons = {"3.12": "python=3.12", "3.13": "python=3.13", "3.14t": "python-freethreading=3.14"}
    flags = ["--manifest", EXAMPLES / "soxr/provisor.yaml", "--portable", *(f"--python={name}" for name in pythons)]
    assert "this machine's path" not in provisor("build", source, "--wheel", *flags).stderr
    compiled = Counter(re.findall(r"Building C\w* object (\S+)", only(source, "build/*/*/build.log").read_text()))
    core = {name: count for name, count in compiled.items() if "/soxr.dir/" in name}
    assert (len(core) > 5, set(core.values())) == (True, {1})
    for name, spec in pythons.items():
        wheel = only(source, f"dist/*-cp{name.replace('.', '')}-manylinux_2_28_x86_64.whl")
        python = clean_python(tmp_path / name, wheel, python=from_conda_forge(spec) / "bin/python3")
        assert evaluate(python, "import numpy, soxr; print(len(soxr.resample(numpy.ones(100), 1, 2)))") == "200"
