import sys

import pytest

from kit import run, write

MAIN = """
import sys

from provisor.registry import {registry}

{registry}.paths["{name}"] = "{name}:{cls}"

from provisor.cli import main

sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture
def register(tmp_path):
    """Return a function that makes a `provisor` command with one more registry entry, and nothing else changed."""

    def make_command(registry, name, cls, source):
        main = MAIN.format(registry=registry, name=name, cls=cls)
        folder = write(tmp_path / "launcher", {f"{name}.py": source, "main.py": main})

        def provisor(project, *args, code=0):
            done = run(sys.executable, folder / "main.py", *args, cwd=project, code=code)
            assert "Traceback" not in done.stderr, done.stderr
            return done

        return provisor

    return make_command
