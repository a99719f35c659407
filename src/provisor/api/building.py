"""`provisor build`: plan, toolchain, CMake, pack, validate, and only then deliver."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path

from provisor.api.choosing import choose_cells, choose_configs, choose_homes, choose_pythons
from provisor.api.containers import build_with_cibuildwheel
from provisor.api.options import BuildOptions
from provisor.audit.check import Checks, check
from provisor.audit.findings import Report
from provisor.audit.waivers import check_waivers
from provisor.driver.run import Job, Phases, drive
from provisor.driver.submodules import sync_submodules
from provisor.manifest.loader import find_manifest, load_manifest
from provisor.manifest.values import origin
from provisor.pack.managed import managed_project, pack_command, pack_managed
from provisor.pack.nuget import check_nuget, pack_nuget
from provisor.pack.product import Product
from provisor.pack.sdk import pack_sdk
from provisor.pack.wheel import check_wheel, pack_wheel
from provisor.planning.model import Plan
from provisor.planning.stage import Stage, components_of
from provisor.support.errors import PrerequisiteError, UsageError, WorkError
from provisor.support.events import Reporter
from provisor.support.files import deliver, display, empty_folder, write_text
from provisor.support.locks import locked
from provisor.support.process import Runner
from provisor.support.templates import Templates
from provisor.toolchains import dotnet
from provisor.toolchains.cuda import Toolkit
from provisor.toolchains.pythons import Python
from provisor.toolchains.toolchain import assemble, runtime_libraries


@dataclass(frozen=True)
class BuildResult:
    plan: Plan
    artifacts: tuple[Path, ...]
    report: Report


class ValidationError(WorkError):
    """What was packed has an error finding, and was kept out of the output folder."""

    def __init__(self, report: Report, out: Path) -> None:
        super().__init__(
            f"validation failed, so nothing was put in {display(out)}. The packages are at the paths above."
        )
        self.report = report


def build(
    project: Path | str = ".",
    *,
    manifest: Path | str | None = None,
    options: BuildOptions | None = None,
    reporter: Reporter | None = None,
) -> BuildResult:
    """Builds, tests and packs. The output folder changes only once everything has passed."""
    options, reporter = options or BuildOptions(), reporter or Reporter()
    loaded = load_manifest(Path(project), Path(manifest) if manifest else None)
    folder = Path(project).resolve()
    manifest_file = Path(manifest or find_manifest(folder) or "").resolve()
    configs, homes = choose_configs(options.configs), choose_homes(loaded, options.homes)
    plan, toolkits = choose_cells(folder, loaded, options, homes, reporter)
    if not options.build and (options.wheel or options.nuget or options.sdk):
        reporter.warn("nothing is packed without the build phase. Add --build.")
        options = replace(options, wheel=False, nuget=False, sdk=False)
    waivers = (*loaded.waivers, *options.waivers)
    check_waivers(waivers)
    checks = Checks(resolve=options.resolve, install=options.install, strict=options.strict, waivers=waivers)
    templates = Templates("packaging", folder / loaded.templates if loaded.templates else None)
    templates.check(origin(loaded.templates))
    build_dir = Path(options.build_dir or folder / "build").resolve()
    out = Path(options.out or folder / "dist").absolute()
    for path in (folder, build_dir):
        if ";" in str(path):
            raise UsageError(f"CMake takes ; for a list's separator, so it cannot work in {path}. Rename that folder.")
    if options.sync_submodules:
        sync_submodules(folder, Runner(reporter, dry_run=options.dry_run))
    products = [
        Product(
            project=plan.project,
            folder=folder,
            outputs=(build_dir, out.resolve()),
            context=plan.context,
            cell=cell,
            runtime={},
            templates=templates,
            reporter=reporter,
        )
        for cell in plan.cells
    ]
    for product in products:
        _check_early(product, options)

    moves: dict[Path, Path] = {}
    whole = Report((), (), options.strict)
    with ExitStack() as held:
        for config in configs:
            packed: dict[str, Path] = {}
            for product in products:
                work = build_dir / product.cell.id / config
                runner = held.enter_context(_workspace(build_dir, work, reporter, dry_run=options.dry_run))
                reporter.note(f"{product.cell.id} {config}: {plan.project.name} {plan.context.version}")
                own = options
                if options.builder == "cibuildwheel":
                    wheels = build_with_cibuildwheel(product, manifest_file, config, options, work, runner)
                    packed |= {path.name: path for path in wheels}
                    own = replace(options, wheel=False)
                if options.builder == "native" or own.nuget or own.sdk:
                    packed |= _build_cell(product, config, own, toolkits, homes, work, runner, packed)
            if packed:
                with reporter.step("Validate"):
                    report = check(list(packed.values()), plan, checks, reporter)
                    if not report.ok:
                        raise ValidationError(report, out)
                # Every configuration gives the same file names.
                targets = {path: out / ("" if config == configs[0] else config) / path.name for path in packed.values()}
                whole = whole.joined(report.moved({str(path): display(target) for path, target in targets.items()}))
                moves |= targets
        deliver(moves.items())
    return BuildResult(plan, tuple(moves.values()), whole)


def _check_early(product: Product, options: BuildOptions) -> None:
    if options.wheel:
        check_wheel(product)
    if options.nuget:
        check_nuget(product)
        if managed := product.cell.settings.nuget.managed:
            managed_project(product, managed)
            if managed.required and not options.dry_run and not dotnet.find_dotnet():
                raise PrerequisiteError(f"{product.cell.managed_id} needs dotnet. {dotnet.ADVICE}")


@contextmanager
def _workspace(build_dir: Path, work: Path, reporter: Reporter, *, dry_run: bool) -> Iterator[Runner]:
    """Holds one cell and configuration's folder, and starts its log afresh."""
    if dry_run:
        yield Runner(reporter, dry_run=True)
        return
    if not build_dir.exists():
        write_text(build_dir / ".gitignore", "*\n")
    with locked(work, reporter):
        empty_folder(work / "pack")
        with (work / "build.log").open("w", encoding="utf-8") as log:
            yield Runner(reporter, log)


