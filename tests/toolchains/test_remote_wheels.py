"""A wheel's size and licence, from a server on loopback."""

from kit.packages import wheel
from kit.registries import basic, serving
from provisor.toolchains.remote_wheels import read_size_and_license


def test_an_index_that_needs_a_login_tells_the_licence(tmp_path):
    data = wheel(tmp_path, metadata="License-Expression: MIT").read_bytes()

    def answer(request):
        if request.headers["Authorization"] != basic("ada", "secret"):
            return 401, "", {}
        first, last = map(int, request.headers["Range"].removeprefix("bytes=").split("-"))
        return 206, data[first : last + 1], {"Content-Range": f"bytes {first}-{last}/{len(data)}"}

    with serving(answer) as url:
        assert read_size_and_license(url.replace("//", "//ada:secret@")) == (len(data), "MIT")
        assert read_size_and_license(url) == (0, "")
