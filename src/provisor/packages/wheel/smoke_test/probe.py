"""Imports modules and opens libraries in the Python that a wheel was installed for, writing each result as it goes.

It is started by its path, in an environment without Provisor, on any Python from 3.8.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import json
import os
import sys
import sysconfig
from pathlib import Path


def _open(path: str, helpers: list[str]) -> None:
    site = Path(sysconfig.get_path("platlib"))
    try:
        ctypes.CDLL(str(site / path))
    except OSError:
        # A host may open what a plugin needs before it opens the plugin. Twice, as helpers need each other.
        for helper in helpers * 2:
            with contextlib.suppress(OSError):
                ctypes.CDLL(str(site / helper), ctypes.RTLD_GLOBAL)
        ctypes.CDLL(str(site / path))


def main() -> None:
    jobs = json.loads(Path(sys.argv[1]).read_bytes())
    with Path(sys.argv[2]).open("w", encoding="utf-8", buffering=1) as results:
        for job in jobs:
            try:
                if "module" in job:
                    importlib.import_module(job["module"])
                else:
                    _open(job["path"], job["helpers"])
            except BaseException as error:
                results.write(json.dumps(f"{type(error).__name__}: {error}") + "\n")
            else:
                results.write("null\n")
    # Skip the libraries' exit handlers, which are not part of loading them.
    os._exit(0)


if __name__ == "__main__":
    main()
