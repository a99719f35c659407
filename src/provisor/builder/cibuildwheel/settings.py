"""What cibuildwheel, and the Provisor that it starts, are told about a cell."""

import json
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from provisor.builder.options import BuildOptions, ToolchainOptions
from provisor.manifest.values import python_version
from provisor.planning.model import Cell
from provisor.planning.names import flag_name
from provisor.platforms.table import PLATFORMS
from provisor.support.errors import UsageError
from provisor.support.events import Reporter
from provisor.toolchains.pythons import find_python

# Provisor's own requirements and the newest toolkits need this much. An older glibc is reached with a fetched compiler.
_IMAGE_GLIBC = "2.28"
_NETWORK_VARIABLES = (
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "UV_DEFAULT_INDEX",
    "UV_INDEX",
    "PROVISOR_CONDA_MIRROR",
    "CONDA_CHANNEL_ALIAS",
    *(spell(f"{scheme}_proxy") for scheme in ("http", "https", "no") for spell in (str.lower, str.upper)),
)

Setting = str | int | Sequence[str]


def identifiers(cell: Cell, options: ToolchainOptions) -> list[str]:
    """The Pythons that the native builder would take. cibuildwheel skips those that an earlier wheel serves."""
    if cell.platform.is_custom:
        known = ", ".join(PLATFORMS)
        raise UsageError(f"cibuildwheel builds for {known}, and not {cell.platform.name}. Leave out --builder.")
    wanted = options.pythons or (cell.settings.wheel.pythons if options.all_pythons else ())
    names = [_python_name(text) for text in wanted] or [find_python().name]
    return [cell.platform.cibuildwheel_identifier(name) for name in dict.fromkeys(names)]


def _python_name(text: str) -> str:
    try:
        return python_version(text)
    except ValueError:
        return find_python(text).name


def configuration(cell: Cell, builds: Sequence[str], reporter: Reporter) -> dict[str, Setting]:
    """The [tool.cibuildwheel] table. Each CIBW_ variable wins over its key."""
    architecture = cell.platform.cibuildwheel_architecture
    table: dict[str, Setting] = {
        "build": builds,
        "archs": [architecture],
        # `python -m build` would run a project's own build.py.
        "build-frontend": "pip",
        "build-verbosity": 1,
        # Provisor has repaired the wheel, and knows which libraries must stay outside it.
        "repair-wheel-command": "",
    }
    if cell.core_cell:
        # Installing a plugin's wheel here would ask an index for a core that another cell builds.
        table["test-skip"] = "*"
    if cell.platform.system == "linux":
        table[f"manylinux-{architecture}-image"] = f"manylinux_{_IMAGE_GLIBC.replace('.', '_')}"
        table["container-engine"] = "podman" if shutil.which("podman") and not shutil.which("docker") else "docker"
        table["environment-pass"] = _passed_variables(reporter)
    return table


def _passed_variables(reporter: Reporter) -> list[str]:
    names = [name for name in _NETWORK_VARIABLES if os.environ.get(name)]
    if secret := [name for name in names if "@" in os.environ[name]]:
        reporter.warn(
            f"{', '.join(secret)} holds a login, which cibuildwheel would print, so the container does not get it. "
            "To pass it all the same, name it in CIBW_ENVIRONMENT_PASS_LINUX."
        )
    return [name for name in names if name not in secret]


def pyproject(backend: str, table: Mapping[str, Setting]) -> str:
    tables = {
        "build-system": {"requires": [], "build-backend": backend, "backend-path": ["."]},
        "tool.cibuildwheel": table,
    }
    return "\n".join(
        "".join([f"[{name}]\n", *(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())])
        for name, keys in tables.items()
    )


def build_flags(cell: Cell, config: str, options: BuildOptions, seen_inside: Callable[[Path], str]) -> list[str]:
    """The flags with which `provisor build` packs this cell's wheels, and nothing else."""
    selection = options.selection
    is_old = cell.platform.system == "linux" and cell.settings.toolchain.glibc != _IMAGE_GLIBC
    values: dict[str, Sequence[object]] = {
        # A flavor that flags made has no name in the manifest, and an alias has no cell.
        "flavor": [selection.flavor or (None if selection.providers else cell.flavor)],
        "provider": selection.providers,
        "platform": [cell.platform.name],
        **{name: [version] for name, version in cell.toolkit_versions.items()},
        "pipeline": [selection.pipeline],
        "config": [config],
        "cmake_extra_defines": [f"{name}={value}" for name, value in selection.defines.items()],
        "wheel_name_suffix": [selection.wheel_name_suffix],
        "target": options.targets,
        "cmake_generator": [options.generator],
        "jobs": [options.jobs],
        "nvcc_threads": [options.nvcc_threads],
        "waive": [
            f"{waiver.rule}{path}={waiver.reason}"
            for waiver in options.waivers
            for path in [f":{pattern}" for pattern in waiver.path] or [""]
        ],
        **{f"{flag_name(name)}_home": [seen_inside(Path(home).absolute())] for name, home in options.homes.items()},
    }
    switches = {
        "wheel": True,
        # Still this one cell, but as part of a release: in the split layout it leaves other cells' wheels to them.
        "all": options.all,
        "skip_submodule_sync": True,
        "skip_tests": not options.test,
        "nightly": options.nightly,
        "use_cache": options.compiler_cache,
        "portable": options.portable or is_old,
        "locked": options.locked,
    }
    return [
        *(f"--{flag}={value}" for flag, given in values.items() for value in given if value is not None),
        *(f"--{flag}" for flag, is_on in switches.items() if is_on),
    ]
