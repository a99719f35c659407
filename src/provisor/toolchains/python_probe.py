"""Describe the running Python for a build. Other Pythons, from 3.8 on, run this file as a script."""

from __future__ import annotations

import json
import sys
import sysconfig


def query() -> dict[str, object]:
    return {
        "executable": getattr(sys, "_base_executable", sys.executable),
        "implementation": sys.implementation.name,
        "version": ".".join(map(str, sys.version_info[:3])),
        "free_threaded": bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
        "debug": hasattr(sys, "gettotalrefcount"),
        "prefix": sys.base_exec_prefix,
        "include": sysconfig.get_path("include"),
        "soabi": sysconfig.get_config_var("EXT_SUFFIX").split(".")[1],
    }


if __name__ == "__main__":
    sys.stdout.write(json.dumps(query()))
