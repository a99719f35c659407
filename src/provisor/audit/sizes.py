"""What takes the room in a package."""

from collections import Counter
from collections.abc import Iterable

from provisor.audit.artifact import Artifact, Member
from provisor.formats.binary import GpuCode
from provisor.registry import TOOLKITS
from provisor.support.files import size_text


def gpu_code(member: Member, toolkit: str | None = None) -> list[GpuCode]:
    """Return the member's device code, of one toolkit or of all."""
    return [item for binary in member.binaries for item in binary.gpu if toolkit in (None, item.toolkit)]


def architectures_of(code: Iterable[GpuCode], kind: str) -> list[str]:
    return list(dict.fromkeys(item.architecture for item in code if item.kind == kind))


def lost_code(before: Iterable[GpuCode], after: Iterable[GpuCode]) -> list[GpuCode]:
    kept = {(item.kind, item.architecture) for item in after}
    return [item for item in before if (item.kind, item.architecture) not in kept]


def code_prefixes() -> dict[str, str]:
    return {kind: prefix for toolkit in TOOLKITS.values() for kind, prefix in toolkit.code_prefixes.items()}


def code_name(kind: str, architecture: str) -> str:
    """Name device code as its compiler does, such as sm_80."""
    return f"{code_prefixes().get(kind, kind)}_{architecture}"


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
