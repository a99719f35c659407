"""What a cell and its packages are called."""

import re
from collections.abc import Sequence

from provisor.manifest.model import BASE_PROVIDER
from provisor.toolkits.cuda.libraries import major_of


def cell_id(flavor: str, platform: str, cuda: str | None) -> str:
    return f"{flavor}-{platform}" + (f"-cuda{cuda}" if cuda else "")


def cuda_label(cuda: str | None, listed: Sequence[str]) -> str:
    """What tells this cell's packages from those of the flavor's other toolkits: "12", "129" or nothing."""
    if cuda is None or len(listed) < 2:
        return ""
    siblings = [version for version in listed if major_of(version) == major_of(cuda)]
    return cuda.replace(".", "") if len(siblings) > 1 else str(major_of(cuda))


def wheel_name(project: str, flavor: str, own: str | None, label: str, suffix: str | None = None) -> str:
    name = own or (project if flavor == BASE_PROVIDER else f"{project}-{flavor}")
    return "-".join(filter(None, [name, label and f"cu{label}", suffix]))


def nuget_id(base: str, flavor: str, own: str | None, label: str) -> str:
    words = "".join(word[:1].upper() + word[1:] for word in re.split("[-_]", flavor))
    name = own or (base if flavor == BASE_PROVIDER else f"{base}.{words}")
    return f"{name}.Cuda{label}" if label else name


def nuget_part_id(identifier: str, rid: str) -> str:
    """The package of one operating system's libraries, when all of them are too large for one."""
    system = rid.partition("-")[0]
    return f"{identifier}.{ {'win': 'Windows', 'osx': 'MacOS'}.get(system, system.capitalize()) }"


def flag_name(name: str) -> str:
    """A provider's or an SDK's name as it stands in `--use_<name>` and `--<name>_home`."""
    return name.lower().replace("-", "_")