def _build_cell(
    product: Product,
    config: str,
    options: BuildOptions,
    toolkits: Sequence[Toolkit],
    homes: Mapping[str, Path],
    work: Path,
    runner: Runner,
    already: Mapping[str, Path],
) -> dict[str, Path]:
    """Returns what it packed, by what each thing is, so that what cells share is packed once."""
    cell, reporter = product.cell, runner.reporter
    source = (product.folder / cell.settings.cmake.source).resolve()
    pythons = choose_pythons(cell, options, reporter)
    with reporter.step("Find the toolchain"):
        toolchain = assemble(
            cell, source, pythons, toolkits, homes, runner,
            ninja=options.generator.startswith("Ninja"), compiler_cache=options.compiler_cache,
        )  # fmt: skip
    product = replace(product, runtime=runtime_libraries(cell, toolchain.sdks))
    phases = Phases(**{item.name: getattr(options, item.name) for item in fields(Phases)})
    kinds = [kind for kind in ("wheel", "nuget", "sdk") if getattr(options, kind)]
    components = (
        name for kind in kinds for name in components_of(getattr(cell.settings, kind).components, cell.providers)
    )
    job = Job(
        cell=cell,
        toolchain=toolchain,
        config=config,
        phases=phases,
        components=tuple(dict.fromkeys(components)),
        source=source,
        work=work,
    )
    stages = drive(job, pythons, runner)
    packed = {} if options.dry_run else {path.name: path for path in _pack(product, stages, kinds, work / "pack")}
    if options.nuget and cell.managed_id and cell.managed_id not in already:
        packed |= _build_managed(product, config, work, runner)
    return packed


def _pack(product: Product, stages: Mapping[Python, Stage], kinds: Sequence[str], into: Path) -> Iterator[Path]:
    for python, stage in stages.items() if "wheel" in kinds else ():
        with product.reporter.step(f"Pack the wheel for {python.name}" if len(stages) > 1 else "Pack the wheel"):
            yield pack_wheel(product, stage, python, into)
    # The native libraries are the same in every Python's stage.
    if "nuget" in kinds:
        with product.reporter.step("Pack the NuGet package"):
            yield pack_nuget(product, next(iter(stages.values())), into)
    if "sdk" in kinds:
        with product.reporter.step("Pack the SDK archive"):
            yield pack_sdk(product, next(iter(stages.values())), into)


def _build_managed(product: Product, config: str, work: Path, runner: Runner) -> dict[str, Path]:
    managed, identifier = product.cell.settings.nuget.managed, product.cell.managed_id
    if managed is None or identifier is None:
        return {}
    program = dotnet.find_dotnet()
    if program is None:
        runner.reporter.note(f"Skipping the optional {identifier}: there is no dotnet. {dotnet.ADVICE}")
        return {}
    command = pack_command(product, managed, program.path, config, work / "managed")
    with runner.reporter.step("Pack the managed package"):
        if runner.dry_run:
            runner.run(command)
            return {}
        return {identifier: pack_managed(product, command, work / "managed", work / "pack", runner)}
