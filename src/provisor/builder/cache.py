"""Keeps a build's packages and their report, and gives them again while all that they follow from is the same.

CMake still builds, tests and installs each time, since only it knows what those depend on.
"""

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, replace
from pathlib import Path

from provisor.audit.findings import Checked, Finding, Report, Severity
from provisor.cmake.incremental import stamps
from provisor.manifest.project import Document
from provisor.packages.context import PackContext, PackJob
from provisor.planning.artifacts import PlannedArtifact
from provisor.project.contents import license_files
from provisor.support.events import Reporter
from provisor.support.files import data_dir, empty_folder, read_record, walk_files, write_text
from provisor.support.fingerprints import fingerprint, fingerprint_of

_KEPT = "kept"


def has_packed(work: Path) -> bool:
    return (work / _KEPT).is_dir()


class _Listener(Reporter):
    """Passes everything on, and remembers whether the user was told anything."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter, self.has_spoken = reporter, False

    def step(self, title: str) -> AbstractContextManager[None]:  # type: ignore[override]
        return self._reporter.step(title)

    def progress(self, done: int, total: int, text: str) -> None:
        self._reporter.progress(done, total, text)

    def output(self, line: str) -> None:
        self._reporter.output(line)

    def command(self, line: str) -> None:
        self._reporter.command(line)

    def note(self, text: str) -> None:
        self.has_spoken = True
        self._reporter.note(text)

    def warn(self, text: str) -> None:
        self.has_spoken = True
        self._reporter.warn(text)


def pack_cached(artifacts: Sequence[PlannedArtifact], product: PackContext, job: PackJob) -> list[Path]:
    """Pack the artifacts, or reuse the last build's files if nothing that goes into them has changed.

    Packing that bundles a library of this machine, signs or warns is done each time, since its inputs are
    not all known here, and the user is to hear it again.
    """
    into = job.folder
    reporter, kept = product.reporter, into.with_name(_KEPT)
    record = kept / "packed.json"
    key = fingerprint(*map(os.fsencode, _facts(artifacts, product, job))).hex()
    last = read_record(record)
    with suppress(OSError, KeyError, TypeError):
        if last["key"] == key and last["files"] and stamps(map(Path, last["files"])) == last["files"]:
            # Copies, so that two output folders never share a file.
            paths = [Path(shutil.copyfile(path, into / Path(path).name)) for path in last["files"]]
            reporter.note("Nothing that goes into the packages has changed")
            return paths
    shutil.rmtree(kept, ignore_errors=True)
    listener = _Listener(reporter)
    paths = [
        path for item in artifacts for path in item.api.packer.pack(item, replace(product, reporter=listener), job)
    ]
    if not listener.has_spoken and not product.cell.settings.sign.binaries:
        with suppress(OSError):
            empty_folder(kept)
            write_text(record, json.dumps({"key": key, "files": stamps(_linked(path, kept) for path in paths)}))
    return paths


def validate_cached(packages: Sequence[Path], asked: object, record: Path, validate: Callable[[], Report]) -> Report:
    """For the rules that read only the packages and `asked`. A report that fails is not kept."""
    contents = [(str(path), fingerprint_of(path)) for path in packages]
    key, last = fingerprint(os.fsencode(repr((contents, asked, _own_files(None))))).hex(), read_record(record)
    with suppress(KeyError, TypeError, ValueError):
        if last["key"] == key:
            findings, waived = (
                tuple(Finding(**item | {"severity": Severity(item["severity"])}) for item in last[name])
                for name in ("findings", "waived")
            )
            return Report(tuple(Checked(**item) for item in last["artifacts"]), findings, last["strict"], waived)
    report = validate()
    if report.ok:
        write_text(record, json.dumps({"key": key, **asdict(report)}))
    return report


def _linked(path: Path, folder: Path) -> Path:
    """A link costs no room. Whatever changes the delivered file in place then changes this one's time too."""
    (folder / path.name).hardlink_to(path)
    return folder / path.name


def _facts(artifacts: Sequence[PlannedArtifact], product: PackContext, job: PackJob) -> Iterator[str]:
    yield repr((artifacts, list(job.wheels), _own_files(product.templates.replacements)))
    files = []
    for project in (product.project, *(project for project, _ in job.wheels.values())):
        yield repr(replace(product, project=project, templates=None, reporter=None))  # type: ignore[arg-type]
        files += _project_inputs(artifacts, replace(product, project=project))
    for stage in (*job.stages, *(stage for _, stage in job.wheels.values())):
        yield repr((sorted((name, sorted(map(str, paths))) for name, paths in stage.by_component.items()), stage.tools))
        files += walk_files(stage.root)
    for path in dict.fromkeys(files):
        yield (
            repr((str(path.resolve()), str(path), path.stat().st_mode, fingerprint_of(path))) if path.is_file() else ""
        )


def _own_files(templates: Path | None) -> list[tuple[str, int]]:
    """Provisor's code and templates, and the folders in which installing another library leaves a trace."""
    times = [
        (folder, Path(folder).stat().st_mtime_ns)
        for folder in sys.path
        if folder.endswith("-packages") and Path(folder).is_dir()
    ]
    for top in filter(None, (Path(__file__).parents[1], data_dir("packaging"), templates)):
        for parent, folders, names in os.walk(top):
            folders[:] = sorted(name for name in folders if name != "__pycache__")
            times += [(name, os.stat(f"{parent}/{name}").st_mtime_ns) for name in sorted(names)]  # noqa: PTH116
    return times


def _project_inputs(artifacts: Sequence[PlannedArtifact], product: PackContext) -> list[Path]:
    """Return the project's files that the packers read. Some may not exist."""
    folder, project = product.folder, product.project
    documents = [project.readme, project.license, "README.md", "README.rst"]
    names = [item.file if isinstance(item, Document) else item for item in documents]
    files = [*(folder / name for name in names if name), *license_files(folder, project, litter=()).values()]
    return files + [path for planned in artifacts for path in planned.api.packer.inputs(planned, product)]
