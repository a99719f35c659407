"""Merges the layers of a cell's steps, and fills in what the plan knows of their placeholders."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

from provisor.manifest.interpolation import Placeholder, split_command, split_template
from provisor.manifest.section import merge
from provisor.manifest.steps import Step, Steps
from provisor.manifest.values import Text, origin
from provisor.planning.interpolation import TemplateValues, UnresolvedTemplate
from provisor.support.errors import Location, UsageError, suggest


@dataclass(frozen=True)
class PlannedStep:
    """An enabled step. Its texts may have placeholders that only the host can fill."""

    name: str
    command: tuple[str, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    env: Mapping[str, str]

    @property
    def templates(self) -> tuple[str, ...]:
        return (*self.command, *self.inputs, *self.env.values())

    def describe(self) -> dict[str, Any]:
        """Return its entry in the plan's JSON document."""
        lists = {"command": self.command, "inputs": self.inputs, "outputs": self.outputs}
        return {"name": self.name, **{key: list(texts) for key, texts in lists.items()}, "env": dict(self.env)}


def merge_steps(layers: Iterable[Steps]) -> dict[str, Step]:
    """Return the steps, enabled or not, in the order in which they were first named. Later layers win."""
    merged: dict[str, Step | None] = {}
    for layer in layers:
        for name, step in layer.items():
            # A layer that only sets values must not bring back a step that an earlier one dropped.
            if not (name in merged and merged[name] is None and step and not step.command):
                merged[name] = merge(merged.get(name), step)
    return {name: step for name, step in merged.items() if step}


def plan_steps(layers: Iterable[Steps], values: TemplateValues) -> tuple[PlannedStep, ...]:
    """Return the steps that a cell runs, in order."""
    steps, planned = merge_steps(layers), []
    for name, step in steps.items():
        _check_step(name, step, [other for other, item in steps.items() if item.command])
        if step.enabled:
            where = step.origins.get("command")
            command = tuple(_fill_all(split_command(step.command), step.values, values, where))
            if not command:
                raise UsageError(f'the command of step "{name}" is empty without its values. Set them.', where)
            inputs = tuple(_fill_all(step.inputs, step.values, values, step.origins.get("inputs")))
            outputs = tuple(dict.fromkeys(step.outputs))
            planned.append(PlannedStep(name, command, inputs, outputs, values.merge_and_fill(step.env)))
    for first, second in permutations(planned, 2):
        for outer, inner in ((outer, inner) for outer in first.outputs for inner in second.outputs):
            if f"{inner}/".startswith(f"{outer}/"):
                message = f'steps "{first.name}" and "{second.name}" both write {inner}. Give each outputs of its own.'
                raise UsageError(message, origin(inner))
    return tuple(planned)


def _check_step(name: str, step: Step, complete: Sequence[str]) -> None:
    if not step.command:
        advice = f" Or is it another step? {suggest(name, complete)}" if complete else ""
        raise UsageError(f'step "{name}" has no `command`. Add one.{advice}', origin(name))
    if not step.outputs:
        raise UsageError(f'step "{name}" has no `outputs`. List the files or folders that it writes.', origin(name))
    parts = (part for text in (*split_command(step.command), *step.inputs) for part in split_template(text))
    used = sorted({part.argument for part in parts if isinstance(part, Placeholder) and part.name == "value"})
    for key in step.values:
        if key not in used:
            advice = suggest(key, used) if used else "Use it in its command or its inputs."
            raise UsageError(f'step "{name}" has no {{value:{key}}}. {advice}', origin(key))


def _fill_all(
    templates: Iterable[str], own: Mapping[str, str | None], values: TemplateValues, where: Location | None
) -> Iterator[str]:
    """Fill the templates, and leave out those that consist of empty values."""
    for template in templates:
        located = Text.at(template, where) if where and not origin(template) else template
        parts = tuple(_list_parts(located, own, values))
        kind = UnresolvedTemplate if any(isinstance(part, Placeholder) for part in parts) else Text
        text = kind("".join(map(str, parts)))
        text.where = origin(located)
        if isinstance(text, UnresolvedTemplate):
            text.parts = parts
        if text or not template:
            yield text


def _list_parts(template: str, own: Mapping[str, str | None], values: TemplateValues) -> Iterator[str | Placeholder]:
    filled = values.fill(template)
    for part in filled.parts if isinstance(filled, UnresolvedTemplate) else [filled]:
        if isinstance(part, Placeholder) and part.name == "value":
            yield from _list_parts(own.get(part.argument) or "", {}, values)
        else:
            yield part
