"""Adds to an artifact's facts what `--resolve` and `--install` find."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from provisor.audit.artifact import Artifact
from provisor.audit.proofs.consumer import Consumer
from provisor.audit.proofs.installing import try_wheel
from provisor.audit.proofs.resolving import resolve_wheel
from provisor.audit.trials import Supply
from provisor.manifest.model import Tools
from provisor.support.events import Reporter
from provisor.support.files import cache_dir
from provisor.support.process import Runner
from provisor.toolchains import wants
from provisor.toolchains.cache import in_use
from provisor.toolchains.dotnet import dotnet_in, find_dotnet
from provisor.toolchains.fetching import Fetcher
from provisor.toolchains.host import host_platform


def prove(
    artifact: Artifact,
    release: Sequence[Artifact],
    reporter: Reporter,
    *,
    resolve: bool,
    install: bool,
    dotnet: Path | None = None,
) -> Artifact:
    if artifact.kind not in ("wheel", "nuget") or not artifact.name:
        return artifact
    runner = Runner(reporter)
    beside = list(dict.fromkeys(other.path.absolute().parent for other in release if other.kind == "wheel"))
    # In the cache, since gigabytes of CUDA would fill a /tmp that is in memory.
    (cache_dir() / "trials").mkdir(parents=True, exist_ok=True)
    with in_use(), TemporaryDirectory(dir=cache_dir() / "trials", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder)
        needs_consumer = artifact.kind == "nuget" and (install or artifact.has_dependencies(required=True))
        consumer = (
            Consumer(artifact, release, scratch, runner, dotnet or _any_dotnet(runner)) if needs_consumer else None
        )
        if resolve:
            with reporter.step(f"Resolve {artifact.name}"):
                if artifact.kind == "wheel":
                    supply = resolve_wheel(artifact, beside, scratch, runner)
                else:
                    supply = consumer.resolve() if consumer else Supply()
                artifact = replace(artifact, supply=supply)
        if install:
            with reporter.step(f"Install {artifact.name}"):
                trial = consumer.install() if consumer else try_wheel(artifact, beside, scratch, runner)
                artifact = replace(artifact, trial=tuple(trial))
    return artifact


def _any_dotnet(runner: Runner) -> Path:
    if found := find_dotnet():
        return found.path
    want, fetcher = wants.dotnet(Tools().dotnet, host_platform()), Fetcher(host_platform(), runner)
    fetcher.fetch([want])
    return dotnet_in(fetcher.folder(want))
