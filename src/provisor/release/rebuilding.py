"""Checks an sdist by building a wheel from it, as an installer would."""

import json
import sys
import tomllib
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from provisor.audit.registry import format_list
from provisor.formats.archive import FormatError
from provisor.formats.unpacking import unpack
from provisor.planning.versions import try_version
from provisor.release.packages import ReleaseFile, parse_filename
from provisor.support.errors import WorkError
from provisor.support.process import Command, Runner
from provisor.toolchains.pypi import uv_command

_BACKEND = "provisor.backend"
_HOOK = f"import json, sys, {_BACKEND}; {_BACKEND}.build_wheel(sys.argv[1], json.loads(sys.argv[2]))"


def rebuild(sdist: ReleaseFile, reference: ReleaseFile | None, settings: Mapping[str, str], runner: Runner) -> None:
    """Raise WorkError unless the sdist builds a wheel with its version and all of `reference`'s Python files."""
    with TemporaryDirectory(prefix="provisor-", ignore_cleanup_errors=True) as scratch:
        source, out = _unpack_sdist(sdist.fetch(), Path(scratch, "source")), Path(scratch, "out")
        out.mkdir()
        if _read_backend(source) == _BACKEND:
            # Use the running Provisor, not whatever an index has under its name.
            command = Command([sys.executable, "-P", "-c", _HOOK, out, json.dumps(dict(settings))], cwd=source)
        else:
            options = ("--wheel", "--no-sources", "--python", sys.executable)
            command = uv_command("build", *options, "--out-dir", out, source, cwd=source)
        outcome = runner.run(command)
        wheel = next(out.glob("*.whl"), None)
        if not outcome.ok or wheel is None:
            raise WorkError(f"does not build into a wheel:\n{outcome.tail or f'the build {outcome.ending}'}")
        built = parse_filename(wheel.name, lambda: wheel)
        if try_version(built.version) != try_version(sdist.version):
            raise WorkError(f"builds a wheel of version {built.version}")
        if reference and (missing := sorted(_list_modules(reference.fetch()) - _list_modules(wheel))):
            raise WorkError(f"builds a wheel without {format_list(missing)}, which {reference.file} has")


def _unpack_sdist(sdist: Path, into: Path) -> Path:
    try:
        unpack(sdist, into, is_trusted=True)  # The validator has refused paths that leave the folder.
    except FormatError as error:
        raise WorkError(f"cannot be unpacked: {error}") from None
    tops = list(into.glob("*"))
    if len(tops) != 1 or not (tops[0] / "PKG-INFO").is_file():
        raise WorkError("does not contain one folder with a PKG-INFO")
    return tops[0]


def _read_backend(source: Path) -> object:
    with suppress(OSError, ValueError, KeyError, TypeError):
        pyproject = tomllib.loads((source / "pyproject.toml").read_text(encoding="utf-8-sig"))
        return pyproject["build-system"]["build-backend"]
    return None


def _list_modules(wheel: Path) -> set[str]:
    with zipfile.ZipFile(wheel) as archive:
        return {name for name in archive.namelist() if name.endswith(".py")}
