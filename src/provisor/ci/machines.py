"""Selects the machine that each job runs on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from provisor.ci.interface import CiSystem
from provisor.ci.model import Machine
from provisor.manifest.ci import USUAL_PLATFORM, CiRunner
from provisor.manifest.model import Manifest
from provisor.manifest.suites import Cells, Suite
from provisor.manifest.values import origin
from provisor.planning.filters import matches_any_filter, matches_filter
from provisor.planning.model import Cell
from provisor.planning.suites import needs_gpu
from provisor.platforms.table import PLATFORMS, platform_matches
from provisor.registry import CI_SYSTEMS
from provisor.support.errors import UsageError

# In order of preference: an Intel Mac is used only when no other host matches.
_HOSTS = sorted(PLATFORMS, key=lambda name: name == "macos-x86_64")
_CROSS_BUILT_ON = {"linux-aarch64": USUAL_PLATFORM}


def check_runners(manifest: Manifest) -> None:
    keys = ", ".join(CI_SYSTEMS)
    for name, runner in manifest.ci.runners.items():
        if not (any(runner.by_system.values()) or runner.image):
            raise UsageError(f'runner "{name}" names no machine. Set {keys} or image.', origin(name))
        if runner.platform in manifest.custom_platforms:
            raise UsageError(
                f'runner "{name}" has the custom platform {runner.platform}. Use a built-in one, and put it in "when".',
                origin(runner.platform),
            )


@dataclass(frozen=True)
class Machines:
    """The machines of one pipeline on one CI system. The manifest's runners take priority over hosted ones."""

    manifest: Manifest
    system: CiSystem
    pipeline: str

    def select_default(self) -> Machine:
        machine = self._find_default([USUAL_PLATFORM])
        assert machine, "every CI system has a hosted runner for this platform"
        return machine

    def select_for_build(self, cell: Cell) -> Machine:
        hosts = self._list_hosts(cell)
        own = next((machine for runner, machine in self._list_runners(gpu=False) if self._accepts(runner, cell)), None)
        machine = own or self._find_default([*hosts, *filter(None, [_CROSS_BUILT_ON.get(cell.platform.name)])])
        if machine is None:
            raise UsageError(
                f"{self.system.title} has no hosted runner for {cell.platform.name}. Add one to ci.runners, "
                f'as "own: {{platform: {cell.platform.name}, {self.system.name}: NAME}}", or exclude its cells.',
                origin(cell.platform.name) or self.manifest.origins.get("platforms"),
            )
        return machine

    def select_for_test(self, cell: Cell, suite: Suite) -> Machine | None:
        """Select a machine that can run the cell's binaries, which rules out one that only cross-compiles them."""
        hosts = self._list_hosts(cell)
        if suite.runner:
            runner = self.manifest.ci.runners[suite.runner]
            return self._make_machine(suite.runner, runner) if runner.platform in hosts else None
        gpu = needs_gpu(self.manifest, suite)
        own = (
            machine
            for runner, machine in self._list_runners(gpu=gpu)
            if runner.platform in hosts and (self._accepts(runner, cell) or (gpu and not runner.when))
        )
        return next(own, None if gpu else self._find_default(hosts))

    def _list_hosts(self, cell: Cell) -> list[str]:
        if cell.custom_platform is None:
            return [cell.platform.name]
        patterns = cell.custom_platform.hosts
        return [name for name in _HOSTS if any(platform_matches(name, pattern) for pattern in patterns)]

    def _accepts(self, runner: CiRunner, cell: Cell) -> bool:
        return any(
            matches_filter(when, cell, self.pipeline)
            and (when.platform or self._list_hosts(cell)[:1] == [runner.platform])
            for when in runner.when or [Cells()]
        )

    def _list_runners(self, *, gpu: bool) -> Iterator[tuple[CiRunner, Machine]]:
        """Yield the manifest's runners in reverse order, without the CPU runners that a suite reserves by name."""
        reserved = {suite.runner for suite in self.manifest.tests.values()}
        for name, runner in reversed(list(self.manifest.ci.runners.items())):
            if runner.gpu == gpu and (gpu or name not in reserved) and (machine := self._make_machine(name, runner)):
                yield runner, machine

    def _find_default(self, platforms: list[str]) -> Machine | None:
        """Find a machine for the first platform that has one: a runner for all its cells, or else the hosted one."""
        for platform in platforms:
            for runner, machine in self._list_runners(gpu=False):
                if runner.platform == platform and matches_any_filter(runner.when, None, self.pipeline):
                    return machine
            if hosted := self._make_machine(platform, CiRunner(platform=platform)):
                return hosted
        return None

    def _make_machine(self, name: str, runner: CiRunner) -> Machine | None:
        """Make the machine that a runner describes, or return None if this CI system has no such machine."""
        image = runner.image or self.system.default_image(runner.platform, self.manifest.ci.python)
        machine = Machine(runner.platform, image=image, gpu=runner.gpu, name=name)
        if value := runner.by_system.get(self.system.name):
            return self.system.apply_runner(machine, value)
        # A runner that names no machine on any system uses the hosted one, which has no GPU.
        labels = self.system.hosted_runners.get(runner.platform)
        if labels is None or runner.gpu or any(runner.by_system.values()):
            return None
        return replace(machine, labels=labels)
