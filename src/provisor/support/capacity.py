"""The processors and the memory that this process may use."""

import os
from pathlib import Path, PurePosixPath

_CGROUPS = Path("/sys/fs/cgroup")


def usable_cpus() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [words for words in cgroup_values("cpu.max") if words[0].isdigit()]
    return max(1, min([cpus, *(-(-int(quota) // int(period)) for quota, period in quotas)]))


def usable_memory() -> int:
    """Bytes that a build can take. In a container that is the cgroup's limit, not the machine's memory."""
    import psutil

    limits = [*cgroup_values("memory.max"), *cgroup_values("memory.limit_in_bytes")]
    return min([int(psutil.virtual_memory().available), *(int(words[0]) for words in limits if words[0].isdigit())])


def cgroup_values(name: str, root: Path = _CGROUPS, own: Path = Path("/proc/self/cgroup")) -> list[list[str]]:
    """The words in the file `name` of this process's cgroups and of those above them, version 1 or 2."""
    lines = own.read_text().splitlines() if own.is_file() else []
    values = []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        for folder in (PurePosixPath(group), *PurePosixPath(group).parents):
            try:
                words = (root / controllers / folder.relative_to("/") / name).read_text().split()
            except OSError:
                continue
            values += [words] if words else []
    return values
