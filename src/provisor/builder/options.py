"""What a caller can ask of `build`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from provisor.manifest.model import Waiver
from provisor.planning.model import Selection


@dataclass(frozen=True, kw_only=True)
class BuildOptions:
    selection: Selection = field(default_factory=Selection)
    all: bool = False
    """Every cell that this machine can build, and not just one."""
    nightly: bool = False
    configs: tuple[str, ...] = ("Release",)
    pythons: tuple[str, ...] = ()
    """Versions or paths. By default the running Python, or with `all` the manifest's."""
    build_dir: Path | None = None
    out: Path | None = None
    wheel: bool = False
    nuget: bool = False
    sdk: bool = False
    sdist: bool = False
    homes: Mapping[str, Path] = field(default_factory=dict)
    """Where providers' toolkits and SDKs are installed, by name."""
    reconfigure: bool = False
    clean: bool = False
    build: bool = True
    test: bool = True
    sync_submodules: bool = True
    targets: tuple[str, ...] = ()
    generator: str = "Ninja"
    jobs: int | None = None
    nvcc_threads: int | None = None
    compiler_cache: bool = False
    portable: bool = False
    """On Linux, compile against the glibc in `toolchain.glibc`, whatever this machine has."""
    offline: bool = False
    locked: bool = False
    """Build with what provisor.lock pins, and not with this machine's own compilers, SDKs and Pythons."""
    builder: Literal["native", "cibuildwheel"] = "native"
    resolve: bool = False
    install: bool = False
    strict: bool = False
    waivers: tuple[Waiver, ...] = ()
    """These four are as for `validate`."""
    dry_run: bool = False
