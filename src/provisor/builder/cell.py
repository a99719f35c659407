"""One cell's part of a build: its native dependencies, CMake, the project's own backend, and packing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from pathlib import Path

from provisor.builder.cache import pack_cached
from provisor.builder.host import kinds_for
from provisor.builder.options import BuildOptions
from provisor.builder.provision import ResolvedToolchains
from provisor.cmake.host_paths import HostPaths
from provisor.cmake.jobs import job_count
from provisor.cmake.options import CMakeBuild, Phases
from provisor.cmake.run import build_and_install
from provisor.packages.context import PackContext
from provisor.packages.nuget.native import pack_nuget
from provisor.packages.sdk.pack import pack_sdk, pack_symbols
from provisor.packages.wheel.alias import pack_alias
from provisor.packages.wheel.pack import pack_wheel
from provisor.packages.wheel.plugins import pack_plugin_wheel
from provisor.packages.wheel.site import site_files
from provisor.planning.interpolation import resolved_values
from provisor.planning.stage import EVERYTHING, Stage, components_of
from provisor.support.environment import with_environment
from provisor.support.events import Reporter
from provisor.support.process import Runner
from provisor.toolchains.materials import materials_of
from provisor.toolchains.pythons import Python
from provisor.toolchains.toolchain import assemble_toolchain, extended_environment, runtime_libraries


def build_cell(
    product: PackContext, config: str, options: BuildOptions, tools: ResolvedToolchains, work: Path, runner: Runner
) -> list[Path]:
    cell, choice = product.cell, tools.choices[product.cell.id]
    phases = Phases(**{item.name: getattr(options, item.name.replace("compiler_", "nvcc_")) for item in fields(Phases)})
    with with_environment(resolved_values(cell.env)):
        toolchain = assemble_toolchain(choice, product.folder, tools.fetcher, runner)
        if toolchain.sources:
            from provisor.cmake.native import build_natives

            jobs = job_count(cell, phases, Reporter())
            toolchain = build_natives(cell, toolchain, config, product.folder, jobs, runner)
    product = replace(
        product,
        runtime=runtime_libraries(cell, toolchain.sdks),
        links_own_runtime=bool(toolchain.gcc),
        materials=tuple(materials_of(choice, tools.fetcher)),
    )
    kinds = kinds_for(cell, options)
    has_backend = bool(cell.settings.wheel.backend and "wheel" in kinds)
    components = [
        name for kind in kinds for name in components_of(getattr(cell.settings, kind).components, cell.providers)
    ]
    paths = HostPaths(product.folder, toolchain.places)
    job = CMakeBuild(
        cell=cell,
        defines=paths.all_filled(cell.defines),
        env=paths.all_filled(cell.env),
        toolchain=toolchain,
        config=config,
        phases=phases,
        components=tuple(dict.fromkeys([*components, *[EVERYTHING] * has_backend])),
        project=product.folder,
        work=work,
        timestamp=product.timestamp,
    )
    stages = build_and_install(job, list(toolchain.pythons)[: 1 if has_backend else None], runner)
    wheels = {python: (product, stage) for python, stage in stages.items()}
    if has_backend and stages and not cell.core_cell:
        wheels = dict(_with_backend(product, job, next(iter(stages.values())), tools, runner))
    if not stages or options.dry_run:
        return []
    staged = list(stages.values())

    def pack(reporter: Reporter) -> Iterator[Path]:

        told = {python: (replace(own, reporter=reporter), stage) for python, (own, stage) in wheels.items()}
        return pack_cell(replace(product, reporter=reporter), staged, told, kinds, work / "pack")

    products, more = [own for own, _ in wheels.values()], [stage for _, stage in wheels.values() if stage not in staged]
    return pack_cached([product, *products], [*staged, *more], kinds, list(wheels), work / "pack", pack)


def _with_backend(
    product: PackContext, job: CMakeBuild, stage: Stage, tools: ResolvedToolchains, runner: Runner
) -> Iterator[tuple[Python, tuple[PackContext, Stage]]]:
    from provisor.cmake.backend import BackendJob, run_backend
    from provisor.packages.wheel.backend_wheel import import_backend_wheel
    from provisor.project.sources import project_files, untracked_files

    folder, backend = product.folder, job.cell.settings.wheel.backend
    if backend is None:
        return
    task = BackendJob(
        job=job,
        backend=backend,
        stage=stage,
        sources=project_files(folder, backend.include, product.outputs) | untracked_files(folder, product.outputs),
        version=str(product.context.version),
        jobs=job_count(job.cell, job.phases, Reporter()),
    )
    for python, choice in zip(job.toolchain.pythons, tools.choices[job.cell.id].pythons, strict=True):
        with runner.reporter.step(f"Run {backend.build_backend} for {python.name}"):
            built = run_backend(task, python, partial(extended_environment, choice, tools.fetcher), runner)
        if built:
            yield python, import_backend_wheel(product, built, stage)


def pack_cell(
    product: PackContext,
    stages: Sequence[Stage],
    wheels: Mapping[Python, tuple[PackContext, Stage]],
    kinds: Sequence[str],
    into: Path,
) -> Iterator[Path]:
    cell, step = product.cell, product.reporter.step
    # The native libraries are the same in every Python's stage.
    native = stages[0]
    described = next((own for own, _ in wheels.values()), product)
    for python, (own, stage) in wheels.items() if "wheel" in kinds and not cell.core_cell else ():
        with step(f"Pack the wheel for {python.name}" if len(wheels) > 1 else "Pack the wheel"):
            yield pack_wheel(own, stage, python, into)
    plugins = cell.split.packed if "wheel" in kinds and cell.split else ()
    parts = site_files(product, native) if plugins else {}
    for plugin in plugins:
        with step(f"Pack {plugin.name}"):
            yield pack_plugin_wheel(replace(product, project=described.project), native, plugin, into, parts)
    for alias in cell.aliases if "wheel" in kinds else ():
        with step(f"Pack {alias.name}"):
            yield pack_alias(described, alias, into)
    if "nuget" in kinds:
        with step("Pack the NuGet package"):
            yield pack_nuget(product, native, into)
    if "sdk" in kinds:
        with step("Pack the SDK archive"):
            yield pack_sdk(product, native, into)
    if cell.has_symbols:
        with step("Pack the debug symbols"):
            yield pack_symbols(product, stages, into)
