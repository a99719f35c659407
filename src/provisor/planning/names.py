"""The names of a cell, its wheel and its providers' flags."""

from collections.abc import Sequence

from provisor.manifest.toolkits import ToolkitVersion
from provisor.manifest.values import BASE_PROVIDER


def cell_id(flavor: str, platform: str, toolkit: ToolkitVersion | None) -> str:
    return f"{flavor}-{platform}" + (f"-{toolkit.name}{toolkit.version}" if toolkit else "")


def version_label(toolkit: ToolkitVersion | None, listed: Sequence[ToolkitVersion]) -> ToolkitVersion | None:
    """Return the part of the version that tells a cell's packages from the flavor's others: 12, 129 or None."""
    own = [other for other in listed if toolkit and other.name == toolkit.name]
    if toolkit is None or len(own) < 2:
        return None
    shares_major = sum(other.major == toolkit.major for other in own) > 1
    return ToolkitVersion(toolkit.name, toolkit.version.replace(".", "") if shares_major else toolkit.major)


def wheel_name(project: str, flavor: str, own: str | None, label: ToolkitVersion | None) -> str:
    name = own or (project if flavor == BASE_PROVIDER else f"{project}-{flavor}")
    return f"{name}-{label.api.wheel_label}{label.version}" if label else name


def flag_name(name: str) -> str:
    """Return a provider's or an SDK's name as spelled in `--use_<name>` and `--<name>_home`."""
    return name.lower().replace("-", "_")
