"""The job graph as one Azure pipeline, with stages for each of its three uses."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from provisor.ci import shells
from provisor.ci.model import Dialect, Expanding, Job, Leg, Machine, Pipeline, PipelineSource
from provisor.ci.names import legal_id
from provisor.ci.triggers import triggers_of
from provisor.manifest.values import origin
from provisor.support.errors import UsageError
from provisor.support.templates import Templates
from provisor.support.yaml_text import Verbatim, inline

FILE = "azure-pipelines.yml"
_JOBS_IN_A_STAGE = 256
DIALECT = Dialect(
    system="azure",
    title="Azure Pipelines",
    most_legs=_JOBS_IN_A_STAGE,
    fixed=lambda machine: (machine.image and (machine.image, machine.gpu), machine.pool, machine.demands),
)

_IS_TAG = "startsWith(variables['Build.SourceBranch'], 'refs/tags/')"
_IS_CHANGE = "in(variables['Build.Reason'], 'PullRequest', 'IndividualCI', 'BatchedCI')"
_CONDITIONS = {
    "pull-request": f"and({_IS_CHANGE}, not({_IS_TAG}))",
    "nightly": f"and(not({_IS_CHANGE}), not({_IS_TAG}))",
    "release": _IS_TAG,
}
# Azure has no escape for these, and some of its own variables hold what the author of a pull request typed.
_UNESCAPABLE = re.compile(r"\$\((?:Build|System|Agent|Pipeline)\.[\w.]+\)|^\$\[.*\]$", re.IGNORECASE)


def render(source: PipelineSource, pipelines: Sequence[Pipeline], templates: Templates) -> dict[str, str]:
    text = replace(templates, literal=_literal).render(
        "azure.yml",
        triggers=triggers_of(source.manifest),
        env=source.manifest.ci.env,
        stages=[stage for pipeline in pipelines for stage in _stages(source, pipeline)],
        bash=shells.bash,
        script=_script,
        as_written=lambda text: Verbatim(inline(text)),
        macro=lambda name: Verbatim(f"$({name})"),
        toolchain_key=lambda files: Verbatim(" | ".join(['toolchains | "$(CELL)"', *files])),
        # The task would start a relative path at the workspace, which is above the checkout.
        in_checkout=lambda folder: Verbatim(f"$(Build.SourcesDirectory)/{_literal(folder)}"),
        pattern=lambda artifact: Expanding(f"{artifact}/**"),
    )
    return {FILE: text.decode()}


def selection(
    source: PipelineSource, pipeline: Pipeline, legs: Mapping[str, Sequence[Leg]], templates: Templates
) -> str:
    """The logging commands that set each matrix as an output variable."""
    return "".join(
        f"##vso[task.setvariable variable={job};isOutput=true]{json.dumps(_matrix(own))}\n" for job, own in legs.items()
    )


def _stages(source: PipelineSource, pipeline: Pipeline) -> Iterator[dict[str, object]]:
    """A template's jobs have names that are not known here, so each gate is a stage that the last one can wait for."""
    own = legal_id(pipeline.name)
    jobs = [job for job in pipeline.jobs if not job.follows_gates]
    if (count := sum(len(job.legs) for job in jobs)) > _JOBS_IN_A_STAGE:
        raise UsageError(
            f"the {pipeline.name} pipeline has {count} jobs, and a stage of Azure Pipelines takes "
            f"{_JOBS_IN_A_STAGE} at most. Leave cells out with ci.exclude, or narrow the suites.",
            source.manifest.ci.origins.get("systems"),
        )
    stage: dict[str, object] = {"needs": [], "condition": None, "jobs": [], "template": None}
    yield stage | {"id": own, "condition": _CONDITIONS[pipeline.name], "jobs": _jobs(jobs, pipeline)}
    gates = [f"{own}_{gate.id}" for gate in pipeline.gates]
    for name, gate in zip(gates, pipeline.gates, strict=True):
        yield stage | {"id": name, "needs": [own], "template": gate.file}
    if last := [job for job in pipeline.jobs if job.follows_gates]:
        yield stage | {"id": f"{own}_gather", "needs": [own, *gates], "jobs": _jobs(last, pipeline)}


def _jobs(jobs: Sequence[Job], pipeline: Pipeline) -> list[dict[str, object]]:
    in_stage = {job.id for job in jobs}

    def described(job: Job) -> dict[str, object]:
        output = f"dependencies.plan.outputs['select.{job.id}']"
        is_chosen = pipeline.is_selective and job.is_matrix
        return {
            "id": job.id,
            "needs": [other for other in job.needs if other in in_stage],
            "condition": f"and(not(canceled()), not(failed()), ne({output}, '{{}}'))" if is_chosen else None,
            "chosen": Verbatim(f"$[ {output} ]") if is_chosen else None,
            "matrix": _matrix(job.legs) if job.is_matrix else {},
            "titles": [Verbatim(leg.title) for leg in job.legs],
            "pool": _pool(job.machine, is_matrix=job.is_matrix),
            "image": job.machine.image,
            "gpu": job.machine.gpu,
            "minutes": job.minutes,
            "steps": job.steps,
        }

    return list(map(described, jobs))


def _matrix(legs: Sequence[Leg]) -> dict[str, dict[str, str]]:
    matrix: dict[str, dict[str, str]] = {}
    for leg in legs:
        hosted = {} if leg.machine.pool else {"VM_IMAGE": leg.machine.labels[0]}
        matrix[legal_id(leg.title, matrix)] = {**leg.variables, **hosted}
    return matrix


def _pool(machine: Machine, *, is_matrix: bool) -> dict[str, object]:
    if machine.pool:
        return {"name": machine.pool, **({"demands": machine.demands} if machine.demands else {})}
    return {"vmImage": "$(VM_IMAGE)" if is_matrix else machine.labels[0]}


def _script(text: str) -> str:
    """Azure would judge a script by its last command alone."""
    _refuse_macros(text)
    return text if re.fullmatch(r"[^\n;|]*", text) else f"set -eo pipefail\n{text}"


def _refuse_macros(text: str) -> None:
    if match := _UNESCAPABLE.search(text):
        raise UsageError(
            f"Azure Pipelines would put a value of its own in place of {match[0]}. In a script, read the "
            "environment variable instead: $BUILD_SOURCEBRANCH for $(Build.SourceBranch).",
            origin(text),
        )


def _literal(value: object) -> object:
    if isinstance(value, Expanding):
        return re.sub(r"\$([A-Z_]+)", r"$(\1)", value)
    if isinstance(value, str) and not isinstance(value, Verbatim):
        _refuse_macros(value)
        return "${{ '" + value.replace("'", "''") + "' }}" if "${{" in value else value
    return value
