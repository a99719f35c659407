import json
import sys

import pytest

from kit import run


@pytest.fixture
def hook():
    """Calls a hook as a front end does: in a process of its own, in the project's folder."""

    def call(name, project, *arguments, **settings):
        code = "import json, sys, provisor.backend as b; print(getattr(b, sys.argv[1])(*json.loads(sys.argv[2])))"
        done = run(sys.executable, "-c", code, name, json.dumps(arguments, default=str), cwd=project, **settings)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return call
