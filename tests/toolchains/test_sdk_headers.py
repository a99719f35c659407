"""An SDK's headers are checked before anything large is fetched, and `doctor` describes the manifest's own cells."""

import hashlib
import random

import pytest

from kit import linux_only, provisor, provisor_json, small_project, write
from kit.packages import wheel
from kit.registries import serving
from provisor.manifest.model import Sdk
from provisor.platforms.table import Platform
from provisor.support.errors import PrerequisiteError
from provisor.toolchains.sdks import find_sdk

pytestmark = linux_only
MANIFEST = """
    providers:
      npu:
        sdks: {npu: {libraries: [npu], headers: [npu/api.h], wheels: [npu-libs], url: "https://example.com/npu"}}
"""


@pytest.mark.parametrize("serves_ranges", [True, False])
def test_a_wheel_without_the_headers_stops_the_build_before_other_downloads(serves_ranges, tmp_path):
    files = {"npu/lib/libnpu.so": random.Random(0).randbytes(3_000_000), "npu/include/npu/other.h": ""}
    path, sent = wheel(tmp_path, files, name="npu-libs"), []
    data, metadata = path.read_bytes(), "Metadata-Version: 2.4\nName: npu-libs\nVersion: 1.0\n"
    link = f'<a href="/{path.name}#sha256={hashlib.sha256(data).hexdigest()}" data-core-metadata="true">{path.name}</a>'

    def answer(request):
        if not request.path.endswith(".whl"):
            return 200, metadata if request.path.endswith(".metadata") else link, {"Content-Type": "text/html"}
        if not (serves_ranges and request.headers["Range"]):
            sent.append(len(data))
            return 200, data, {}
        first, last = map(int, request.headers["Range"].removeprefix("bytes=").split("-"))
        sent.append(last + 1 - first)
        return 206, data[first : last + 1], {"Content-Range": f"bytes {first}-{last}/{len(data)}"}

    project = small_project(tmp_path / "project", MANIFEST)
    with serving(answer) as url:
        env = {"UV_DEFAULT_INDEX": f"{url}/simple", "UV_NO_CACHE": "1", "PROVISOR_CACHE_DIR": tmp_path / "cache"}
        told = provisor("build", project, "--use_npu", env=env, code=3).stderr
        assert all(text in told for text in ("needs npu/api.h", "https://example.com/npu", "--npu_home"))
        assert (sum(sent) < len(data) / 2) == serves_ranges
        assert not (tmp_path / "cache/environments").exists()
        if serves_ranges:
            small_project(project, MANIFEST.replace("api.h", "other.h"))
            provisor("build", project, "--use_npu", "--update", env=env)


def test_an_installation_without_the_headers_does_not_count(tmp_path):
    write(tmp_path, {"v2/lib/libnpu.so": "", "v1/lib/libnpu.so": "", "v1/include/x86_64-linux-gnu/npu.h": ""})
    sdk, linux = Sdk(libraries=("npu",), headers=("npu.h",), locations=(f"{tmp_path}/v*",)), Platform("linux-x86_64")
    assert find_sdk("npu", sdk, None, linux).root == tmp_path / "v1"
    with pytest.raises(PrerequisiteError, match=r"--npu_home names .*v2, where npu has no npu\.h"):
        find_sdk("npu", sdk, None, linux, tmp_path / "v2")


def test_doctor_names_the_wheels_of_the_manifests_toolkit_version(cuda, tmp_path):
    manifest = """
        providers: {unused: {requires: [cuda], sdks: {other: {wheels: ["other-cu{cuda_major}"]}}}}
        flavors: {gpu: {providers: [cuda], cuda: [12.9]}}
        overrides:
          - when: {flavor: gpu}
            providers: {cuda: {sdks: {added: {wheels: ["added-cu{cuda_major}"]}}}}
    """
    checks = provisor_json("doctor", small_project(tmp_path, manifest), env=cuda)["checks"]
    details = {check["name"]: check["detail"] for check in checks}
    assert "CUDA 13.0" in details
    assert "added-cu12" in details["added"]
    assert "other-cu12" in details["other"]
    assert not any("-cu13" in detail for detail in details.values())
