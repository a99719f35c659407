"""Public wheels that a loader or an installer makes useless, their fixed releases, and wheels for phones."""

import re
import shutil
import zipfile

import pytest

from kit import corpus, linux_only, run
from kit.downloads import from_pypi
from kit.packages import errors, found, said

pytestmark = pytest.mark.slow
PHONES = [
    (
        "curl_cffi-0.17.1-cp313-cp313-android_24_arm64_v8a.whl",
        "60d0030e9962553b95850c2b0b4ced93de03b5d20dfb74be593256796bea8174",
    ),
    (
        "pillow-13.0.0-cp313-cp313-ios_13_0_arm64_iphoneos.whl",
        "e98b4f91f99b24b1da72e10621ba181f7281922384a7403094debb4199de6c00",
    ),
    (
        "xxhash-4.1.0-cp313-cp313-android_24_x86_64.whl",
        "a922d22687aad3367c5ccd9939447dde8fecc85e9cb19697f07f317b01485623",
    ),
    (
        "xxhash-4.1.0-cp313-cp313-ios_13_0_arm64_iphonesimulator.whl",
        "de100c9c1d75fc1304d9fd56553b3c277129921c460c3986a20f66780db6ad7d",
    ),
    (
        "xxhash-4.1.0-cp313-cp313-ios_13_0_x86_64_iphonesimulator.whl",
        "c6c897ae27e1b2b75e1d633e4527b763b0aeee85ba01afeea38652a7f4aff220",
    ),
]
# Tagged abi3, and linked to libpython3.13.so: https://github.com/lexiforest/curl_cffi/pull/835
ONE_PYTHON = (
    "curl_cffi-0.16.0-cp313-abi3-android_24_arm64_v8a.whl",
    "06b1c7e07af8ff7c4c5ce4086ea89cc582ebff9adff4a37cfffa5f5de5d5b943",
)


@pytest.mark.parametrize(
    ("broken", "fixed", "rule", "message"),
    [
        ("cbcbox-2.935", "cbcbox-2.937", "macho-signature", "error: .*libgfortran.* 119 of its 533 page hashes"),
        ("numpy-1.19.0", "numpy-1.19.2", "elf-alignment", "error: .* 64 kB pages"),
        ("microsandbox-0.6.10", "microsandbox-0.6.9", "exec-bit", "error: .*bin/msb .* 0644"),
    ],
)
def test_public_faults(broken, fixed, rule, message):
    assert re.search(message, said(rule, corpus.fetch(broken)))
    assert said(rule, corpus.fetch(fixed)) == ""


@linux_only
@pytest.mark.parametrize(("prefix", "is_mapped"), [("numpy-1.19.0", False), ("numpy-1.19.2", True)])
def test_readelf_agrees_about_alignment(prefix, is_mapped, tmp_path):
    with zipfile.ZipFile(corpus.fetch(prefix)) as archive:
        library = archive.extract(next(name for name in archive.namelist() if "/libz-" in name), tmp_path)
    segments = re.findall(r"LOAD +(\w+) (\w+)", run("readelf", "-lW", library).stdout)
    assert all((int(address, 16) - int(offset, 16)) % 65536 == 0 for offset, address in segments) == is_mapped


def test_symbols_of_another_dll_are_not_pythons():
    assert said("tag-abi", corpus.fetch("pyside6_essentials-6.12.1-cp310-abi3-win_amd64")) == ""


@pytest.mark.parametrize(("file", "sha256"), PHONES, ids=lambda value: value[:60])
def test_wheels_for_phones(file, sha256, tmp_path):
    path = from_pypi(file, sha256)
    assert found(path) == set()
    other = "ios_13_0_x86_64_iphonesimulator" if "arm64" in file else "ios_13_0_arm64_iphoneos"
    retagged = shutil.copy(path, tmp_path / f"{file.rpartition('-')[0]}-{other}.whl")
    assert found(retagged) >= errors("tag-arch")


def test_an_android_abi3_wheel_for_one_python():
    assert found(from_pypi(*ONE_PYTHON)) == errors("tag-abi")
