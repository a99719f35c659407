"""Makes a pipeline's jobs from the plan."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from provisor.ci.machines import Machines, check_runners
from provisor.ci.model import Dialect, HandWritten, Job, Leg, Pipeline, PipelineSource, Step
from provisor.ci.names import legal_id
from provisor.ci.steps import Steps, check_steps
from provisor.manifest.ci import USUAL_PLATFORM, JobKind
from provisor.manifest.model import Manifest
from provisor.manifest.values import PipelineName, origin
from provisor.planning.filters import matches_any_filter, matches_filter
from provisor.planning.matrix import plan_all
from provisor.planning.model import Cell, Context, Plan, Selection
from provisor.planning.suites import check_suites, installed_kinds, suites_of, suppliers
from provisor.support.errors import Location, UsageError

# The files must be the same whoever writes them, and at whichever commit.
_ANYWHERE = Context(host=USUAL_PLATFORM, version=Version("0"))
_OLDEST_PYTHON = 11
_LONGEST_MARK = 20


@dataclass(frozen=True)
class _Work:
    """A leg, before it has been put in a matrix with others of the same steps."""

    leg: Leg
    steps: tuple[Step, ...]
    minutes: int
    cell: Cell


def check_settings(manifest: Manifest) -> None:
    check_suites(manifest)
    check_runners(manifest)
    check_steps(manifest.ci)
    python = manifest.ci.python
    if python.endswith("t") or int(python[2:]) < _OLDEST_PYTHON:
        raise UsageError(
            f"Provisor runs on Python 3.{_OLDEST_PYTHON} or later, with the GIL. Name one.", origin(python)
        )


def plan_of(manifest: Manifest, name: PipelineName) -> Plan:
    """The cells that a pipeline has jobs for."""
    ci, plan = manifest.ci, plan_all(manifest, Selection(pipeline=name), _ANYWHERE)
    kept = {cell.id: cell for cell in plan.cells if not any(matches_filter(when, cell, name) for when in ci.exclude)}
    wanted = [
        cell for cell in kept.values() if name != "pull-request" or matches_any_filter(ci.pull_request, cell, name)
    ]
    if not wanted:
        where = ci.origins.get("pull_request" if kept else "exclude") or manifest.origins.get("flavors")
        raise UsageError(f"the {name} pipeline would have no cell. Leave it one.", where)
    if name != "pull-request" and "wheel" in plan.kinds:
        _check_aliases(wanted, [cell for cell in plan.cells if cell.id not in kept], ci.origins.get("exclude"))
    ids = {cell.id for cell in wanted}
    for cell in wanted:
        for other in suppliers(cell, plan.cells):
            if other.id not in kept:
                raise UsageError(
                    f"{cell.id} needs a wheel that {other.id} packs, and that cell is excluded from the {name} "
                    "pipeline. Exclude both or neither.",
                    ci.origins.get("exclude"),
                )
            ids.add(other.id)
    return replace(plan, cells=tuple(cell for cell in plan.cells if cell.id in ids))


def _check_aliases(kept: Sequence[Cell], excluded: Sequence[Cell], where: Location | None) -> None:
    """A release would pass without the alias, since nothing of an excluded cell is asked for."""
    shipped = {cell.wheel_name for cell in kept}
    for cell in excluded:
        for alias in (alias for alias in cell.aliases if alias.target in shipped):
            raise UsageError(
                f"{cell.id} packs the alias {alias.name}, and that cell is excluded. "
                "The first of `platforms` packs it, so list one first that is not excluded.",
                where,
            )


def make_pipeline(source: PipelineSource, dialect: Dialect, name: PipelineName, plan: Plan) -> Pipeline:
    ci = source.manifest.ci
    machines, steps = Machines(source.manifest, dialect, name), Steps(source, dialect.system, name)
    selects = name == "pull-request"
    alone = (Leg(machine=machines.for_no_cell()),)
    first = Job(id="plan", kind="plan", steps=steps.plan(selects=selects), minutes=int(ci.timeouts.plan), legs=alone)

    building = _builds(source.manifest, plan, machines, steps)
    builds = [replace(job, needs=(first.id,)) for job in _matrices("build", building, dialect)]
    builder = {leg.cell: job.id for job in builds for leg in job.legs}
    testing, untested = _tests(source.manifest, plan, machines, steps)
    tests = [
        replace(job, needs=(*[first.id] * selects, *dict.fromkeys(builder[c] for leg in job.legs for c in leg.inputs)))
        for job in _matrices("test", testing, dialect)
    ]
    gates: dict[str, HandWritten] = {}
    for title, gate in ci.gates.items():
        if name in gate.pipelines and (file := getattr(gate, dialect.system)):
            own = legal_id(f"gate {title}", gates)
            gates[own] = HandWritten(id=own, file=file, secrets=gate.secrets, needs=tuple(job.id for job in builds))

    jobs = [first, *builds, *tests]
    if not selects:
        needs = (*(job.id for job in (*builds, *tests)), *gates)
        last: dict[JobKind, tuple[Step, ...]] = {
            "gather": steps.gather(plan),
            "publish": steps.publish(),
            "docs": steps.docs(),
        }
        for kind, work in last.items():
            if work:
                minutes = int(getattr(ci.timeouts, kind))
                jobs.append(Job(id=kind, kind=kind, steps=work, minutes=minutes, legs=alone, needs=needs))
                needs = (kind,)
    return Pipeline(name=name, jobs=tuple(jobs), gates=tuple(gates.values()), untested=untested)


def narrowed(pipeline: Pipeline, cells: Collection[str]) -> dict[str, tuple[Leg, ...]]:
    """For each matrix, the legs that build and test these cells, with the builds that those tests need."""
    needed = {
        *cells,
        *(other for job in pipeline.jobs for leg in job.legs if leg.cell in cells for other in leg.inputs),
    }
    return {
        job.id: tuple(leg for leg in job.legs if leg.cell in (needed if job.kind == "build" else cells))
        for job in pipeline.jobs
        if job.is_matrix
    }


def _builds(manifest: Manifest, plan: Plan, machines: Machines, steps: Steps) -> Iterator[_Work]:
    has_cuda = any(cell.cuda for cell in plan.cells)
    carried = any(suite.files for cell in plan.cells for suite in suites_of(manifest, cell, steps.pipeline).values())
    for cell in plan.cells:
        variables = {"CELL": cell.id, "CELL_FLAVOR": cell.flavor, "CELL_PLATFORM": cell.platform.name}
        variables |= {"CELL_CUDA": cell.cuda} if cell.cuda else {}
        # In the split layout, earlier cells may pack every wheel that this one has.
        kinds = [kind for kind in plan.kinds_of(cell) if kind != "wheel" or cell.wheel_names or cell.aliases]
        own = steps.build(cell, kinds, has_cuda=has_cuda, carried=carried)
        leg = Leg(machine=machines.for_build(cell), cell=cell.id, variables=variables)
        yield _Work(leg, own, int(manifest.ci.timeouts.build), cell)


def _tests(manifest: Manifest, plan: Plan, machines: Machines, steps: Steps) -> tuple[list[_Work], tuple[str, ...]]:
    work: list[_Work] = []
    lacking: dict[str, dict[str, None]] = {}
    for cell in plan.cells:
        for name, suite in suites_of(manifest, cell, steps.pipeline).items():
            for kind in set(installed_kinds(suite, plan, cell)) - set(plan.kinds_of(cell)):
                raise UsageError(
                    f'suite "{name}" installs the {kind}, which {cell.id} does not pack. '
                    f'Add the section "{kind}:" to the manifest, or narrow the suite\'s "when".',
                    suite.origins.get("install"),
                )
            machine = machines.for_test(cell, suite)
            if machine is None:
                lacking.setdefault(name, {})[cell.platform.name] = None
                continue
            others = [other.id for other in suppliers(cell, plan.cells)]
            variables = {"SUITE": name, "CELL": cell.id} | ({"CELL_PLATFORM": cell.platform.name} if others else {})
            leg = Leg(machine=machine, cell=cell.id, suite=name, variables=variables, inputs=(cell.id, *others))
            minutes = int(suite.timeout or manifest.ci.timeouts.test)
            work.append(_Work(leg, steps.test(cell, suite, shared=bool(others)), minutes, cell))
    for name in [name for name in lacking if not any(item.leg.suite == name for item in work)]:
        # Leaving it out altogether would let a release pass that it was meant to gate.
        stanza = (
            f"{'gpu: true, ' * manifest.tests[name].gpu}platform: {next(iter(lacking[name]))}, {steps.system}: NAME"
        )
        raise UsageError(
            f'suite "{name}" has no runner on {machines.dialect.title}. '
            f'Give it one in ci.runners, as "own: {{{stanza}}}".',
            origin(name),
        )
    return work, tuple(f"{name} on {platform}" for name, platforms in lacking.items() for platform in platforms)


def _matrices(kind: JobKind, work: Iterable[_Work], dialect: Dialect) -> list[Job]:
    """Legs with the same steps share a job, as far as the system lets them."""
    groups: dict[Hashable, list[_Work]] = {}
    for item in work:
        groups.setdefault((item.steps, item.minutes, dialect.fixed(item.leg.machine)), []).append(item)
    jobs: dict[str, Job] = {}
    for group in groups.values():
        title = " ".join([kind, *_marks(group, [other for other in groups.values() if other is not group])])
        for start in range(0, len(group), dialect.most_legs):
            own = legal_id(title, jobs)
            legs = tuple(item.leg for item in group[start : start + dialect.most_legs])
            jobs[own] = Job(id=own, kind=kind, steps=group[0].steps, minutes=group[0].minutes, legs=legs)
    return list(jobs.values())


def _marks(group: Sequence[_Work], others: Sequence[Sequence[_Work]]) -> Iterator[str]:
    """The words that tell a group from the others: its suite, its machine and its flavor, as far as they are needed."""
    rest = [item for other in others for item in other]
    for mark in (_suite_of, _machine_of, _flavor_of):
        own = {mark(item) for item in group}
        alike = [item for item in rest if mark(item) in own]
        if len(own) == 1 and len(alike) < len(rest):
            yield own.pop()[:_LONGEST_MARK]
            rest = alike


def _suite_of(item: _Work) -> str:
    return item.leg.suite or ""


def _machine_of(item: _Work) -> str:
    return item.leg.machine.name


def _flavor_of(item: _Work) -> str:
    return item.cell.flavor
