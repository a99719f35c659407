"""Public wheels with no module: a broken release, its fix, and metapackages."""

import pytest

from kit import corpus
from kit.downloads import from_pypi
from kit.packages import errors, found, warnings

pytestmark = pytest.mark.slow


def test_a_release_that_lost_its_modules():
    assert errors("wheel-layout") <= found(corpus.fetch("pyuff-2.4.1-"))


@pytest.mark.parametrize(
    ("file", "sha256"),
    [
        ("pyuff-2.4.3-py3-none-any.whl", "f4ae0dcde1133cb61e554cc46cb64fd55cb7531e5f6ac15fb8f3e7c2988e98ee"),
        ("bs4-0.0.2-py2.py3-none-any.whl", "abf8742c0805ef7f662dce4b51cca104cffe52b835238afc169142ab9b3fbccc"),
        ("jupyter-1.1.1-py2.py3-none-any.whl", "7a59533c22af65439b24bbe60373a4e95af8f16ac65a6c00820ad378e3f7cc83"),
    ],
)
def test_a_later_release_and_metapackages_are_clean(file, sha256):
    # pyuff's metadata has a field that is newer than its Metadata-Version.
    assert found(from_pypi(file, sha256)) <= warnings("metadata-index")
