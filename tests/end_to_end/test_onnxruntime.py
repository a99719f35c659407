"""ONNX Runtime 1.21.0, released with examples/onnxruntime and held against what its makers published."""

import re
import struct
import tarfile
import zipfile

import pytest

from kit import ROOT, clean_python, evaluate, linux_only, members, only, provisor, provisor_json, run, write
from kit.dotnet import run_consumer
from kit.onnxruntime import MANIFEST, prepare_checkout, published_wheel, write_stand_ins

VERSION = "1.21.0"
EVERY_KIND = ("--wheel", "--nuget", "--sdk", "--python", "3.11", "--skip_submodule_sync")
KERNELS = ("generator/range_impl", "math/clip_impl", "tensor/eye_like_impl")
# The sample model mul_1 multiplies its input by 1 to 6.
RUN_IN_PYTHON = """
    import numpy, onnxruntime, onnxruntime.datasets
    session = onnxruntime.InferenceSession(onnxruntime.datasets.get_example("mul_1.onnx"))
    (result,) = session.run(None, {"X": numpy.full((3, 2), 2, numpy.float32)})
    print(onnxruntime.__version__, onnxruntime.package_name, int(result.sum()))
"""
RUN_IN_C = r"""
    #include <onnxruntime_c_api.h>
    #include <stdio.h>
    #define CALL(call) if ((status = ort->call)) return puts(ort->GetErrorMessage(status)), 1

    int main(int argc, char **argv) {
        const OrtApi *ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
        const char *in = "X", *out = "Y";
        float x[] = {2, 2, 2, 2, 2, 2}, *y, sum = 0;
        int64_t shape[] = {3, 2};
        OrtStatus *status;
        OrtEnv *env;
        OrtSessionOptions *options;
        OrtSession *session;
        OrtMemoryInfo *memory;
        OrtValue *input, *output = NULL;
        CALL(CreateEnv(ORT_LOGGING_LEVEL_ERROR, "test", &env));
        CALL(CreateSessionOptions(&options));
        CALL(CreateSession(env, argv[1], options, &session));
        CALL(CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &memory));
        CALL(CreateTensorWithDataAsOrtValue(memory, x, sizeof x, shape, 2, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &input));
        CALL(Run(session, NULL, &in, (const OrtValue *const *)&input, 1, &out, 1, &output));
        CALL(GetTensorMutableData(output, (void **)&y));
        for (int i = 0; i < 6; i++) sum += y[i];
        printf("%s %g\n", OrtGetApiBase()->GetVersionString(), sum);
    }
"""
FIND_PACKAGE = """
    cmake_minimum_required(VERSION 3.24)
    project(main C)
    find_package(onnxruntime 1.21 REQUIRED)
    add_executable(main main.c)
    target_link_libraries(main PRIVATE onnxruntime::onnxruntime)
"""
RUN_IN_CSHARP = """
    using Microsoft.ML.OnnxRuntime;
    using Microsoft.ML.OnnxRuntime.Tensors;

    using var session = new InferenceSession("%s");
    var input = new DenseTensor<float>(new float[] {2, 2, 2, 2, 2, 2}, new[] {3, 2});
    using var results = session.Run(new[] {NamedOnnxValue.CreateFromTensor("X", input)});
    Console.WriteLine($"{OrtEnv.Instance().GetVersionString()} {results[0].AsEnumerable<float>().Sum()}");
"""


def test_the_example_plans_the_published_names(tmp_path):
    write(tmp_path, {"VERSION_NUMBER": VERSION})
    cells = provisor_json("plan", tmp_path, "--manifest", MANIFEST)["cells"]
    artifacts = [item for cell in cells for item in cell["artifacts"]]
    assert {item["name"] for item in artifacts if item["kind"] == "wheel"} == {"onnxruntime", "onnxruntime-gpu"}
    assert {item["name"] for item in artifacts if item["kind"] == "nuget"} == {
        f"Microsoft.ML.OnnxRuntime{suffix}" for suffix in ("", ".Gpu", ".Managed")
    }
    assert {item["file"] for item in artifacts if item["kind"] == "sdk"} == {
        *(f"onnxruntime-linux-{name}-1.21.0.tgz" for name in ("x64", "x64-gpu", "aarch64")),
        *(f"onnxruntime-osx-{name}-1.21.0.tgz" for name in ("x86_64", "arm64")),
        *(f"onnxruntime-win-{name}-1.21.0.zip" for name in ("x64", "x64-gpu")),
    }


def test_the_source_does_not_name_the_project():
    files = [path for path in (ROOT / "src/provisor").rglob("*") if path.is_file() and path.suffix != ".pyc"]
    assert [path for path in files if re.search(b"onnxruntime", path.read_bytes(), re.IGNORECASE)] == []


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    return prepare_checkout(tmp_path_factory.mktemp("onnxruntime") / "onnxruntime")


