"""Environment variables that apply to part of Provisor's work, without changing the calling process."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_added: ContextVar[Mapping[str, str]] = ContextVar("environment")


def environ() -> Mapping[str, str]:
    """Return the process's environment, with the variables of every enclosing `with_environment` on top."""
    added = _added.get(None)
    return {**os.environ, **added} if added else os.environ


@contextmanager
def with_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set variables for this thread's commands and lookups in the block. They are never logged."""
    named = {name.upper() if os.name == "nt" else name: value for name, value in variables.items()}
    token = _added.set({**_added.get({}), **named})
    try:
        yield
    finally:
        _added.reset(token)


def which(name: str | Path) -> str | None:
    """Find an executable on the PATH of `environ()`."""
    return shutil.which(name, path=environ().get("PATH"))
