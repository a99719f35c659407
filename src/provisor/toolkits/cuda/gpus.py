"""Which GPUs run which code, by the CUDA programming guide's rules of compatibility."""

from collections.abc import Iterable, Sequence
from enum import StrEnum

from provisor.formats.binary import GpuCode
from provisor.toolkits.cuda.libraries import facts


class Support(StrEnum):
    """Best first."""

    NATIVE = "native"
    JIT = "jit"
    NONE = "none"


def known_gpus() -> dict[str, int]:
    """Names, and their compute capabilities as one number: 75 for 7.5."""
    return dict(facts()["gpus"])


def capability(architecture: str) -> int:
    return int(architecture.rstrip("af"))


def _runs(code: GpuCode, gpu: int) -> bool:
    built = capability(code.architecture)
    if code.architecture.endswith("a"):
        return gpu == built
    if code.kind == "ptx" and not code.architecture.endswith("f"):
        return gpu >= built
    return gpu // 10 == built // 10 and gpu >= built


def support(code: Iterable[GpuCode], gpu: int) -> Support:
    kinds = {item.kind for item in code if _runs(item, gpu)}
    return Support.NATIVE if "sass" in kinds else Support.JIT if "ptx" in kinds else Support.NONE


def left_out(code: Sequence[GpuCode]) -> list[str]:
    """The known GPUs that are newer than the oldest code here, and can run none of it."""
    oldest = min(capability(item.architecture) for item in code)
    return [name for name, gpu in known_gpus().items() if gpu > oldest and support(code, gpu) is Support.NONE]


def has_portable_ptx(code: Iterable[GpuCode]) -> bool:
    """Whether a GPU that does not exist yet could compile it."""
    return any(item.kind == "ptx" and item.architecture.isdigit() for item in code)


def oldest_cuda_major(code: Iterable[GpuCode]) -> int | None:
    """The first CUDA major that could compile all of it: 11 brought 8.0, 12 brought 9.0a and 10.0, 13 brought 11.0."""
    names = {item.architecture for item in code}
    if any(capability(name) in (88, 110) for name in names):
        return 13
    if any(capability(name) >= 100 or not name.isdigit() for name in names):
        return 12
    return 11 if any(capability(name) >= 80 for name in names) else None
