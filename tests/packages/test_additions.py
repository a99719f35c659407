"""What projects that come from scikit-build-core rely on."""

from kit import linux_only, members, only, provisor, small_project, write
from provisor.cmake.variables import CMakeSearchPaths, read_search_paths


@linux_only
def test_files_are_added_and_written_and_ctest_can_be_left_out(tmp_path):
    manifest = """
        cmake: {test: false}
        wheel:
          abi: none
          install-dir: demo
          files: {demo/data: assets, demo/NOTES: notes.txt}
          generate: {demo/_version.py: "version = '{version}'; other = {1: 2}"}
    """
    cmake = "enable_testing()\nadd_test(NAME fails COMMAND ${CMAKE_COMMAND} -E false)"
    files = {"assets/a/b.txt": "b", "notes.txt": "n", "demo/_version.py": "stale"}
    provisor("build", small_project(tmp_path, manifest, cmake, files), "--wheel")
    packed = members(only(tmp_path, "dist/*.whl"))
    assert (packed["demo/data/a/b.txt"], packed["demo/NOTES"]) == (b"b", b"n")
    assert packed["demo/_version.py"] == b"version = '1.0.0'; other = {1: 2}"


def test_build_requirements_offer_folders_to_cmake(tmp_path):
    points = "[cmake.module]\nany = a.cmake\n[cmake.prefix]\nany = a\ngone = b\n[cmake.root]\nMyLib = a.cmake\n"
    files = {"a-1.dist-info/entry_points.txt": points, "a/cmake/A.cmake": "", "c-1.dist-info/entry_points.txt": "?"}
    write(tmp_path, {**files, "skbuild/resources/cmake/FindCython.cmake": ""})
    assert read_search_paths(tmp_path) == CMakeSearchPaths(
        ("a/cmake", "skbuild/resources/cmake"), ("a",), {"MyLib": "a/cmake"}
    )
