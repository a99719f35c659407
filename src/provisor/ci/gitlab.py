"""The job graph as GitLab CI's file, and as the child pipeline that a merge request starts."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from provisor.ci import shells
from provisor.ci.model import (
    Cache,
    Checkout,
    Dialect,
    Download,
    Extra,
    Install,
    Job,
    Leg,
    Machine,
    Pipeline,
    PipelineSource,
    Run,
    Select,
    SetUpPython,
    Step,
    Upload,
)
from provisor.ci.names import legal_id
from provisor.ci.triggers import Triggers, triggers_of
from provisor.manifest.values import origin
from provisor.support.errors import UsageError
from provisor.support.templates import Templates

FILE = ".gitlab-ci.yml"
DIALECT = Dialect(system="gitlab", title="GitLab CI", most_legs=200, fixed=lambda machine: machine)

_LONGEST_NAME = 255
_CHILD = "affected-cells.yml"
_ENVIRONMENT = ".provisor/env"
_CACHE = ".provisor/cache"
_DOCKER = {"DOCKER_HOST": "tcp://docker:2375", "DOCKER_TLS_CERTDIR": ""}


def render(source: PipelineSource, pipelines: Sequence[Pipeline], templates: Templates) -> dict[str, str]:
    # GitLab settles a pipeline's jobs before any has run, so the affected ones come in a pipeline of their own.
    for job in (job for pipeline in pipelines for job in pipeline.jobs):
        _check_names(job)
    static = [replace(item, jobs=item.jobs[:1], gates=()) if item.is_selective else item for item in pipelines]
    return {FILE: _render(source, static, templates, _conditions(triggers_of(source.manifest)))}


def selection(
    source: PipelineSource, pipeline: Pipeline, legs: Mapping[str, Sequence[Leg]], templates: Templates
) -> str:
    """The child pipeline."""
    jobs = tuple(replace(job, legs=tuple(legs[job.id])) for job in pipeline.jobs if legs.get(job.id))
    return _render(source, [replace(pipeline, jobs=jobs)], templates, {}, idle=pipeline.jobs[0].machine)


def _render(
    source: PipelineSource,
    pipelines: Sequence[Pipeline],
    templates: Templates,
    conditions: Mapping[str, str],
    idle: Machine | None = None,
) -> str:
    """What jobs share is written once, in hidden jobs: one for each machine, and one for each list of steps."""
    machines: dict[tuple[Machine, tuple[str, ...]], str] = {}
    recipes: dict[str, dict[str, Any]] = {}
    jobs = []
    for pipeline in pipelines:
        for job in pipeline.jobs:
            machine = (
                job.machine,
                tuple(_lines([item for item in job.steps if isinstance(item, Install)], job.machine)),
            )
            machines.setdefault(machine, legal_id(f"on {job.machine.name}", machines.values()))
            recipe = _recipe(job, pipeline, is_child=idle is not None)
            name = next((name for name, other in recipes.items() if other == recipe), None)
            usual = legal_id(f"{pipeline.name} {job.kind}")
            name = name or (legal_id(f"{pipeline.name} {job.id}", recipes) if usual in recipes else usual)
            recipes[name] = recipe
            downloads = any(isinstance(step, Download) for step in job.steps)
            builds = [
                other.id for other in pipeline.jobs if other.kind in ("build", "gather") and other.id in job.needs
            ]
            jobs.append(
                {
                    "name": f"{legal_id(pipeline.name)}_{job.id}",
                    "extends": [f".{machines[machine]}", f".{name}"],
                    "dependencies": [f"{legal_id(pipeline.name)}_{other}" for other in builds if downloads],
                    "rows": [leg.variables for leg in job.legs] if job.is_matrix else [],
                }
            )
    return templates.render(
        "gitlab.yml",
        conditions=conditions,
        # GitLab would expand a $ in a variable's value.
        env={name: value.replace("$", "$$") for name, value in source.manifest.ci.env.items()},
        includes=_includes(pipelines, conditions),
        machines=[{"name": f".{name}", "machine": key[0], "install": key[1]} for key, name in machines.items()],
        recipes={f".{name}": recipe for name, recipe in recipes.items()},
        jobs=jobs,
        child=_CHILD if conditions else None,
        idle=None if jobs else idle,
    ).decode()


def _conditions(triggers: Triggers) -> dict[str, str]:
    """Which pipeline a run is. The first that holds counts."""

    def one_of(patterns: Sequence[str]) -> str:
        choices = (re.sub(r"[./]", r"\\\g<0>", pattern).replace("*", ".*") for pattern in patterns)
        return f"/^({'|'.join(choices)})$/"

    return {
        "release": f"$CI_COMMIT_TAG =~ {one_of(triggers.tags)}",
        "nightly": "$CI_COMMIT_TAG == null && $CI_PIPELINE_SOURCE =~ /^(schedule|web)$/",
        "pull-request": '$CI_PIPELINE_SOURCE == "merge_request_event" || '
        f'($CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH =~ {one_of(triggers.branches)})',
    }


def _includes(pipelines: Sequence[Pipeline], conditions: Mapping[str, str]) -> dict[str, list[str]]:
    """The hand-written files, each with the conditions under which it is included."""
    includes: dict[str, list[str]] = {}
    for pipeline in pipelines:
        for gate in pipeline.gates:
            includes.setdefault(gate.file, []).extend(filter(None, [conditions.get(pipeline.name)]))
    return includes


def _recipe(job: Job, pipeline: Pipeline, *, is_child: bool) -> dict[str, Any]:
    setup = list(takewhile(lambda step: isinstance(step, Checkout | SetUpPython | Extra | Install), job.steps))
    checkout = next(step for step in setup if isinstance(step, Checkout))
    uploads = [step for step in job.steps if isinstance(step, Upload)]
    cached = any(isinstance(step, Cache) for step in job.steps)
    docker = any(_needs_docker(step, job.machine) for step in job.steps)
    selects = any(isinstance(step, Select) for step in job.steps)
    return {
        "stage": job.kind,
        "rule": None if is_child else f'$PROVISOR_PIPELINE == "{pipeline.name}"',
        "interruptible": pipeline.name != "release",
        "timeout": f"{job.minutes} minutes",
        "variables": {
            **({"GIT_DEPTH": "0"} if checkout.history else {}),
            **({"GIT_SUBMODULE_STRATEGY": "recursive"} if checkout.submodules else {}),
            **({"PROVISOR_CACHE_DIR": f"$CI_PROJECT_DIR/{_CACHE}"} if cached else {}),
            **(_DOCKER if docker else {}),
        },
        "id_tokens": {name: {"aud": audience} for step in job.runs for name, audience in step.id_tokens},
        "services": ["docker:dind"] * docker,
        "cache": _CACHE if cached else None,
        # The machine's own before_script installs Provisor, and has to be replaced to get steps in front of that.
        "before": list(_lines(setup, job.machine)) if any(isinstance(step, Extra) for step in setup) else [],
        "script": list(_lines(job.steps[len(setup) :], job.machine)),
        "artifacts": [*(step.folder for step in uploads), *[_CHILD] * selects],
        "expiry": f"{max((step.days for step in uploads), default=7)} days",
    }


def _needs_docker(step: Step, machine: Machine) -> bool:
    return isinstance(step, Run) and step.containers and machine.platform.startswith("linux-")


def _lines(steps: Sequence[Step], machine: Machine) -> Iterator[str]:
    is_windows = machine.platform.startswith("windows-")
    line = shells.powershell if is_windows else shells.bash
    for step in steps:
        if _needs_docker(step, machine):
            yield "command -v docker || { apt-get update && apt-get install --yes --no-install-recommends docker.io; }"
        match step:
            case Install(requirement) if is_windows:
                yield "if (-not (Get-Command py -ErrorAction Ignore)) { choco install python312 --yes --no-progress }"
                yield f"py -3 -m venv {_ENVIRONMENT}"
                yield f'$env:PATH = "$PWD/{_ENVIRONMENT}/Scripts;$env:PATH"'
                yield line(["python", "-m", "pip", "install", requirement])
            case Install(requirement):
                yield f"python3 -m venv {_ENVIRONMENT}"
                yield f'export PATH="$PWD/{_ENVIRONMENT}/bin:$PATH"'
                yield line(["python", "-m", "pip", "install", requirement])
            case Run(words=words):
                yield line(words)
            case Select(words):
                yield f'{line(words)} "--since=$CI_MERGE_REQUEST_DIFF_BASE_SHA" > {_CHILD}'
            case Extra(written=written) if written.run:
                yield written.run


def _check_names(job: Job) -> None:
    for leg in job.legs:
        # How GitLab names the jobs of a matrix, for the pipeline with the longest name.
        name = f"pull_request_{job.id}: [{', '.join(leg.variables.values())}]"
        if len(name) > _LONGEST_NAME:
            raise UsageError(
                f"the job for {leg.title} would have a name of {len(name)} characters, and GitLab takes "
                f"{_LONGEST_NAME} at most. Shorten the flavor's or the suite's name.",
                origin(leg.suite or leg.variables.get("CELL_FLAVOR")),
            )