@pytest.fixture(scope="module")
def cpu(checkout, dotnet):
    """The CPU flavor's packages. The first run compiles for about an hour, and later ones use the compiler cache."""
    provisor("build", checkout, *EVERY_KIND, "--use_cache", "--out", checkout.with_name("cpu"), env=dotnet)
    return checkout.with_name("cpu")


@pytest.fixture
def model(checkout):
    return checkout / "onnxruntime/python/datasets/mul_1.onnx"


def list_files(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name for name in archive.namelist() if not name.endswith("/") and ".dist-info/" not in name}


@pytest.mark.slow
@linux_only
def test_the_compiled_wheel_runs_a_model(cpu, tmp_path):
    python = clean_python(tmp_path / "env", only(cpu, "*.whl"))
    assert evaluate(python, RUN_IN_PYTHON) == "1.21.0 onnxruntime 42"


@pytest.mark.slow
@linux_only
def test_the_compiled_wheel_has_the_published_files(cpu):
    theirs, ours = published_wheel("onnxruntime"), only(cpu, "*.whl")
    diff = provisor_json("diff", theirs, ours, code=None)
    assert [path for path in diff["removed"] if not path.endswith(".dist-info/top_level.txt")] == []  # setuptools' own.
    assert [item["path"] for item in diff["changed"] if item["path"].endswith(".py")] == []
    assert list_files(ours) == list_files(theirs)


@pytest.mark.slow
@linux_only
def test_a_c_program_runs_against_the_sdk_archive(cpu, model, tmp_path):
    with tarfile.open(cpu / "onnxruntime-linux-x64-1.21.0.tgz") as archive:
        archive.extractall(tmp_path, filter="data")
    sdk, program = tmp_path / "onnxruntime-linux-x64-1.21.0", tmp_path / "main"
    write(tmp_path, {"main.c": RUN_IN_C})
    run(
        "cc",
        f"{program}.c",
        f"-I{sdk}/include",
        f"-L{sdk}/lib",
        "-lonnxruntime",
        f"-Wl,-rpath,{sdk}/lib",
        "-o",
        program,
    )
    assert run(program, model).stdout.strip() == "1.21.0 42"

    write(tmp_path, {"CMakeLists.txt": FIND_PACKAGE})
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={sdk}")
    run("cmake", "--build", tmp_path / "build")
    assert run(tmp_path / "build/main", model).stdout.strip() == "1.21.0 42"


@pytest.mark.slow
@linux_only
def test_a_csharp_program_runs_against_the_nuget_packages(cpu, model, dotnet, tmp_path):
    packages = {"Microsoft.ML.OnnxRuntime": VERSION}
    assert run_consumer(tmp_path / "app", dotnet, cpu, packages, RUN_IN_CSHARP % model) == "1.21.0 42"
    assert "build/native/include/onnxruntime_c_api.h" in members(cpu / "Microsoft.ML.OnnxRuntime.1.21.0.nupkg")


@pytest.mark.slow
@linux_only
def test_the_cuda_flavor_compiles_kernels_and_packs_a_stand_in(checkout, dotnet, tmp_path):
    """Only KERNELS are compiled. The binaries that are packed are a stand-in: those of the published wheel."""
    defines = write_stand_ins(tmp_path / "stand-in", "onnxruntime_gpu")
    env = {**dotnet, "REAL_SOURCES": f"providers/cuda/({'|'.join(KERNELS)})[.]cu"}
    folders = ["--build-dir", tmp_path / "build", "--out", tmp_path / "dist"]
    provisor("build", checkout, "--use_cuda", *EVERY_KIND, *folders, *defines, env=env)

    for kernel in KERNELS:
        compiled = only(tmp_path / "build", f"**/cuda/{kernel}.cu.o").read_bytes()
        assert struct.pack("<I", 0xBA55ED50) in compiled  # A fatbin's magic number.
    expected = list_files(published_wheel("onnxruntime_gpu"))
    expected.remove("onnxruntime/capi/libonnxruntime_providers_tensorrt.so")
    wheel = only(tmp_path / "dist", "onnxruntime_gpu-1.21.0-*.whl")
    assert list_files(wheel) == expected
    with zipfile.ZipFile(wheel) as archive:
        assert b"cuda_version = '12.9'" in archive.read("onnxruntime/capi/build_and_package_info.py")
    assert (tmp_path / "dist/onnxruntime-linux-x64-gpu-1.21.0.tgz").is_file()
    assert (tmp_path / "dist/Microsoft.ML.OnnxRuntime.Gpu.1.21.0.nupkg").is_file()
