"""ONNX Runtime 1.21.0, as a checkout that builds without GitHub.

Its sources and those of its dependencies are Debian's. `prepare_checkout` adds what they need to the example's manifest.
"""

import re
import shutil
import tarfile
import zipfile
from pathlib import Path

from ruamel.yaml import YAML

from kit import EXAMPLES, write
from kit.downloads import from_conda_forge, from_debian, from_pypi

MANIFEST = EXAMPLES / "onnxruntime/provisor.yaml"
SOURCES = (
    "o/onnxruntime/onnxruntime_1.21.0+dfsg.orig.tar.xz",
    "32df1f82bd6b07b18372c0f387133214905cbde7a586b3ad83f0ed0075f80273",
)
# By the name that ONNX Runtime declares to FetchContent.
DEPENDENCIES = {
    "abseil_cpp": (
        "a/abseil/abseil_20240722.0.orig.tar.gz",
        "df6d1f5ef540725f3851201176a60486aab332410788465c9877910bb471c34a",
    ),
    "date": (
        "h/howardhinnant-date/howardhinnant-date_3.0.3+ds.orig.tar.xz",
        "8c3a3ec7721f0c81601fa823314063d1a73afc1067a3c8da0afddd5da4f6ddf2",
    ),
    "dlpack": ("d/dlpack/dlpack_1.0.orig.tar.gz", "f8cfdcb634ff3cf0e3d9a3426e019e1c6469780a3b0020c9bc4ecc09cf9abcb1"),
    "eigen": ("e/eigen3/eigen3_3.4.0.orig.tar.bz2", "b4c198460eba6f28d34894e3a5710998818515104d6e74e5cc331ce31e46e626"),
    "flatbuffers": (
        "f/flatbuffers/flatbuffers_23.5.26+dfsg.orig.tar.xz",
        "0d309fd2c47bbbebd450e68d1419c336d53d1b8f5ce47e1f1f7f28f452fc6f3b",
    ),
    "gsl": ("m/ms-gsl/ms-gsl_4.0.0.orig.tar.gz", "f0e32cb10654fea91ad56bde89170d78cfbf4363ee0b01d8f097de2ba49f6ce9"),
    "nlohmann_json": (
        "n/nlohmann-json3/nlohmann-json3_3.11.3.orig.tar.gz",
        "0d8ef5af7f9794e3263480193c491549b2ba6cc74bb018906202ada498a79406",
    ),
    "onnx": ("o/onnx/onnx_1.17.0.orig.tar.gz", "8d5e983c36037003615e5a02d36b18fc286541bf52de1a78f6cf9f32005a820e"),
    "protobuf": (
        "p/protobuf/protobuf_3.21.12.orig.tar.gz",
        "930c2c3b5ecc6c9c12615cf5ad93f1cd6e12d0aba862b572e076259970ac3a53",
    ),
    "pytorch_cpuinfo": (
        "c/cpuinfo/cpuinfo_0.0~git20250327.39ea79a.orig.tar.xz",
        "2a10028948f7f0663c56cc34405484391ee3d7ccdf09fe51d73897937b99d9d4",
    ),
    "re2": ("r/re2/re2_20240702.orig.tar.gz", "eb2df807c781601c14a260a507a5bb4509be1ee626024cb45acbd57cb9d4032b"),
    "safeint": (
        "s/safeint/safeint_3.0.28a+dfsg.orig.tar.xz",
        "1452fb53eaa0076ac2035d914be9be1f92f8b67746a9b53a084a0649d8e0efe5",
    ),
}
CUDA_DEPENDENCIES = {
    "cutlass": (
        "nvidia_cutlass-3.5.1.0-py3-none-any.whl",
        "cb90ec9fec86504c1602175fa8a96756e9502884b6aac62a03f814e6b1bb35f1",
    ),
    "cudnn_frontend": (
        "nvidia_cudnn_frontend-1.7.0-cp311-cp311-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl",
        "e7c4acc44d79cfbdc7ac400c70251e45cdde6b4d45835874053bbb3e7460ee01",
    ),
}
TAG = "cp311-cp311-manylinux_2_27_x86_64.manylinux_2_28_x86_64"
PUBLISHED = {
    "onnxruntime": "8a5d09815a9e209fa0cb20c2985b34ab4daeba7aea94d0f96b8751eb10403201",
    "onnxruntime_gpu": "e90a43d9d5449057fcc01298cec03b56b4a3effdc3c24dcaba3ba130527891e4",
}
_CUDNN_FRONTEND_PATCH = """
    --- /dev/null
    +++ b/CMakeLists.txt
    @@ -0,0 +1,2 @@
    +add_library(cudnn_frontend INTERFACE)
    +target_include_directories(cudnn_frontend INTERFACE include)
"""
# The managed project's NuGet dependencies are not at hand. .NET Standard 2.1 has what it uses of them.
_NO_PACKAGE_REFERENCES = '<Project><ItemGroup><PackageReference Remove="@(PackageReference)" /></ItemGroup></Project>'
_COMPILE_STAND_IN = r"""
    #!/bin/bash
    # Writes an empty object, unless $REAL_SOURCES matches. Those are compiled, for the architecture 80 only.
    if [[ -n $REAL_SOURCES && $* =~ $REAL_SOURCES ]]; then
      words=()
      for word; do [[ $word == *--generate-code* && $word != *compute_80* ]] || words+=("$word"); done
      exec "${words[@]}"
    fi
    while (($#)); do
      case $1 in -o) object=$2 ;; -MF) dependencies=$2 ;; esac
      shift
    done
    : >"$object"
    [[ -z $dependencies ]] || echo "$object:" >"$dependencies"
"""
_LINK_STAND_IN = r"""
    #!/bin/bash
    # Copies the published binary that has the name of the one to link. A tool that is not shipped becomes a line of text.
    while (($#)); do
      [[ $1 == -o ]] && output=$2
      shift
    done
    published=$(dirname "$0")/published/$(basename "$output")
    if [[ -f $published ]]; then cp "$published" "$output"; else echo stand-in >"$output"; fi
"""


