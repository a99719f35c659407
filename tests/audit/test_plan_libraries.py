"""The rules that check a package's libraries and requirements against what the manifest declares."""

import pytest

from kit import write
from kit.packages import errors, found, nupkg, wheel

LINUX, MACOS, WINDOWS = "py3-none-manylinux_2_28_x86_64", "py3-none-macosx_12_0_arm64", "py3-none-win_amd64"
MANIFEST = """
    format: 1
    project: {name: demo, version: 1.0.0}
    providers: {cuda: {components: [nccl]}, cpu: {external: ["libacme*"]}}
    flavors: {cpu: {}, gpu: {providers: [cuda], cuda: 13.0}, odd: {dependencies: [nvidia-nccl-cu12]}, old: {alias: cpu}}
    platforms: [linux-x86_64, macos-arm64, windows-x86_64]
    repair: {bundled: {linux-*: [gomp]}, external: {macos-*: [omp], windows-*: [vcomp]}}
"""
GOMP = {"demo.libs/libgomp-e985bcbb.so.1.0.0": ""}


@pytest.fixture
def against_plan(tmp_path):
    manifest = write(tmp_path, {"provisor.yaml": MANIFEST}) / "provisor.yaml"
    return lambda path: {
        item for item in found(path, manifest=manifest) if item[0].startswith(("plan-", "release-version"))
    }


@pytest.mark.parametrize(
    ("tag", "files", "is_right"),
    [
        (LINUX, GOMP, True),
        (LINUX, {"demo.libs/libgompish.so": ""}, False),
        (MACOS, {"demo/libacme_plugin.dylib": ""}, True),
        (MACOS, {"demo/libompl.dylib": ""}, True),
        (MACOS, {"demo/.dylibs/libomp.dylib": ""}, False),
        (WINDOWS, {"demo.libs/VCOMP140-55aba23cdcd6484fbb06f4155b8ca75a.dll": ""}, False),
    ],
)
def test_bundled_and_external_by_platform(tag, files, is_right, against_plan, tmp_path):
    assert against_plan(wheel(tmp_path, files, tag=tag)) == (set() if is_right else errors("plan-bundling"))


def test_each_runtime_of_a_nuget_package_is_checked_against_its_own_list(against_plan, tmp_path):
    linux = {"runtimes/linux-x64/native/libgomp.so.1": "", "runtimes/linux-x64/native/libomp.so": ""}
    assert against_plan(nupkg(tmp_path, linux)) == set()
    assert against_plan(nupkg(tmp_path, {**linux, "runtimes/osx-arm64/native/libomp.dylib": ""})) == errors(
        "plan-bundling"
    )


@pytest.mark.parametrize(("name", "is_right"), [("demo", False), ("demo-gpu", True), ("demo-odd", True)])
def test_a_providers_requirement_in_a_flavor_without_it(name, is_right, against_plan, tmp_path):
    path = wheel(tmp_path, GOMP, name=name, tag=LINUX, metadata="Requires-Dist: nvidia-nccl-cu12")
    assert against_plan(path) == (set() if is_right else errors("plan-requirement"))


def test_an_alias_is_in_the_plan_and_has_its_version(against_plan, tmp_path):
    assert against_plan(wheel(tmp_path, name="demo-old", tag="py3-none-any")) == set()
    assert against_plan(wheel(tmp_path, name="demo-old", version="0.9", tag="py3-none-any")) == errors(
        "release-version"
    )
