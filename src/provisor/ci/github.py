"""The job graph as GitHub Actions workflows."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from provisor.ci import shells
from provisor.ci.model import Dialect, Expanding, Job, Leg, Machine, Pipeline, PipelineSource
from provisor.ci.triggers import triggers_of
from provisor.manifest.values import origin
from provisor.support.errors import UsageError
from provisor.support.templates import Templates
from provisor.support.yaml_text import Verbatim, inline

DIALECT = Dialect(
    system="github",
    title="GitHub Actions",
    most_legs=256,
    fixed=lambda machine: machine.image and (machine.image, machine.gpu),
)
FOLDER = ".github/workflows"
# Each commit is the one that the tag names in the action's repository.
_ACTIONS = {
    "checkout": ("3d3c42e5aac5ba805825da76410c181273ba90b1", "v7.0.1"),
    "setup-python": ("5fda3b95a4ea91299a34e894583c3862153e4b97", "v7.0.0"),
    "cache": ("27d5ce7f107fe9357f9df03efb73ab90386fccae", "v5.0.5"),
    "upload-artifact": ("bbbca2ddaa5d8feaa63e36b76fdaad77386f024f", "v7.0.0"),
    "download-artifact": ("3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c", "v8.0.1"),
}
# Without a status function, a job is skipped along with any job that it needs.
_NOTHING_FAILED = "!cancelled() && !failure()"


def render(source: PipelineSource, pipelines: Sequence[Pipeline], templates: Templates) -> dict[str, str]:
    ci = source.manifest.ci
    for file in (gate.file for pipeline in pipelines for gate in pipeline.gates):
        if file.rpartition("/")[0] != FOLDER:
            raise UsageError(f"GitHub calls only the workflows in {FOLDER}. Move {file} there.", origin(file))
    render_workflow = replace(templates, literal=_literal).render
    return {
        f"{FOLDER}/{ci.name}-{pipeline.name}.yml": render_workflow(
            "github.yml",
            name=f"{ci.name} {pipeline.name}",
            pipeline=pipeline,
            triggers=triggers_of(source.manifest),
            env=ci.env,
            jobs=[_job(job, pipeline) for job in pipeline.jobs],
            gate_condition=_expression(_NOTHING_FAILED) if pipeline.is_selective else None,
            everything=[*(job.id for job in pipeline.jobs), *(gate.id for gate in pipeline.gates)],
            required=f"{ci.name} required",
            plain_runner=_runner(pipeline.jobs[0].machine),
            actions={name: Verbatim(f"actions/{name}@{pin} # {tag}") for name, (pin, tag) in _ACTIONS.items()},
            bash=shells.bash,
            as_written=lambda text: Verbatim(inline(text)),
            secret=lambda name: _expression(f"secrets.{name}"),
            toolchain_key=_toolchain_key,
        ).decode()
        for pipeline in pipelines
    }


def selection(
    source: PipelineSource, pipeline: Pipeline, legs: Mapping[str, Sequence[Leg]], templates: Templates
) -> str:
    """Lines for the file that GITHUB_OUTPUT names."""
    return "".join(f"{job}={json.dumps(list(map(_row, own)))}\n" for job, own in legs.items())


def _job(job: Job, pipeline: Pipeline) -> dict[str, object]:
    variables = dict.fromkeys(name for leg in job.legs for name in leg.variables)
    output = f"needs.plan.outputs.{job.id}"
    is_chosen = pipeline.is_selective and job.is_matrix
    return {
        "id": job.id,
        "title": Expanding({"build": "build $CELL", "test": "test $SUITE on $CELL"}.get(job.kind, job.id)),
        "needs": job.needs,
        "condition": _expression(f"{_NOTHING_FAILED} && {output} != '[]'") if is_chosen else None,
        # act reads the matrix of a job that it then skips.
        "chosen": _expression(f"fromJSON({output} || '[]')") if is_chosen else None,
        "rows": list(map(_written_row, job.legs)) if job.is_matrix else [],
        "titles": [Verbatim(leg.title) for leg in job.legs],
        "runner": _expression("matrix.runner") if job.is_matrix else _runner(job.machine),
        "image": job.machine.image,
        "gpu": job.machine.gpu,
        "minutes": job.minutes,
        "permissions": _permissions(job),
        "env": {name: Expanding(f"${name}") for name in variables},
        "outputs": {
            other.id: _expression(f"steps.select.outputs.{other.id}")
            for other in pipeline.jobs
            if other.is_matrix and pipeline.is_selective and job.kind == "plan"
        },
        "steps": job.steps,
    }


def _permissions(job: Job) -> dict[str, str]:
    """Empty for a job that needs no more than the workflow's."""
    if any(step.is_trusted for step in job.runs):
        return {"contents": "read", "id-token": "write"}
    return {"contents": "write"} if any(step.push_token for step in job.runs) else {}


def _row(leg: Leg) -> dict[str, object]:
    return {**{_matrix_key(name): value for name, value in leg.variables.items()}, "runner": _runner(leg.machine)}


def _written_row(leg: Leg) -> Verbatim:
    """actionlint takes the word null for no value, even in quotes, and zizmor frowns on the way round that."""
    row = _row(leg)
    text = inline({key: "${{ 'null' }}" if value == "null" else value for key, value in row.items()})
    return Verbatim(text + " # zizmor: ignore[obfuscation]" * ("null" in row.values()))


def _runner(machine: Machine) -> str | tuple[str, ...]:
    return machine.labels[0] if len(machine.labels) == 1 else machine.labels


def _matrix_key(variable: str) -> str:
    return variable.removeprefix("CELL_").lower()


def _expression(text: str) -> Verbatim:
    return Verbatim(f"${{{{ {text} }}}}")


def _toolchain_key(files: Sequence[str]) -> Verbatim:
    hashed = _expression(f"hashFiles({', '.join(map(repr, files))})") if files else ""
    return Verbatim(f"toolchains-${{{{ matrix.cell }}}}@{hashed}")


def _literal(value: object) -> object:
    if isinstance(value, Expanding):
        return re.sub(r"\$([A-Z_]+)", lambda match: _expression(f"matrix.{_matrix_key(match[1])}"), value)
    if isinstance(value, str) and not isinstance(value, Verbatim):
        return value.replace("${{", "${{ '${{' }}")
    return value
