"""The CPUs and the memory that this process may use."""

import os
import re
from contextlib import suppress
from pathlib import Path, PurePosixPath

_CGROUPS = Path("/sys/fs/cgroup")


def usable_cpus() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [words for words in cgroup_values("cpu.max") if words[0].isdigit()]
    return max(1, min([cpus, *(-(-int(quota) // int(period)) for quota, period in quotas)]))


def usable_memory() -> int:
    """Return the bytes that a build can use. In a container that is the cgroup's limit, not the machine's memory."""
    limits = [*cgroup_values("memory.max"), *cgroup_values("memory.limit_in_bytes")]
    return min([_available_memory(), *(int(words[0]) for words in limits if words[0].isdigit())])


def _available_memory() -> int:
    with suppress(OSError):  # Reading this on Linux takes less time than importing psutil.
        if match := re.search(r"^MemAvailable: *(\d+) kB", Path("/proc/meminfo").read_text(), re.MULTILINE):
            return int(match[1]) * 1024
    import psutil

    return int(psutil.virtual_memory().available)


def cgroup_values(name: str, root: Path = _CGROUPS, own: Path = Path("/proc/self/cgroup")) -> list[list[str]]:
    """Return the words in the file `name` of this process's cgroups and their ancestors, in version 1 or 2."""
    lines = own.read_text().splitlines() if own.is_file() else []
    values = []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        for folder in (PurePosixPath(group), *PurePosixPath(group).parents):
            with suppress(OSError):
                if words := (root / controllers / folder.relative_to("/") / name).read_text().split():
                    values.append(words)
    return values
