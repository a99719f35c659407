"""Find the Python interpreters to build for, and query their properties."""

import json
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from provisor.manifest.values import parse_python_version
from provisor.support.errors import PrerequisiteError, UsageError
from provisor.support.process import capture_output
from provisor.toolchains import python_probe
from provisor.toolchains.pypi import uv_command


@dataclass(frozen=True)
class Python:
    executable: str
    implementation: str
    version: str
    free_threaded: bool
    debug: bool
    prefix: str
    include: str
    soabi: str
    is_named: bool = field(default=False, compare=False)
    """The user gave its path, so no other interpreter is accepted."""

    @property
    def minor(self) -> int:
        return int(self.version.split(".")[1])

    @property
    def name(self) -> str:
        """Return the version as the manifest writes it: 3.12 or 3.13t."""
        return f"3.{self.minor}{'t' * self.free_threaded}"

    @property
    def has_headers(self) -> bool:
        return Path(self.include, "Python.h").is_file()

    @property
    def abi_tag(self) -> str:
        return f"cp3{self.minor}{'t' * self.free_threaded}{'d' * self.debug}"


def find_python(requested: str | None = None) -> Python:
    """Find the running Python, or the one with this version, command name or path."""
    if requested is None:
        return _require_python(sys.executable)
    if "/" in requested or "\\" in requested:
        return replace(_require_python(requested), is_named=True)
    try:
        name = parse_python_version(requested)
    except ValueError as error:
        if executable := shutil.which(requested):
            return replace(_require_python(executable), is_named=True)
        raise UsageError(f"--python: {error}") from None
    for executable in _list_candidates(name):
        if (python := _probe(executable)) and python.name == name:
            return python
    raise PrerequisiteError(
        f"Python {name} was not found. Install it, for example with `uv python install {name}`, "
        "or give --python the path of an interpreter."
    )


def expected_python(name: str, executable: Path = Path(), prefix: Path = Path()) -> Python:
    """Describe a Python that has not been downloaded yet."""
    version, free_threaded = name.removesuffix("t"), name.endswith("t")
    include, soabi = str(prefix / f"include/python{name}"), f"cpython-{name.replace('.', '')}"
    return Python(str(executable), "cpython", version, free_threaded, False, str(prefix), include, soabi)


def _list_candidates(name: str) -> Iterator[str]:
    yield sys.executable
    yield f"python{name}"
    # pyenv's shims answer only for the versions that are switched on.
    yield from map(str, sorted(Path.home().glob(f".pyenv/versions/*/bin/python{name}"), reverse=True))
    # It downloads nothing, so it needs none of pip's settings.
    if found := capture_output(*uv_command("python", "find", "--no-project", "--no-python-downloads", name).args):
        yield found


def _probe(executable: str) -> Python | None:
    is_running = executable == sys.executable
    output = json.dumps(python_probe.query()) if is_running else capture_output(executable, "-I", python_probe.__file__)
    try:
        python = Python(**json.loads(output or ""))
    except (ValueError, TypeError):
        return None
    return python if python.implementation == "cpython" else None


def _require_python(executable: str) -> Python:
    if python := _probe(executable):
        return python
    raise PrerequisiteError(f"{executable} does not run as CPython 3. Give --python a version or another path.")


def stable_abi_floor(python: Python, abi: str, listed: Sequence[str]) -> int | None:
    """Return the oldest minor version that an abi3 wheel built with `python` supports, or None for an ordinary wheel.

    A free-threaded Python has no stable ABI, and one older than every listed Python cannot build for theirs.
    """
    floor = min((int(name[2:]) for name in listed if not name.endswith("t")), default=python.minor)
    return floor if abi == "abi3" and not python.free_threaded and floor <= python.minor else None
