import tarfile

from kit import only, provisor, small_project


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
