import sys

import pytest

from kit import corpus, linux_only, run
from kit.packages import said

pytestmark = [pytest.mark.slow, linux_only]


@pytest.mark.parametrize(("version", "is_broken"), [("1.1.5", True), ("1.2.0", False)])
def test_pyepr_is_reported_if_it_fails_to_import_with_numpy_2(version, is_broken):
    path = corpus.fetch(f"pyepr-{version}-")
    assert said("numpy-abi", path).partition(":")[0] == "error" * is_broken
    command = [sys.executable, "-m", "uv", "run", "--isolated", "--no-project", "--python=3.11"]
    done = run(*command, "--with", path, "--with", "numpy==2.3.3", "python", "-c", "import epr", code=None)
    assert bool(done.returncode) == is_broken, done.stderr
    assert ("numpy" in done.stderr and "Traceback" in done.stderr) == is_broken
