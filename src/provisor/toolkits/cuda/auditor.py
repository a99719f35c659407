"""Interpret CUDA code and libraries for `validate`, `inspect` and `diff`."""

from collections.abc import Collection, Iterable, Sequence
from enum import StrEnum
from pathlib import Path

from provisor.audit.artifact import Artifact, find_lost_code, format_code_name
from provisor.audit.link_graph import InstalledBinary, LinkGraph
from provisor.formats.binary import GpuCode
from provisor.formats.elf_stub import build_stub_library
from provisor.registry import TOOLKITS
from provisor.toolkits.cuda import libraries
from provisor.toolkits.cuda.libraries import find_cuda_majors, load_table, wheel_majors
from provisor.toolkits.interface import ToolkitAuditor

_STUB_LIBRARY = 34  # CUDA_ERROR_STUB_LIBRARY, which is what NVIDIA's own stub returns.
_STUB_FUNCTIONS = ("cuInit", "cuDriverGetVersion", "cuDeviceGetCount")
_GPUS: dict[str, int] = load_table()["gpus"]


class Support(StrEnum):
    """How a GPU can run some code, from best to worst."""

    NATIVE = "native"
    JIT = "jit"
    NONE = "none"


def capability(architecture: str) -> int:
    return int(architecture.rstrip("af"))


def _runs_on(code: GpuCode, gpu: int) -> bool:
    """Return whether a GPU can run the code, by the compatibility rules of the CUDA programming guide."""
    built = capability(code.architecture)
    if code.architecture.endswith("a"):
        return gpu == built
    if code.kind == "ptx" and not code.architecture.endswith("f"):
        return gpu >= built
    return gpu // 10 == built // 10 and gpu >= built


def check_support(code: Iterable[GpuCode], gpu: int) -> Support:
    kinds = {item.kind for item in code if _runs_on(item, gpu)}
    return Support.NATIVE if "sass" in kinds else Support.JIT if "ptx" in kinds else Support.NONE


def find_excluded_gpus(code: Sequence[GpuCode]) -> list[str]:
    """Return the known GPUs that are newer than the oldest of the code, and can run none of it."""
    oldest = min(capability(item.architecture) for item in code)
    return [name for name, gpu in _GPUS.items() if gpu > oldest and check_support(code, gpu) is Support.NONE]


def has_portable_ptx(code: Iterable[GpuCode]) -> bool:
    """Return whether there is PTX that a future GPU could compile."""
    return any(item.kind == "ptx" and item.architecture.isdigit() for item in code)


def oldest_cuda_major(code: Iterable[GpuCode]) -> int | None:
    """Return the first CUDA major that can compile the code: 11 added 8.0, 12 added 9.0a and 10.0, 13 added 11.0."""
    names = {item.architecture for item in code}
    if any(capability(name) in (88, 110) for name in names):
        return 13
    if any(capability(name) >= 100 or not name.isdigit() for name in names):
        return 12
    return 11 if any(capability(name) >= 80 for name in names) else None


def installed_majors(artifact: Artifact, *, with_extras: bool) -> set[int]:
    """Return the CUDA majors of the NVIDIA wheels that a package depends on."""
    requirements = [item for item in artifact.requirements if with_extras or not artifact.is_optional(item)]
    return {major for requirement in requirements for major in wheel_majors(requirement)}


def stated_majors(artifact: Artifact) -> set[int]:
    """Return the CUDA majors that a package's name, version, dependencies or extras mention."""
    words = [artifact.name or artifact.path.name, artifact.version or "", *artifact.metadata.get("provides_extra", ())]
    words += [requirement.name for requirement in artifact.requirements]
    words += [*artifact.declared.search_terms, *(name for name, _, _ in artifact.declared.dependencies)]
    return find_cuda_majors(" | ".join(words)) | installed_majors(artifact, with_extras=True)


class CudaAuditor(ToolkitAuditor):
    rule_modules = ("provisor.toolkits.cuda.rules",)

    def supported_gpus(self, libraries: Sequence[Sequence[GpuCode]]) -> list[dict[str, str]]:
        """Return a row for each known GPU, with the worst support that any of the libraries has for it."""
        runnable = [code for code in libraries if any(item.kind != "lto" for item in code)]
        return [
            {
                "name": name,
                "capability": f"{number // 10}.{number % 10}",
                "support": max((check_support(code, number) for code in runnable), key=list(Support).index).value,
            }
            for name, number in _GPUS.items()
            if runnable
        ]

    def oldest_versions(self, artifact: Artifact, binaries: Sequence[InstalledBinary]) -> dict[str, str | None]:
        names = [name for file in binaries for name in (file.name, *(need.name for need in file.binary.needs))]
        code = [item for file in binaries for item in file.binary.gpu if item.toolkit == "cuda"]
        major = max(filter(None, map(libraries.cuda_major_of, names)), default=None)
        if major is None and code:
            # The runtime is linked statically, so only the metadata and the architectures show the major.
            major = max(min(stated_majors(artifact), default=0), oldest_cuda_major(code) or 0) or None
        return {"cuda": str(major) if major else None, "driver": libraries.oldest_driver(str(major)) if major else None}

    def describe_loss(self, before: Sequence[GpuCode], after: Sequence[GpuCode]) -> tuple[str, list[str]] | None:
        lost, order = [item for item in find_lost_code(before, after) if item.kind != "lto"], list(Support)
        worse = {
            name: now
            for name, number in _GPUS.items()
            if order.index(now := check_support(after, number)) > order.index(check_support(before, number))
        }
        has_lost_future = has_portable_ptx(before) and not has_portable_ptx(after)
        if not (worse or has_lost_future or any(item.kind == "sass" for item in lost)):
            return None
        names = [format_code_name(item.kind, item.architecture) for item in lost]
        message = f"lost {', '.join(names)}"
        for level, words in ((Support.NONE, "It no longer runs on"), (Support.JIT, "It now needs JIT on")):
            if affected := [name for name, now in worse.items() if now is level]:
                message += f". {words} {', '.join(affected)}"
        return message + ". It has no PTX for later GPUs" * has_lost_future, names

    def write_stub_driver(self, graph: LinkGraph, folder: Path) -> None:
        prefixes = TOOLKITS["cuda"].driver_symbols
        functions = {name for file in graph.loadable for name in file.binary.imports if name.startswith(prefixes)}
        functions.update(_STUB_FUNCTIONS)
        needed = {edge.need.name for edge in graph.external if "/" not in edge.need.name}
        for name in {"libcuda.so.1", *filter(libraries.comes_with_driver, needed)}:
            (folder / name).write_bytes(build_stub_library(name, functions, _STUB_LIBRARY, graph.target.machine))

    def runtime_extras(self, artifact: Artifact, needed: Collection[str]) -> dict[str, int]:
        own = [name for name in needed if libraries.is_nvidia_library(name)]
        majors, extras = set(filter(None, map(libraries.cuda_major_of, own))), {}
        for extra, requirements in artifact.extras.items():
            wheels = [item for item in requirements if libraries.is_nvidia_wheel(item.name)]
            offered = {major for item in wheels for major in wheel_majors(item)}
            if own and wheels and (not majors or not offered or majors & offered):
                extras[extra] = len(wheels)
        return extras
