"""Rules about NVIDIA's libraries and about GPU code."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from provisor.audit.artifact import Artifact, architectures_of, code_name, gpu_code
from provisor.audit.findings import Severity
from provisor.audit.link_graph import InstalledBinary, LinkEdge, LinkGraph, cell_for, plugins_of
from provisor.audit.registry import BINARY_KINDS, INSTALLABLE_KINDS, Problem, listed, rule
from provisor.audit.rules.libraries import missing_versions
from provisor.formats.binary import GpuCode
from provisor.toolkits.cuda import libraries
from provisor.toolkits.cuda.auditor import capability, has_portable_ptx, installed_majors, left_out, stated_majors

if TYPE_CHECKING:
    from provisor.planning.model import Cell


def _nvidia_needs(artifact: Artifact) -> Iterator[tuple[LinkGraph, LinkEdge]]:
    """What is needed of NVIDIA's and is nowhere in the package."""
    for view in artifact.views:
        inside = {name for image in view.images for name in (image.name, image.binary.soname)}
        for use in view.outside:
            if libraries.is_nvidia_library(use.need.name) and use.need.name not in inside:
                yield view, use


def _by_major(artifact: Artifact) -> dict[int, LinkEdge]:
    """For each CUDA major that is needed, the first need that shows it; the runtime's if there is one."""
    uses = sorted((use for _, use in _nvidia_needs(artifact)), key=lambda use: "cudart" in use.need.name)
    return {major: use for use in uses if (major := libraries.cuda_major_of(use.need.name))}


@rule("requires-placeholder", Severity.ERROR, "wheel")
def requirements_are_real(artifact: Artifact) -> Iterator[Problem]:
    """It depends on `nvidia-cuda-runtime-cu13` or its like. From CUDA 13 on, the toolkit's wheels have no
    suffix, and the suffixed names are placeholders that fail to install. cuDNN, NCCL and TensorRT keep theirs."""
    for requirement in artifact.requirements:
        if real := libraries.real_wheel_for(requirement.name):
            yield Problem(
                artifact.dist_info("METADATA"),
                f"requires {requirement.name}, a placeholder that fails to install",
                f"Require {real}.",
            )


@rule("gpu-driver-bundled", Severity.ERROR, *BINARY_KINDS)
def driver_is_not_bundled(artifact: Artifact) -> Iterator[Problem]:
    """The driver library must match the user's kernel module, so no package may carry a copy of `libcuda.so.1`
    or `nvcuda.dll`, under that name or one that a repair tool hashed."""
    for member in artifact.members:
        is_driver = libraries.is_driver_library(member.name)
        for binary in member.binaries:
            is_driver |= libraries.is_driver_library(binary.soname or "")
        # Toolkits keep a stub to link against, in a folder that no loader searches.
        if is_driver and not member.path.endswith("stubs/libcuda.so"):
            yield Problem(
                member.path,
                "is a copy of the NVIDIA driver",
                "Leave it out; the driver installs it. With auditwheel, pass --exclude libcuda.so.1.",
            )


@rule("gpu-core-link", Severity.WARNING)
def import_needs_no_cuda(artifact: Artifact) -> Iterator[Problem]:
    """The module that `import` loads needs a CUDA library that is not in the package, so it fails on a
    machine with none. It is an error when the plan says that the provider is a plugin."""
    needs: dict[tuple[str, bool], list[str]] = {}
    for view, use in _nvidia_needs(artifact):
        if use.is_core:
            cell = cell_for(artifact, view.target)
            owners = [provider for provider in cell.providers.values() if provider.toolkit == "cuda"] if cell else []
            is_plugin = bool(owners) and all(provider.libraries for provider in owners)
            needs.setdefault((use.user.member, is_plugin), []).append(use.need.name)
    for (member, is_plugin), names in needs.items():
        yield Problem(
            member,
            f"is loaded on import, and needs {listed(names)}" + (", though the plan makes CUDA a plugin" * is_plugin),
            "Link CUDA only into a plugin that is opened at run time, or link cudart statically.",
            Severity.ERROR if is_plugin else None,
        )


