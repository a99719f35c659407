"""Rules about whether a system can map a binary's pages into memory."""

from collections.abc import Iterator

from provisor.audit.artifact import Artifact
from provisor.audit.findings import Severity
from provisor.audit.link_graph import InstalledBinary, LinkGraph, is_sample
from provisor.audit.registry import BINARY_KINDS, Problem, rule
from provisor.formats.binary import Binary
from provisor.platforms.targets import Target

# The largest page size of each machine's distributions. RHEL 7 and 8 use 64 kB on both of these.
_PAGE_SIZES = {"linux": {"aarch64": 1 << 16, "ppc64le": 1 << 16}, "android": {"aarch64": 1 << 14, "x86_64": 1 << 14}}
_SMALLEST_PAGE = 1 << 12
_FIRST_GLIBC_TO_IGNORE_P_ALIGN = (2, 35)


def _list_binaries(artifact: Artifact) -> Iterator[tuple[InstalledBinary, LinkGraph | None]]:
    """Yield the binaries that a claimed system loads, and those with no graph, such as Android's in an SDK."""
    covered = {item.member for graph in artifact.link_graphs for item in graph.candidates}
    for graph in artifact.link_graphs:
        yield from ((item, graph) for item in graph.loadable)
    for item in artifact.loadable:
        if item.member not in covered and not is_sample(item.member):
            yield item, None


def _get_severity(item: InstalledBinary, graph: LinkGraph | None) -> Severity:
    return Severity.ERROR if graph and item.member in graph.core else Severity.WARNING


@rule("elf-alignment", Severity.ERROR, *BINARY_KINDS)
def segments_fit_every_page_size(artifact: Artifact) -> Iterator[Problem]:
    """An ELF file's segments cannot be mapped with the page size of some systems that the package claims: 64 kB on
    aarch64 and ppc64le, as in RHEL 8; 16 kB on 64-bit Android; and 4 kB elsewhere. The cause is a linker set to
    smaller pages, an old patchelf, or `strip` after patchelf. Android, and glibc before 2.35, also go by the
    alignment that a library declares.

    It is a warning when the package may work without the file."""
    reported = set()
    for item, graph in _list_binaries(artifact):
        target = graph.target if graph else None
        system = target.system if target else item.binary.system
        page = _PAGE_SIZES.get(system, {}).get(item.binary.machine, _SMALLEST_PAGE)
        if item.member not in reported and (message := _describe_misalignment(item.binary, target, system, page)):
            reported.add(item.member)
            fix = f"Link it with -Wl,-z,max-page-size={page}, and strip it before a recent patchelf changes it."
            yield Problem(item.member, message, fix, _get_severity(item, graph), cause=message)


def _describe_misalignment(binary: Binary, target: Target | None, system: str, page: int) -> str | None:
    if (alignment := binary.alignment) is None:
        return None
    if alignment.largest_page < _SMALLEST_PAGE:
        return "has segments whose offsets and addresses disagree, so no loader can map them"
    if alignment.largest_page < page:
        return f"has segments that cannot be mapped on a system with {page >> 10} kB pages"
    # The kernel maps an executable, and does not check what it declares.
    if binary.kind != "library":
        return None
    is_old_glibc = target and target.libc == "glibc" and (target.oldest or (2, 0)) < _FIRST_GLIBC_TO_IGNORE_P_ALIGN
    if alignment.declared < page and (is_old_glibc or system == "android"):
        return f"declares an alignment of {alignment.declared} bytes, which is refused with {page >> 10} kB pages"
    if is_old_glibc and not alignment.is_consistent:
        return "has a segment that breaks its own declared alignment, which glibc before 2.35 refuses"
    return None


@rule("macho-signature", Severity.ERROR, *BINARY_KINDS)
def arm64_code_is_signed(artifact: Artifact) -> Iterator[Problem]:
    """An arm64 binary for macOS has no code signature, or its pages do not match the signature's hashes. macOS
    refuses to load the first, and kills a process that uses the second. The usual cause is `install_name_tool`,
    `strip` or another tool that changed the file after the linker signed it.

    It is a warning when the package may work without the file. Binaries for iOS are signed with their app."""
    for item, graph in _list_binaries(artifact):
        if fault := item.binary.signature_fault:
            fix = "Sign it after the last change, with `codesign --force --sign -` or `rcodesign sign`."
            yield Problem(item.member, fault, fix, _get_severity(item, graph), cause=fault)
