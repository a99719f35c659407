"""The .NET SDK, which only a managed package needs."""

import os
import shutil
from pathlib import Path

from provisor.toolchains.build_tools import Program, find_program

# Without the last, it does not start on a machine that lacks ICU.
QUIET = {"DOTNET_NOLOGO": "1", "DOTNET_CLI_TELEMETRY_OPTOUT": "1", "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}


def find_dotnet() -> Program | None:
    folders = (os.environ.get("DOTNET_ROOT"), os.environ.get("PATH"), str(Path.home() / ".dotnet"))
    programs = filter(None, (shutil.which("dotnet", path=folder) for folder in folders if folder))
    # `--artifacts-path`, which keeps the build out of the source tree, came with 8.
    return next(filter(None, (find_program(program, ">=8") for program in programs)), None)


def dotnet_in(prefix: Path) -> Path:
    """Where conda-forge's package puts the program."""
    return prefix / ("dotnet/dotnet.exe" if os.name == "nt" else "lib/dotnet/dotnet")