@rule("gpu-runtime-undeclared", Severity.WARNING, *INSTALLABLE_KINDS)
def cuda_major_is_stated(artifact: Artifact) -> Iterator[Problem]:
    """It needs a library such as `libcudart.so.12`, and neither a dependency, an extra nor its name says
    CUDA 12. Users find out which CUDA it wants from a load error."""
    stated = stated_majors(artifact)
    for major, use in _by_major(artifact).items():
        if major not in stated and not _mixed_with(artifact, major):
            fix = f"Put CUDA {major} in the package's name, or require NVIDIA's packages for it, at least in an extra."
            yield Problem(use.user.member, f"needs {use.need.name}, and nothing in the metadata says CUDA {major}", fix)


def _mixed_with(artifact: Artifact, major: int) -> set[int]:
    """The other majors that are installed in place of `major`. A package may serve several, each by an extra."""
    required, offered = (installed_majors(artifact, with_extras=flag) for flag in (False, True))
    return set() if major in offered or (not required and offered & _by_major(artifact).keys()) else offered


@rule("gpu-runtime-mixed", Severity.ERROR, "wheel")
def dependencies_are_of_the_linked_major(artifact: Artifact) -> Iterator[Problem]:
    """It needs one CUDA major's libraries, such as `libcudart.so.12`, and depends on another's wheels."""
    for major, use in _by_major(artifact).items():
        if others := _mixed_with(artifact, major):
            message = (
                f"needs {use.need.name}, and the dependencies install CUDA {listed([str(n) for n in sorted(others)])}"
            )
            yield Problem(
                use.user.member,
                message,
                f"Depend on NVIDIA's wheels for CUDA {major}, or build with the other toolkit.",
            )


@rule("gpu-runtime-missing", Severity.WARNING)
def dependencies_have_the_nvidia_libraries(artifact: Artifact) -> Iterator[Problem]:
    """With `--resolve`: no dependency or extra has an NVIDIA library that is needed, so it must come from the
    user's system. It is an error when one has the library and lacks a symbol version that is needed."""
    lacking: dict[str, list[str]] = {}
    for view, use in _nvidia_needs(artifact):
        if not (artifact.supply and artifact.supply.is_complete) or libraries.comes_with_driver(use.need.name):
            continue
        supplied = artifact.supply.find(use.need.name, view.target)
        if supplied is None:
            lacking.setdefault(use.user.member, []).append(use.need.name)
        elif versions := missing_versions(use, supplied.binary.defined_versions):
            message = f"needs {listed(versions)} from {use.need.name}, and that of {supplied.package} does not have it"
            yield Problem(use.user.member, message, "Require a version that has it.", Severity.ERROR)
    for member, names in lacking.items():
        yield Problem(
            member,
            f"needs {listed(names)}, which no dependency installs",
            "Depend on NVIDIA's packages for them, or tell users to install them.",
        )


@rule("gpu-runtime-partial", Severity.WARNING, *BINARY_KINDS)
def bundled_runtimes_are_whole(artifact: Artifact) -> Iterator[Problem]:
    """It bundles `libcudnn.so.9` or NVRTC without the libraries which that one opens by name at run time.
    Repair tools cannot see those, so the first use fails, or mixes in another version from the system."""
    bundled = [member for member in artifact.members if libraries.is_nvidia_library(member.name)]
    # A name with a hash in it is not the one that is opened.
    present = {libraries.bare_name(member.name) for member in bundled if not re.search(r"-[0-9a-f]{8,}\.", member.name)}
    for member in bundled:
        if absent := [name for name in libraries.opened_by(member.name) if name not in present]:
            yield Problem(
                member.path,
                f"is bundled without {listed(absent)}, which it opens at run time",
                "Leave it out and depend on NVIDIA's package, or bundle them all under their own names.",
            )


