"""`provisor build`: plan, toolchain, CMake, pack, validate, and only then deliver."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from provisor.audit.findings import Checks, Report, check_waivers
from provisor.builder.cache import has_packed, validate_cached
from provisor.builder.cell import build_cell
from provisor.builder.host import choose_cells, choose_homes
from provisor.builder.merge import merge_packages
from provisor.builder.options import BuildOptions, CellOptions
from provisor.builder.provision import ResolvedToolchains, open_fetcher, provision_toolchains
from provisor.cmake.options import choose_configs
from provisor.manifest.interpolation import looks_like_template
from provisor.manifest.loader import load_manifest
from provisor.manifest.values import origin
from provisor.packages.context import PackContext, PackJob
from provisor.planning.artifacts import PlannedArtifact
from provisor.planning.model import Cell, Plan
from provisor.project.loading import manifest_path, project_templates
from provisor.project.sources import sync_submodules
from provisor.registry import PACKAGE_KINDS
from provisor.support.environment import with_environment
from provisor.support.errors import UsageError, WorkError, suggest
from provisor.support.events import Reporter
from provisor.support.files import check_writable, deliver, display, empty_folder, replacing, write_text
from provisor.support.locks import locked
from provisor.support.process import Runner
from provisor.toolchains.cache import in_use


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
    manifest_file = manifest_path(folder, manifest)
    configs, homes = choose_configs(options.configs), choose_homes(loaded, options.homes)
    _check_options(options)
    wanted, checks = options.cell_options, replace(options.checks, waivers=(*loaded.waivers, *options.waivers))
    plan, toolkits = choose_cells(folder, loaded, wanted, homes, reporter)
    if wanted.kinds != options.requested_kinds:
        reporter.warn("nothing is packed without the build phase. Add --build.")
    templates = project_templates(folder, loaded)
    templates.check(origin(loaded.templates))
    build_dir = Path(options.build_dir or folder / "build").resolve()
    out = Path(options.out or folder / "dist").absolute()
    for path in (folder, build_dir):
        _check_name(path)
    if options.sync_submodules and not options.offline:
        sync_submodules(folder, Runner(reporter, dry_run=options.dry_run))
    products = [
        PackContext(
            project=plan.project_of(cell),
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
        _warn_of_templates(product)
    # Packing and validating check the same. Only a first build is long enough for that to be too late.
    if not all(has_packed(build_dir / cell.id / config) for cell in plan.cells for config in configs):
        _check_early(plan, products, wanted, checks)

    moves: dict[Path, Path] = {}
    whole = Report((), (), options.strict)
    with ExitStack() as held:
        held.enter_context(with_environment({"UV_OFFLINE": "1"} if options.offline else {}))
        if not options.dry_run:
            check_writable(build_dir, "--build-dir")
            if wanted.kinds:
                check_writable(out, "--out")
            held.enter_context(in_use())
        # A package that belongs to no cell, such as the sdist, needs no compiler.
        own = [planned for planned in plan.artifacts if planned.cell is None]
        compiled = [] if own and len(own) == len(wanted.kinds) else products
        runner, needs = Runner(reporter, dry_run=options.dry_run), options.toolchain_options
        fetcher = open_fetcher(folder, loaded, manifest_file, needs, runner)
        cells = [
            (product.cell, wanted.native_kinds(product.cell)) for product in compiled if wanted.compiles(product.cell)
        ]
        tools = provision_toolchains(cells, folder, needs, toolkits, homes, fetcher, runner)
        if not options.dry_run:
            works = [build_dir / product.cell.id / config for product in compiled for config in configs]
            _hold(build_dir, [*works, *(build_dir / planned.kind for planned in own)], held, reporter)
        template = PackJob(
            folder=build_dir,
            config=configs[0],
            runner=runner,
            manifest=loaded,
            manifest_file=manifest_file,
            nightly=options.nightly,
            tools=tools.package_tools,
        )
        run = _Run(plan, options, tools, template, held)
        for config in configs:
            packed = run.build_cells(compiled, config)
            for planned in own if config == configs[0] else ():
                packed += planned.api.packer.pack(planned, products[0], run.start(build_dir / planned.kind, config))
            if len({path.name for path in packed}) < len(packed):
                merged = build_dir / compiled[-1].cell.id / config / "pack/merged"
                packed = merge_packages(packed, merged, loaded, templates, reporter)
            if packed:
                with reporter.step("Validate"):
                    report = _validate(packed, plan, replace(checks, tools=tools.package_tools), reporter)
                    if not report.ok:
                        raise ValidationError(report, out)
                # Every configuration gives the same file names.
                targets = {path: out / ("" if config == configs[0] else config) / path.name for path in packed}
                whole = whole.joined(report.moved({str(path): display(target) for path, target in targets.items()}))
                moves |= targets
        deliver(moves.items())
    return BuildResult(plan, tuple(moves.values()), whole)


@dataclass(frozen=True)
class _Run:
    """What every cell of one build shares."""

    plan: Plan
    options: BuildOptions
    tools: ResolvedToolchains
    template: PackJob
    """Its folder is the build folder."""
    held: ExitStack

    def start(self, work: Path, config: str) -> PackJob:
        """Open a work folder's log, empty its packages, and return the job that packs there."""
        usual = self.template
        runner = self.held.enter_context(
            _workspace(usual.folder, work, usual.runner.reporter, dry_run=usual.runner.dry_run)
        )
        return replace(usual, folder=work / "pack", config=config, runner=runner)

    def build_cells(self, products: Sequence[PackContext], config: str) -> list[Path]:
        wanted, packed = self.options.cell_options, []
        shared: set[tuple[str, str]] = set()
        for product in products:
            cell = product.cell
            job = self.start(self.template.folder / cell.id / config, config)
            product.reporter.note(f"{cell.id} {config}: {self.plan.project.name} {self.plan.context.version}")
            if wanted.uses_cibuildwheel and not cell.platform.is_custom:
                from provisor.builder.cibuildwheel import build_with_cibuildwheel

                packed += build_with_cibuildwheel(
                    product, job.manifest_file, config, self.options, job.folder.parent, job.runner
                )
            if not wanted.compiles(cell):
                continue
            artifacts = _native_artifacts(self.plan, cell, wanted)
            staged = [planned for planned in artifacts if not planned.is_shared]
            packed += build_cell(product, wanted.native_kinds(cell), staged, self.options.phases, self.tools, job)
            for planned in artifacts:
                if planned.is_shared and (planned.kind, planned.name) not in shared:
                    shared.add((planned.kind, planned.name))
                    packed += planned.api.packer.pack(planned, product, job)
        return packed


