"""The job graph, which every CI system's files are rendered from."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from provisor.manifest.ci import ExtraStep, JobKind, System
from provisor.manifest.model import Manifest
from provisor.manifest.values import PipelineName


class Expanding(str):
    """Provisor's own text, in which `$NAME` is a variable. No word of a manifest or an event is ever one."""


@dataclass(frozen=True, kw_only=True)
class PipelineSource:
    """A project as its jobs find it. Paths start at the top of the repository."""

    manifest: Manifest
    folder: str
    manifest_file: str
    lock_file: str | None
    names_manifest: bool
    """The manifest is not where Provisor looks by itself."""


@dataclass(frozen=True)
class Machine:
    platform: str
    labels: tuple[str, ...] = ()
    """GitHub's labels, Azure's hosted image or GitLab's tags."""
    image: str | None = None
    pool: str | None = None
    demands: tuple[str, ...] = ()
    gpu: bool = False
    name: str = field(default="", compare=False)


@dataclass(frozen=True)
class Checkout:
    kind: ClassVar[str] = "checkout"
    history: bool
    submodules: bool


@dataclass(frozen=True)
class SetUpPython:
    kind: ClassVar[str] = "python"
    version: str


@dataclass(frozen=True)
class Install:
    kind: ClassVar[str] = "install"
    requirement: str


@dataclass(frozen=True)
class Cache:
    kind: ClassVar[str] = "cache"
    key_files: tuple[str, ...]
    """The files that decide which toolchains are fetched."""


@dataclass(frozen=True)
class Run:
    kind: ClassVar[str] = "run"
    title: str
    words: tuple[str, ...]
    cached: bool = False
    """It works in the folder that the Cache step keeps."""
    remote_cache: bool = False
    containers: bool = False
    secrets: tuple[str, ...] = ()
    id_tokens: tuple[tuple[str, str], ...] = ()
    """For trusted publishing: the variable that GitLab is to put each token in, and its audience."""
    is_trusted: bool = False
    """It may prove the job's identity to a registry."""
    push_token: str | None = None
    """The variable in which it gets a token that may write to the repository."""


@dataclass(frozen=True)
class Select:
    """Runs `words`, with the base of the pull request, and hands what they print to the later jobs."""

    kind: ClassVar[str] = "select"
    words: tuple[str, ...]


@dataclass(frozen=True)
class Upload:
    kind: ClassVar[str] = "upload"
    artifact: Expanding
    folder: Expanding
    days: int


@dataclass(frozen=True)
class Download:
    """With a `*` in `artifact`, each that matches gets a folder of its own in `folder`."""

    kind: ClassVar[str] = "download"
    artifact: Expanding
    folder: Expanding


@dataclass(frozen=True)
class Extra:
    kind: ClassVar[str] = "extra"
    number: int
    written: ExtraStep = field(compare=False)


Step = Checkout | SetUpPython | Install | Cache | Run | Select | Upload | Download | Extra


@dataclass(frozen=True, kw_only=True)
class Leg:
    """One run of a job's steps."""

    machine: Machine
    cell: str | None = None
    suite: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    inputs: tuple[str, ...] = ()
    """The cells whose packages it needs."""

    @property
    def title(self) -> str:
        return " ".join(filter(None, [self.suite, self.cell]))


@dataclass(frozen=True, kw_only=True)
class Job:
    id: str
    kind: JobKind
    steps: tuple[Step, ...]
    minutes: int
    legs: tuple[Leg, ...]
    needs: tuple[str, ...] = ()

    @property
    def is_matrix(self) -> bool:
        return self.legs[0].cell is not None

    @property
    def runs(self) -> list[Run]:
        return [step for step in self.steps if isinstance(step, Run)]

    @property
    def follows_gates(self) -> bool:
        return self.kind in ("gather", "publish", "docs")

    @property
    def machine(self) -> Machine:
        """The first leg's. The legs agree on all that their system cannot vary."""
        return self.legs[0].machine


@dataclass(frozen=True, kw_only=True)
class HandWritten:
    """A team's own jobs, in a file of their own."""

    id: str
    file: str
    secrets: tuple[str, ...]
    needs: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Pipeline:
    name: PipelineName
    jobs: tuple[Job, ...]
    """Each after those that it needs."""
    gates: tuple[HandWritten, ...]
    untested: tuple[str, ...]
    """Each suite and platform that the system has no runner for."""

    @property
    def is_selective(self) -> bool:
        """Its first job decides which legs of the others run."""
        return self.name == "pull-request"


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """What the graph must know of a CI system."""

    system: System
    title: str
    most_legs: int
    fixed: Callable[[Machine], Hashable]
    """What must be the same for all the machines of one matrix."""
