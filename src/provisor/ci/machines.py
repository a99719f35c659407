"""Which machine each job runs on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from provisor.ci.model import Dialect, Machine
from provisor.manifest.ci import USUAL_PLATFORM, CiRunner, Pool, System
from provisor.manifest.model import Manifest
from provisor.manifest.suites import Cells, Suite
from provisor.manifest.values import origin
from provisor.planning.filters import matches_any_filter, matches_filter
from provisor.planning.model import Cell
from provisor.planning.suites import needs_gpu
from provisor.platforms.table import platform_matches
from provisor.support.errors import UsageError

# From the README of actions/runner-images, and the pages on hosted agents and runners of Azure and GitLab.
# Windows is 2022, since CUDA 12 takes no later Visual Studio. GitLab gives a job with no tag to Linux on x86-64.
_HOSTED: dict[System, dict[str, tuple[str, ...]]] = {
    "github": {
        "linux-x86_64": ("ubuntu-24.04",),
        "linux-aarch64": ("ubuntu-24.04-arm",),
        "windows-x86_64": ("windows-2022",),
        "windows-arm64": ("windows-11-arm",),
        "macos-arm64": ("macos-15",),
        "macos-x86_64": ("macos-15-intel",),
    },
    "azure": {
        "linux-x86_64": ("ubuntu-24.04",),
        "windows-x86_64": ("windows-2022",),
        "macos-arm64": ("macOS-15-arm64",),
        "macos-x86_64": ("macOS-15",),
    },
    "gitlab": {
        "linux-x86_64": (),
        "linux-aarch64": ("saas-linux-small-arm64",),
        "windows-x86_64": ("saas-windows-medium-amd64",),
        "macos-arm64": ("saas-macos-medium-m1",),
    },
}
_CROSS_BUILT_ON = {"linux-aarch64": USUAL_PLATFORM}


def check_runners(manifest: Manifest) -> None:
    for name, runner in manifest.ci.runners.items():
        if not (runner.github or runner.azure or runner.gitlab or runner.image):
            raise UsageError(f'runner "{name}" names no machine. Give it github, azure, gitlab or image.', origin(name))
        if runner.platform in manifest.custom_platforms:
            raise UsageError(
                f'no runner is a {runner.platform}. Say what the machine is, and put that platform in its "when".',
                origin(runner.platform),
            )


@dataclass(frozen=True)
class Machines:
    """The machines of one pipeline on one system: the manifest's runners, and the hosted ones behind them."""

    manifest: Manifest
    dialect: Dialect
    pipeline: str

    def for_no_cell(self) -> Machine:
        machine = self._usual([USUAL_PLATFORM])
        assert machine, "every system hosts this platform"
        return machine

    def for_build(self, cell: Cell) -> Machine:
        hosts = self._hosts(cell)
        own = next((machine for runner, machine in self._runners(gpu=False) if self._takes(runner, cell)), None)
        machine = own or self._usual([*hosts, *filter(None, [_CROSS_BUILT_ON.get(cell.platform.name)])])
        if machine is None:
            raise UsageError(
                f"{self.dialect.title} has no hosted runner for {cell.platform.name}. Add one to ci.runners, "
                f'as "own: {{platform: {cell.platform.name}, {self.dialect.system}: NAME}}", or exclude its cells.',
                origin(cell.platform.name) or self.manifest.origins.get("platforms"),
            )
        return machine

    def for_test(self, cell: Cell, suite: Suite) -> Machine | None:
        """A machine that can run what the cell gives, which the one that cross-builds it cannot."""
        hosts = self._hosts(cell)
        if suite.runner:
            runner = self.manifest.ci.runners[suite.runner]
            return self._own(suite.runner, runner) if runner.platform in hosts else None
        gpu = needs_gpu(self.manifest, suite)
        own = (
            machine
            for runner, machine in self._runners(gpu=gpu)
            if runner.platform in hosts and (self._takes(runner, cell) or (gpu and not runner.when))
        )
        return next(own, None if gpu else self._usual(hosts))

    def _hosts(self, cell: Cell) -> list[str]:
        if cell.custom_platform is None:
            return [cell.platform.name]
        patterns = cell.custom_platform.hosts
        return [name for name in _HOSTED["github"] if any(platform_matches(name, pattern) for pattern in patterns)]

    def _takes(self, runner: CiRunner, cell: Cell) -> bool:
        return any(
            matches_filter(when, cell, self.pipeline) and (when.platform or self._hosts(cell)[:1] == [runner.platform])
            for when in runner.when or [Cells()]
        )

    def _runners(self, *, gpu: bool) -> Iterator[tuple[CiRunner, Machine]]:
        """The last first. One that a suite names is kept for tests."""
        reserved = {suite.runner for suite in self.manifest.tests.values()}
        for name, runner in reversed(list(self.manifest.ci.runners.items())):
            if runner.gpu == gpu and (gpu or name not in reserved) and (machine := self._own(name, runner)):
                yield runner, machine

    def _usual(self, platforms: list[str]) -> Machine | None:
        """For the first of these that has one: the runner that takes all its cells, or else the hosted one."""
        for platform in platforms:
            for runner, machine in self._runners(gpu=False):
                if runner.platform == platform and matches_any_filter(runner.when, None, self.pipeline):
                    return machine
            if (labels := _HOSTED[self.dialect.system].get(platform)) is not None:
                return self._machine(platform, labels)
        return None

    def _own(self, name: str, runner: CiRunner) -> Machine | None:
        written = getattr(runner, self.dialect.system)
        if isinstance(written, Pool):
            return Machine(runner.platform, (), runner.image, written.pool, written.demands, runner.gpu, name)
        labels: tuple[str, ...] | None = (written,) if isinstance(written, str) else written or None
        # An image alone runs on the hosted machine, which has no GPU.
        if not (runner.github or runner.azure or runner.gitlab or runner.gpu):
            labels = _HOSTED[self.dialect.system].get(runner.platform)
        if labels is None:
            return None
        return replace(self._machine(runner.platform, labels, runner.image), gpu=runner.gpu, name=name)

    def _machine(self, platform: str, labels: tuple[str, ...], image: str | None = None) -> Machine:
        # GitLab's Linux runners have no Python but the image's.
        if self.dialect.system == "gitlab" and platform.startswith("linux-") and not image:
            image = f"python:{self.manifest.ci.python}-bookworm"
        return Machine(platform, labels, image, name=platform)