def _native_artifacts(plan: Plan, cell: Cell, options: CellOptions) -> list[PlannedArtifact]:
    return [
        planned for planned in plan.artifacts_of(cell) if not (options.uses_cibuildwheel and planned.kind == "wheel")
    ]


def _validate(packages: Sequence[Path], plan: Plan, checks: Checks, reporter: Reporter) -> Report:
    def validate() -> Report:
        from provisor.audit.check import check

        return check(packages, plan, checks, reporter)

    if checks.resolve or checks.install:  # These ask an index and the machine.
        return validate()
    record = packages[0].parent.with_name("validated.json")
    return validate_cached(packages, (plan, checks.strict, checks.waivers), record, validate)


def _check_options(options: BuildOptions) -> None:
    if options.offline and options.resolve:
        raise UsageError("--resolve downloads, and --offline forbids that. Leave one of them out.")
    known = [name for name, kind in PACKAGE_KINDS.items() if kind.flag_help]
    for name in (name for name in options.kinds if name not in known):
        raise UsageError(f'there is no package kind "{name}". {suggest(name, known)}')


def _check_early(plan: Plan, products: Sequence[PackContext], options: CellOptions, checks: Checks) -> None:
    check_waivers(checks.waivers)
    for product in products:
        for planned in _native_artifacts(plan, product.cell, options):
            planned.api.packer.check(planned, product)


def _check_name(folder: Path) -> None:
    if ";" in str(folder):
        raise UsageError(f"CMake takes ; for a list's separator, so it cannot work in {folder}. Rename that folder.")
    if re.search("[\udc80-\udcff]", os.fsencode(folder).decode(errors="surrogateescape")):
        raise UsageError(f"the name of {folder} is not UTF-8, which CMake and uv need. Rename that folder.")


def _warn_of_templates(product: PackContext) -> None:
    for layer in (*product.cell.define_layers, *product.cell.env_layers):
        for text in layer.values():
            if isinstance(text, str) and origin(text) and looks_like_template(text):
                product.reporter.warn(
                    f'{origin(text)}: this is passed on as it is. To fill it in, write {{fill: "{text}"}}.'
                )


def _hold(build_dir: Path, works: Sequence[Path], held: ExitStack, reporter: Reporter) -> None:
    """In one order, or two builds with their configurations the other way round would wait for each other."""
    if not build_dir.exists():
        write_text(build_dir / ".gitignore", "*\n")
    for work in sorted(set(works)):
        held.enter_context(locked(work, reporter))


@contextmanager
def _workspace(build_dir: Path, work: Path, reporter: Reporter, *, dry_run: bool) -> Iterator[Runner]:
    """Starts one cell and configuration's packages and log afresh."""
    if dry_run:
        yield Runner(reporter, dry_run=True)
        return
    empty_folder(work / "pack")
    with (work / "build.log").open("w", encoding="utf-8") as log:
        try:
            yield Runner(reporter, log)
        finally:
            offer_compile_commands(work / "tree", build_dir)


_NAME = "compile_commands.json"


def offer_compile_commands(tree: Path, build_dir: Path) -> None:
    """A copy, since Windows may forbid a link. A build does not fail for want of it."""
    target = build_dir / _NAME
    # The folder is also a tree that the user configured, and the file there is that tree's.
    if (build_dir / "CMakeCache.txt").exists():
        return
    with suppress(OSError):
        commands = (tree / _NAME).read_bytes()
        # An editor reads the project again whenever the file is touched.
        if not target.exists() or target.read_bytes() != commands:
            with replacing(target) as partial:
                partial.write_bytes(commands)
