"""The interface that each CI system implements. `registry.CI_SYSTEMS` lists the implementations."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from provisor.ci.model import LegsByJob, Machine, Pipeline, PipelineSource
from provisor.manifest.section import Key


class CiSystem(ABC):
    name: ClassVar[str]
    """The name in the registry, which is also the system's key in `ci.runners.<name>` and `ci.gates.<name>`."""
    title: ClassVar[str]
    runner_key: ClassVar[Key]
    gate_key: ClassVar[Key]
    hosted_runners: ClassVar[Mapping[str, tuple[str, ...]]]
    """The labels of the hosted runner for each platform. It must include `USUAL_PLATFORM`."""
    output_files: ClassVar[tuple[str, ...]]
    """Glob patterns, relative to the repository root, that match every file that `render` can produce."""
    conflict_advice: ClassVar[str] = ""
    """Ends the advice to move a hand-written file that has the name of a generated one."""
    max_matrix_size: ClassVar[int]
    step_kinds: ClassVar[tuple[str, ...]] = ("run",)
    """The kinds of step in `ci.before` and `ci.after` that the system can run."""

    def apply_runner(self, machine: Machine, value: Any) -> Machine:
        """Return the machine with the value of the system's key in `ci.runners.<name>` applied."""
        return replace(machine, labels=value)

    def default_image(self, platform: str, python: str) -> str | None:
        """Return the container image for a runner that names none."""
        return None

    def matrix_group(self, machine: Machine) -> Hashable:
        """Return a value that is equal for machines that can be in the same matrix."""
        return machine

    @abstractmethod
    def render(self, source: PipelineSource, pipelines: Sequence[Pipeline]) -> dict[str, str]:
        """Render the pipelines, and return each file's text by its path from the repository root."""

    @abstractmethod
    def render_selection(self, source: PipelineSource, pipeline: Pipeline, legs: LegsByJob) -> str:
        """Render the output of `provisor ci select`, which tells the system which legs of each matrix to run."""
