"""CUDA's versions, architectures and libraries, as planning and the readers see them."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from provisor.platforms.systems import RuntimeLibrary
from provisor.platforms.table import Platform
from provisor.registry import Lazy
from provisor.toolkits.cuda import fatbin, libraries
from provisor.toolkits.interface import Architecture, GpuToolkit, ToolkitAuditor, ToolkitCompiler


@dataclass(frozen=True)
class CudaArchitecture(Architecture):
    """A compute capability, such as 90 or 90a, and which kinds of code to keep for it."""

    sass: bool = True
    ptx: bool = False

    def __str__(self) -> str:
        return self.name + ("-virtual" if not self.sass else "+ptx" if self.ptx else "")

    @property
    def cmake(self) -> str:
        return self.name + ("-virtual" if not self.sass else "" if self.ptx else "-real")

    @property
    def sort_key(self) -> tuple[int, str]:
        return int(self.name.rstrip("af")), self.name

    def merge(self, other: Architecture) -> Architecture:
        assert isinstance(other, CudaArchitecture)
        return replace(other, sass=self.sass or other.sass, ptx=self.ptx or other.ptx)

    def spell(self, style: str) -> list[str]:
        if style == "gencode":
            codes = [*[f"sm_{self.name}"] * self.sass, *[f"compute_{self.name}"] * self.ptx]
            return [f"-gencode=arch=compute_{self.name},code={code}" for code in codes]
        if style == "dotted":
            major = self.name.rstrip("af")[:-1]
            return [f"{major}.{self.name[len(major) :]}{'+PTX' * self.ptx}"]
        return super().spell(style)


class CudaToolkit(GpuToolkit):
    name = "cuda"
    title = cmake_language = "CUDA"
    vendor = "NVIDIA"
    default_version = "13.0"
    wheel_label = "cu"
    code_sections = (".nv_fatbin", ".nv_fatb")  # PE cuts a section's name to eight characters.
    code_prefixes: Mapping[str, str] = {"sass": "sm", "ptx": "compute"}
    driver_symbols = (*(f"cu{letter}" for letter in "ABCDEFGHIJKLMNOPQRSTUVWXYZ"), "nvml")
    static_runtimes: Mapping[str, tuple[str, tuple[str, ...]]] = {
        "cudart": ("libcudart", ("cudaGetDeviceCount", "cudaLaunchKernel", "cudaMalloc", "__cudaRegisterFatBinary"))
    }
    compiler = Lazy[ToolkitCompiler]("provisor.toolkits.cuda.compiler:CudaCompiler")
    auditor = Lazy[ToolkitAuditor]("provisor.toolkits.cuda.auditor:CudaAuditor")

    def parse_version(self, text: str) -> str:
        match = re.fullmatch(r"(\d\d(?:\.\d+)?)(?:\.\d+|\.?\*|\.x)?", text.strip())
        if not match:
            raise ValueError(f'"{text}" is not a CUDA version. Write it as 12.9 or 13.0.')
        return match[1]

    def parse_architecture(self, text: str) -> Architecture:
        match = re.fullmatch(
            r"(sm|compute)?[_-]?([1-9]\d?)\.?(\d)([af]?)\s*(\+\s*ptx|-real|-virtual)?", text.strip().lower()
        )
        if not match:
            raise ValueError(f'"{text}" is not a GPU architecture. Write it as 80, 90a or 120+ptx.')
        prefix, major, minor, variant, suffix = match.groups("")
        ptx_only = suffix == "-virtual" or (prefix == "compute" and not suffix)
        return CudaArchitecture(major + minor + variant, sass=not ptx_only, ptx=ptx_only or "ptx" in suffix)

    def parse_cmake_architecture(self, text: str) -> Architecture:
        return self.parse_architecture(text if "-" in text else f"{text}+ptx")

    @property
    def component_names(self) -> Sequence[str]:
        return list(libraries.facts()["components"])

    def runtime_libraries(self, components: Iterable[str], version: str, platform: Platform) -> list[RuntimeLibrary]:
        return [
            libraries.component(name, version, platform) for name in components if libraries.exists_on(name, platform)
        ]

    def library_name(self, file_name: str) -> str | None:
        return libraries.bare_name(file_name) if libraries.is_nvidia_library(file_name) else None

    def loader_facts(self, version: str, platform: Platform) -> dict[str, object]:
        file = "nvcuda.dll" if platform.system == "windows" else "libcuda.so.1"
        return {"file": file, "cuda": libraries.major_of(version), "version": libraries.oldest_driver(version)}

    def payload_finder(self) -> Callable[[bytes], Iterable[range]]:
        return fatbin.PayloadFinder().found_in

    has_component = staticmethod(libraries.exists_on)
    component_wheels = staticmethod(libraries.wheel_names)
    wheel_majors = staticmethod(libraries.wheel_majors)
    library_patterns = staticmethod(libraries.soname_patterns)
    comes_with_driver = staticmethod(libraries.comes_with_driver)
    read_device_code = staticmethod(fatbin.read_fatbins)
