"""`provisor build`: plan, toolchain, CMake, pack, validate, and only then deliver."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from provisor.audit.findings import Report
from provisor.builder.cache import has_packed, validate_cached
from provisor.builder.cell import build_cell
from provisor.builder.compile_commands import offer_compile_commands
from provisor.builder.host import choose_cells, choose_configs, choose_homes, kinds_for
from provisor.builder.options import BuildOptions
from provisor.builder.provision import ResolvedToolchains, provision_toolchains
from provisor.manifest.interpolation import looks_like_template
from provisor.manifest.loader import load_manifest
from provisor.manifest.model import Manifest
from provisor.manifest.values import origin
from provisor.packages.context import PackContext
from provisor.planning.model import Plan
from provisor.project.loading import manifest_path, project_templates
from provisor.project.sources import sync_submodules
from provisor.support.environment import with_environment
from provisor.support.errors import UsageError, WorkError
from provisor.support.events import Reporter
from provisor.support.files import check_writable, deliver, display, empty_folder, write_text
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
    plan, toolkits = choose_cells(folder, loaded, options, homes, reporter)
    if not options.build and (options.wheel or options.nuget or options.sdk):
        reporter.warn("nothing is packed without the build phase. Add --build.")
        options = replace(options, wheel=False, nuget=False, sdk=False)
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
        _check_early(products, options, loaded)

    moves: dict[Path, Path] = {}
    whole = Report((), (), options.strict)
    with ExitStack() as held:
        held.enter_context(with_environment({"UV_OFFLINE": "1"} if options.offline else {}))
        if not options.dry_run:
            check_writable(build_dir, "--build-dir")
            if options.wheel or options.nuget or options.sdk or options.sdist:
                check_writable(out, "--out")
            held.enter_context(in_use())
        # An sdist alone needs no compiler.
        compiled = [] if options.sdist and not (options.wheel or options.nuget or options.sdk) else products
        tools = provision_toolchains(
            replace(plan, cells=tuple(product.cell for product in compiled)),
            loaded,
            manifest_file,
            folder,
            options,
            toolkits,
            homes,
            reporter,
        )
        if not options.dry_run:
            works = [build_dir / product.cell.id / config for product in compiled for config in configs]
            _hold(build_dir, [*works, *[build_dir / "sdist"] * options.sdist], held, reporter)
        run = _Run(plan, loaded, manifest_file, options, tools, build_dir, held, reporter)
        for config in configs:
            packed = run.cells(compiled, config)
            if options.sdist and config == configs[0] and not options.dry_run:
                packed.append(run.sdist(products[0]))
            if len({path.name for path in packed}) < len(packed):
                from provisor.packages.nuget.merge import merge_packages

                merged = build_dir / compiled[-1].cell.id / config / "pack/merged"
                packed = merge_packages(packed, merged, templates, int(loaded.nuget.split_above), reporter)
            if packed:
                with reporter.step("Validate"):
                    report = run.validate(packed)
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
    """What every cell of one build shares. The steps that few builds take import their modules themselves."""

    plan: Plan
    manifest: Manifest
    manifest_file: Path
    options: BuildOptions
    tools: ResolvedToolchains
    build_dir: Path
    held: ExitStack
    reporter: Reporter

    def cells(self, products: Sequence[PackContext], config: str) -> list[Path]:
        options, packed = self.options, []
        managed_ids = set()
        for product in products:
            cell, work = product.cell, self.build_dir / product.cell.id / config
            runner = self._runner(work)
            self.reporter.note(f"{cell.id} {config}: {self.plan.project.name} {self.plan.context.version}")
            if options.builder == "cibuildwheel" and not cell.platform.is_custom:
                from provisor.builder.cibuildwheel.run import build_with_cibuildwheel

                packed += build_with_cibuildwheel(product, self.manifest_file, config, options, work, runner)
            if cell.id in self.tools.choices:
                packed += build_cell(product, config, options, self.tools, work, runner)
            # What the cells share is packed once.
            if "nuget" in kinds_for(cell, options) and cell.managed_id and cell.managed_id not in managed_ids:
                managed_ids.add(cell.managed_id)
                packed += _build_managed(product, config, self.tools.dotnet, work, runner)
        return packed

    def sdist(self, product: PackContext) -> Path:
        from provisor.packages.sdist.pack import pack_sdist

        work = self.build_dir / "sdist"
        self._runner(work)
        with self.reporter.step("Pack the sdist"):
            settings = (product.folder, self.manifest, self.manifest_file, self.plan.context, work / "pack")
            return pack_sdist(*settings, nightly=self.options.nightly, outputs=product.outputs, reporter=self.reporter)

    def validate(self, packages: Sequence[Path]) -> Report:
        options, waivers = self.options, (*self.manifest.waivers, *self.options.waivers)

        def afresh() -> Report:
            from provisor.audit.check import Checks, check

            checks = Checks(
                resolve=options.resolve,
                install=options.install,
                strict=options.strict,
                waivers=waivers,
                dotnet=self.tools.dotnet,
            )
            return check(packages, self.plan, checks, self.reporter)

        if options.resolve or options.install:  # These ask an index and the machine.
            return afresh()
        record = packages[0].parent.with_name("validated.json")
        return validate_cached(packages, (self.plan, options.strict, waivers), record, afresh)

    def _runner(self, work: Path) -> Runner:
        return self.held.enter_context(_workspace(self.build_dir, work, self.reporter, dry_run=self.options.dry_run))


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


def _check_early(products: Sequence[PackContext], options: BuildOptions, manifest: Manifest) -> None:
    from provisor.audit.waivers import check_waivers

    check_waivers((*manifest.waivers, *options.waivers))
    for product in products:
        _check_packing(product, kinds_for(product.cell, options))


def _check_packing(product: PackContext, kinds: Sequence[str]) -> None:
    if "wheel" in kinds:
        from provisor.packages.wheel.alias import alias_metadata
        from provisor.packages.wheel.pack import check_wheel

        check_wheel(product)
        for alias in product.cell.aliases:
            alias_metadata(product, alias)
    if "nuget" in kinds:
        from provisor.packages.nuget.managed import managed_project
        from provisor.packages.nuget.native import check_nuget

        check_nuget(product)
        if managed := product.cell.settings.nuget.managed:
            managed_project(product, managed)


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


def _build_managed(product: PackContext, config: str, dotnet: Path | None, work: Path, runner: Runner) -> list[Path]:
    from provisor.packages.nuget.managed import pack_command, pack_managed

    managed = product.cell.settings.nuget.managed
    if managed is None or dotnet is None:
        runner.reporter.note(
            f"Skipping the optional {product.cell.managed_id}: there is no dotnet, and none can be fetched."
        )
        return []
    command = pack_command(product, managed, dotnet, config, work / "managed")
    with runner.reporter.step("Pack the managed package"):
        if runner.dry_run:
            runner.run(command)
            return []
        return [pack_managed(product, command, work / "managed", work / "pack", runner)]
