import sysconfig

import pytest

from kit import downloads, linux_only
from kit.compilers import compile_c
from kit.packages import LINUX, said, wheel

pytestmark = linux_only

SOURCE = """
    #include <numpy/arrayobject.h>
    PyMODINIT_FUNC PyInit_ext(void) { import_array(); return 0; }
"""


@pytest.fixture(scope="module")
def modules(tmp_path_factory):
    """The same module, compiled with the headers of each major version."""
    folder, built = tmp_path_factory.mktemp("numpy"), {}
    for major, version, core in ((1, "1.26.4", "core"), (2, "2.3.3", "_core")):
        # The headers are the same for every Python, and NumPy 1 has no wheel for a recent one.
        site = downloads.site_with(f"numpy=={version}", "--python-version=3.11")
        includes = (f"-I{site}/numpy/{core}/include", f"-I{sysconfig.get_path('include')}")
        built[major] = compile_c(folder / f"{major}.so", SOURCE, "native", "-O2", *includes)
    return built


def check(folder, files, *requirements, python="cp311-cp311"):
    metadata = "".join(f"Requires-Dist: {text}\n" for text in requirements)
    return said("numpy-abi", wheel(folder, files, tag=f"{python}-{LINUX}", metadata=metadata))


@pytest.mark.parametrize(
    ("requirements", "python", "severity"),
    [
        (["numpy>=1.7"], "cp311-cp311", "error"),
        (["NumPy"], "cp39-cp39", "error"),
        (["numpy<2.1"], "cp311-cp311", "error"),
        (["numpy==2.3.5"], "cp311-cp311", "error"),
        (["numpy"], "cp38-abi3", "error"),
        (["numpy"], "cp38-cp38", ""),
        (["numpy<2"], "cp311-cp311", ""),
        (["numpy~=1.24"], "cp311-cp311", ""),
        (["numpy<2.0.0.dev0"], "cp311-cp311", ""),
        (["numpy>=1.7", "numpy<2"], "cp311-cp311", ""),
        (["numpy<2; python_version<'3.12'", "numpy; python_version>='3.12'"], "cp311-cp311", ""),
        (["numpy<2; python_version<'3.12'", "numpy; python_version>='3.12'"], "cp311-abi3", "error"),
        (["numpy", "numpy<2; sys_platform=='linux' and platform_machine=='x86_64'"], "cp311-cp311", ""),
        (["numpy", "numpy<2; sys_platform=='win32'"], "cp311-cp311", "error"),
        (["numpy<2", "numpy; extra=='test'"], "cp311-cp311", ""),
        (["numpy; extra=='arrays'"], "cp311-cp311", "warning"),
        (["numpy<2; extra=='arrays'"], "cp311-cp311", ""),
        ([], "cp311-cp311", "warning"),
    ],
)
def test_the_requirement_decides(tmp_path, modules, requirements, python, severity):
    assert check(tmp_path, {"demo/ext.so": modules[1]}, *requirements, python=python).partition(":")[0] == severity
    assert check(tmp_path, {"demo/ext.so": modules[2]}, *requirements, python=python) == ""


def test_a_build_for_each_major_version(tmp_path, modules):
    assert check(tmp_path, {"demo/np1/ext.so": modules[1], "demo/np2/ext.so": modules[2]}, "numpy") == ""
    mixed = check(tmp_path, {"demo/old/ext.so": modules[1], "demo/ext.so": modules[2]}, "numpy")
    assert mixed.startswith("warning: demo/old/ext.so")


def test_a_binding_library_that_names_numpys_modules_is_not_built_against_it(tmp_path):
    source = """
        void *PyCapsule_GetPointer(const void *, const void *);
        void *PyInit_ext(void) { return PyCapsule_GetPointer("numpy.core.multiarray", "_ARRAY_API"); }
    """
    assert check(tmp_path, {"demo/ext.so": compile_c(tmp_path / "ext.so", source)}, "numpy") == ""
