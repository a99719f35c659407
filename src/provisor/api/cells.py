"""One cell's part of a build: its native dependencies, CMake, the project's own backend, and packing."""

from collections.abc import Iterator
from dataclasses import fields, replace
from functools import partial
from pathlib import Path

from provisor.api.choosing import kinds_for
from provisor.api.options import BuildOptions
from provisor.api.outfitting import Outfit
from provisor.api.reuse import packed_once
from provisor.driver.placeholders import Places
from provisor.driver.run import Job, Phases, drive, job_count
from provisor.pack.product import Product
from provisor.planning.filling import plain
from provisor.planning.stage import EVERYTHING, Stage, components_of
from provisor.support.events import Reporter
from provisor.support.process import Runner, environment_with
from provisor.toolchains.materials import materials_of
from provisor.toolchains.pythons import Python
from provisor.toolchains.toolchain import assemble, extended_environment, runtime_libraries


def build_cell(
    product: Product, config: str, options: BuildOptions, tools: Outfit, work: Path, runner: Runner
) -> list[Path]:
    cell, choice = product.cell, tools.choices[product.cell.id]
    phases = Phases(**{item.name: getattr(options, item.name) for item in fields(Phases)})
    with environment_with(plain(cell.env)):
        toolchain = assemble(choice, product.folder, tools.fetcher, runner)
        if toolchain.sources:
            from provisor.driver.native import build_natives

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
    job = Job(
        cell=Places(product.folder, toolchain.places).cell(cell),
        toolchain=toolchain,
        config=config,
        phases=phases,
        components=tuple(dict.fromkeys([*components, *[EVERYTHING] * has_backend])),
        project=product.folder,
        work=work,
        timestamp=product.timestamp,
    )
    stages = drive(job, list(toolchain.pythons)[: 1 if has_backend else None], runner)
    wheels = {python: (product, stage) for python, stage in stages.items()}
    if has_backend and stages and not cell.core_cell:
        wheels = dict(_with_backend(product, job, next(iter(stages.values())), tools, runner))
    if not stages or options.dry_run:
        return []
    staged = list(stages.values())

    def pack(reporter: Reporter) -> Iterator[Path]:
        from provisor.api.packing import pack_cell

        told = {python: (replace(own, reporter=reporter), stage) for python, (own, stage) in wheels.items()}
        return pack_cell(replace(product, reporter=reporter), staged, told, kinds, work / "pack")

    products, more = [own for own, _ in wheels.values()], [stage for _, stage in wheels.values() if stage not in staged]
    return packed_once([product, *products], [*staged, *more], kinds, list(wheels), work / "pack", pack)


def _with_backend(
    product: Product, job: Job, stage: Stage, tools: Outfit, runner: Runner
) -> Iterator[tuple[Python, tuple[Product, Stage]]]:
    from provisor.driver.backend import BackendJob, run_backend
    from provisor.pack.foreign import adopted
    from provisor.pack.sources import project_files, untracked_files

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
            yield python, adopted(product, built, stage)
