"""What takes the room in a package."""

from collections import Counter

from provisor.audit.artifact import Artifact, Member
from provisor.formats.binary import GpuCode
from provisor.support.files import size_text
from provisor.toolkits.cuda.gpus import capability


def gpu_code(member: Member) -> list[GpuCode]:
    code = [item for binary in member.binaries for item in binary.gpu]
    return sorted(code, key=lambda item: (capability(item.architecture), item.architecture, item.kind != "sass"))


def code_name(kind: str, architecture: str) -> str:
    """As nvcc names it."""
    return f"{ {'sass': 'sm', 'ptx': 'compute'}.get(kind, kind) }_{architecture}"


def what_takes_room(artifact: Artifact) -> str:
    largest = sorted(artifact.members, key=lambda member: -member.stored_size)[:3]
    parts = [", ".join(f"{member.path} ({size_text(member.stored_size)})" for member in largest)]
    code: Counter[str] = Counter()
    for item in (item for member in artifact.binaries for item in gpu_code(member)):
        code[code_name(item.kind, item.architecture)] += item.size
    if code:
        shares = ", ".join(f"{name} {size_text(size)}" for name, size in code.most_common(4))
        parts.append(f"unpacked, GPU code takes {size_text(code.total())} ({shares})")
    if debug := sum(binary.debug_size for member in artifact.binaries for binary in member.binaries):
        parts.append(f"unpacked, debug information takes {size_text(debug)}")
    return f"The largest members are {'; '.join(parts)}"
