"""Changes in a binary: its size, what it needs, what it exports and what GPUs it has code for."""

from collections.abc import Iterator, Mapping

from provisor.audit.artifact import Artifact, Member
from provisor.audit.sizes import architectures_of, gpu_code
from provisor.platforms import manylinux
from provisor.platforms.targets import libc_of
from provisor.release.diff.files import is_same
from provisor.release.diff.model import BinaryChange, BinaryFacts


def compare_binaries(old: Artifact, new: Artifact, paired: Mapping[str, str]) -> Iterator[BinaryChange]:
    for path, member in sorted(new.files.items()):
        if member.binaries and path not in paired:
            yield BinaryChange(path, None, _facts(member))
        elif member.binaries and not is_same(was := old.files[paired[path]], member):
            yield BinaryChange(path, _facts(was), _facts(member), _only_in(was, member), _only_in(member, was))
    kept = set(paired.values())
    for path, member in sorted(old.files.items()):
        if member.binaries and path not in kept:
            yield BinaryChange(path, _facts(member), None)


def _only_in(one: Member, other: Member) -> tuple[str, ...]:
    """A universal file is compared slice by slice."""
    if one.binary_damage or other.binary_damage:
        return ()
    slices = {binary.machine: binary.exports for binary in other.binaries}
    anywhere = frozenset().union(*slices.values())
    return tuple(
        sorted({name for binary in one.binaries for name in binary.exports - slices.get(binary.machine, anywhere)})
    )


def _facts(member: Member) -> BinaryFacts:
    binaries, code = member.binaries, gpu_code(member)
    needs = [need for binary in binaries for need in binary.needs]
    names = [name for need in needs for name in need.versions if name.startswith("GLIBC_")]
    glibc = max(filter(None, map(manylinux.version_number, names)), default=())
    macos = min(filter(None, (binary.minimum_os for binary in binaries)), default=())
    return BinaryFacts(
        path=member.path,
        size=member.size,
        soname=binaries[0].soname,
        needs=tuple(dict.fromkeys(need.name for need in needs)),
        glibc=".".join(map(str, glibc)) or None if libc_of(binaries[0]) == "glibc" else None,
        macos=".".join(map(str, macos)) or None,
        sass=tuple(architectures_of(code, "sass")),
        ptx=tuple(architectures_of(code, "ptx")),
        symbols=None if member.binary_damage else len(frozenset().union(*(binary.exports for binary in binaries))),
    )