def published_wheel(name):
    return from_pypi(f"{name}-1.21.0-{TAG}.whl", PUBLISHED[name])


def prepare_checkout(folder):
    with tarfile.open(from_debian(*SOURCES)) as archive:
        archive.extractall(folder.with_name("unpacked"), filter="data")
    (top,) = folder.with_name("unpacked").iterdir()
    shutil.move(top, folder)
    # Debian removes the three sample models.
    with zipfile.ZipFile(published_wheel("onnxruntime")) as wheel:
        models = [name for name in wheel.namelist() if name.endswith(".onnx")]
        write(folder / "onnxruntime/python/datasets", {Path(name).name: wheel.read(name) for name in models})
    # Debian's Eigen is 3.4.0, which is older than the commit that ONNX Runtime pins and lacks this overload.
    kernel = folder / "onnxruntime/core/providers/cpu/math/element_wise_ops.cc"
    kernel.write_text(re.sub(r"template (min|max)<Eigen::PropagateNaN>", r"\1", kernel.read_text()))
    boost = from_conda_forge("libboost-headers=1.85")
    write(
        folder / "offline",
        {
            "mp11/CMakeLists.txt": f"""
                add_library(mp11 INTERFACE)
                add_library(Boost::mp11 ALIAS mp11)
                target_include_directories(mp11 SYSTEM INTERFACE "{boost.as_posix()}/include")
            """,
            "utf8_range/README": "Protobuf 21 does not use utf8_range, so any folder will do.",
            "no-packages.targets": _NO_PACKAGE_REFERENCES,
            "cudnn_frontend.patch": _CUDNN_FRONTEND_PATCH,
        },
    )
    write_manifest(folder)
    return folder


def write_manifest(folder):
    """Write the example's manifest, with the dependencies that an ordinary checkout downloads from GitHub."""

    def describe(path, sha256, **more):
        return {"url": path.as_uri(), "sha256": sha256, "fetch-content": True, **more}

    native = {name: describe(from_debian(*pin), pin[1]) for name, pin in DEPENDENCIES.items()}
    native["onnx"]["patches"] = ["cmake/patches/onnx/onnx.patch"]
    native["gsl"]["patches"] = ["cmake/patches/gsl/1064.patch"]
    for_cuda = {name: describe(from_pypi(*pin), pin[1]) for name, pin in CUDA_DEPENDENCIES.items()}
    for_cuda["cutlass"]["source"] = "cutlass_library/source"
    for_cuda["cudnn_frontend"]["patches"] = ["offline/cudnn_frontend.patch"]
    defines = {
        "FETCHCONTENT_FULLY_DISCONNECTED": True,
        "onnxruntime_BUILD_UNIT_TESTS": False,
        "FETCHCONTENT_SOURCE_DIR_MP11": {"fill": "{project}/offline/mp11"},
        "FETCHCONTENT_SOURCE_DIR_UTF8_RANGE": {"fill": "{project}/offline/utf8_range"},
        "ONNX_CUSTOM_PROTOC_EXECUTABLE": str(from_conda_forge("libprotobuf=3.21.12") / "bin/protoc"),
        # With the release's own -O3, compiling takes three times as long.
        **{f"CMAKE_{language}_FLAGS_RELEASE": "-O0 -DNDEBUG -w" for language in ("C", "CXX")},
    }
    yaml = YAML()
    manifest = yaml.load(MANIFEST)
    manifest["native"] = native
    manifest["providers"]["cuda"]["native"] = for_cuda
    manifest["cmake"]["defines"].update(defines)
    manifest["nuget"]["managed"]["properties"].update(
        BaseTargets="netstandard2.1",
        DirectoryBuildTargetsPath={"fill": "{project}/offline/no-packages.targets"},
        RestoreSources={"fill": "{project}/offline"},
    )
    yaml.dump(manifest, folder / "provisor.yaml")


def write_stand_ins(folder, name):
    """Return the defines with which nothing is compiled, and each link gives a binary of the published wheel."""
    with zipfile.ZipFile(published_wheel(name)) as wheel:
        for member in (member for member in wheel.namelist() if ".so" in member):
            write(folder / "published", {re.sub(r"\.cpython-[\w-]+", "", Path(member).name): wheel.read(member)})
    write(folder, {"compile": _COMPILE_STAND_IN, "link": _LINK_STAND_IN})
    for script in ("compile", "link"):
        (folder / script).chmod(0o755)
    return [
        *(f"-DCMAKE_{language}_COMPILER_LAUNCHER={folder / 'compile'}" for language in ("C", "CXX", "CUDA")),
        *(f"-DCMAKE_{language}_LINKER_LAUNCHER={folder / 'link'}" for language in ("C", "CXX")),
        f"-DCMAKE_CUDA_CREATE_SHARED_MODULE={folder / 'link'} -o <TARGET>",  # CUDA has no such launcher before CMake 4.1.
    ]
