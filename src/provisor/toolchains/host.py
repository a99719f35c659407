"""The machine that Provisor runs on."""

import platform
import sys

from provisor.manifest.values import platform_name
from provisor.support.capacity import cgroup_values as cgroup_values
from provisor.support.capacity import usable_cpus as usable_cpus
from provisor.support.capacity import usable_memory as usable_memory


def host_platform() -> str:
    name = f"{sys.platform}-{platform.machine()}"
    try:
        return platform_name(name)
    except ValueError:
        return name.lower()