@rule("gpu-no-ptx", Severity.WARNING, *BINARY_KINDS)
def later_gpus_can_compile_it(artifact: Artifact) -> Iterator[Problem]:
    """A library has no PTX that a later GPU can compile: none at all, or only for one GPU or family, such as
    `90a`. It will not run on GPUs newer than its machine code."""
    for member in artifact.binaries:
        code = [item for item in gpu_code(member, "cuda") if item.kind != "lto"]
        if code and not has_portable_ptx(code) and not libraries.is_nvidia_library(member.name):
            ptx = architectures_of(code, "ptx")
            has = f"PTX only for {listed(ptx)}" if ptx else "no PTX"
            newest = max(capability(item.architecture) for item in code)
            yield Problem(
                member.path,
                f"has {has}, so it does not run on {', '.join([*left_out(code), 'future GPUs'])}",
                f"Add PTX for its newest plain architecture: {newest}+ptx in a manifest, or {newest}-virtual in CMake.",
            )


@rule("gpu-arch-gap", Severity.NOTE, *BINARY_KINDS)
def no_gpu_falls_between(artifact: Artifact) -> Iterator[Problem]:
    """A library runs on older and on newer GPUs, and not on some between them. PTX serves only GPUs from its own
    architecture on, so `90, 120+ptx` leaves out the B200."""
    for member in artifact.binaries:
        code = gpu_code(member, "cuda")
        if has_portable_ptx(code) and (gpus := left_out(code)):
            yield Problem(
                member.path,
                f"does not run on {', '.join(gpus)}",
                "Add their architectures, or PTX for an older one.",
            )


@rule("gpu-arch-missing", Severity.ERROR)
def planned_architectures_are_there(artifact: Artifact) -> Iterator[Problem]:
    """With a manifest: an architecture in the plan is not in the library, usually because the project sets
    architectures of its own, or because separable compilation leaves no PTX. It is a warning when the manifest lists
    no architectures, or when a provider has no GPU code at all."""
    fix = "Let the target take CMAKE_CUDA_ARCHITECTURES, or change the manifest's `architectures`."
    for view in artifact.views:
        cell = cell_for(artifact, view.target)
        if cell is None or cell.toolkit_name not in (None, "cuda") or not cell.architectures:
            continue
        from provisor.manifest.loader import is_built_in

        for name, provider in cell.providers.items():
            own = [image for image in view.images if not libraries.is_nvidia_library(image.name)]
            plugins = plugins_of(cell, own, name)
            with_code = [
                image for image in (plugins if provider.libraries else own * bool(provider.toolkit)) if image.binary.gpu
            ]
            # Compiled in, the provider's code is in no known library, so any of them may have it.
            for group in [[image] for image in with_code] if provider.libraries else filter(None, [with_code]):
                if absent := _absent(cell, group):
                    # A default that the project cannot follow breaks no promise of the manifest's.
                    is_default = all(is_built_in(item.name) for item in cell.architectures)
                    message = f"has no {listed(absent, 12)}, which the plan calls for"
                    yield Problem(group[0].member, message, fix, Severity.WARNING if is_default else None)
            if (
                not with_code
                and not all(map(is_built_in, provider.architectures))
                and (plugins or not provider.libraries)
            ):
                message = f'has no GPU code, and provider "{name}" lists architectures'
                yield Problem(plugins[0].member if plugins else None, message, fix, Severity.WARNING)


def _absent(cell: Cell, images: Sequence[InstalledBinary]) -> list[str]:
    code: list[GpuCode] = [item for image in images for item in image.binary.gpu]
    present = {(item.kind, item.architecture) for item in code}
    wanted = [(kind, str(item.name)) for item in cell.architectures for kind in ("sass", "ptx") if getattr(item, kind)]
    return [code_name(*item) for item in wanted if item not in present]
