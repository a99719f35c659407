"""How many compilers to run at once."""

from provisor.cmake.options import Phases
from provisor.manifest.toolkits import ToolkitVersion
from provisor.planning.model import Cell
from provisor.support.capacity import usable_cpus, usable_memory
from provisor.support.events import Reporter

_GIB = 1024**3


def memory_per_job(declared: str | None, toolkit: ToolkitVersion | None, threads: int) -> int:
    """Estimate one job's memory. Each thread of a GPU compiler can take as much as a whole compiler."""
    each = int(declared) if declared else toolkit.api.compiler.memory_per_job if toolkit else _GIB
    return each * (threads if toolkit else 1)


def affordable_jobs(cpus: int, memory: int, per_job: int) -> int:
    return max(1, min(cpus, memory // per_job))


def job_count(cell: Cell, phases: Phases, reporter: Reporter) -> int:
    cpus, memory = usable_cpus(), usable_memory()
    threads = 1 if phases.compiler_threads is None else phases.compiler_threads or cpus
    threads = min(threads, len(cell.architectures) or threads)
    per_job = memory_per_job(cell.settings.cmake.memory_per_job, cell.toolkit, threads)
    if not phases.jobs:
        return affordable_jobs(cpus, memory, per_job)
    if phases.jobs > (safe := affordable_jobs(phases.jobs, memory, per_job)):
        reporter.warn(f"{phases.jobs} jobs may not fit in {memory / 1024**3:.1f} GiB of memory; {safe} would.")
    return phases.jobs
