import tarfile

import pytest

from kit import only, provisor, small_project, write


def test_every_packages_readme_is_in_the_sdist(tmp_path):
    manifest = """
        sdist: {exclude: [pages/]}
        providers: {cuda: {}}
        flavors:
          cpu: {readme: pages/cpu.md}
          gpu: {providers: [cuda], cuda: [13.0], by-cuda: {13: {readme: {file: pages/13.md}}}}
    """
    small_project(tmp_path, manifest, files={f"pages/{name}.md": "Text" for name in ("cpu", "13", "unused")})
    provisor("build", tmp_path, "--sdist")
    with tarfile.open(only(tmp_path, "dist/*.tar.gz")) as archive:
        assert {name.rpartition("/")[2] for name in archive.getnames() if "/pages/" in name} == {"cpu.md", "13.md"}


@pytest.mark.parametrize(
    "manifest",
    [
        "wheel: {files: {demo/data: ../outside}}",
        "wheel: {backend: {source: ../outside}}",
        f"native: {{zlib: {{url: ../outside, sha256: {'a' * 64}}}}}",
    ],
)
def test_a_path_outside_the_project_is_refused(tmp_path, manifest):
    write(tmp_path, {"outside/setup.py": ""})
    project = small_project(tmp_path / "project", manifest)
    assert '"../outside" would not be there' in provisor("build", project, "--sdist", code=2).stderr
