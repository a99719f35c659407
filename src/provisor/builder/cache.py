"""Keeps a build's packages and their report, and gives them again while all that they follow from is the same.

CMake still builds, tests and installs each time, since only it knows what those depend on.
"""

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, replace
from pathlib import Path

from provisor.audit.findings import Checked, Finding, Report, Severity
from provisor.cmake.incremental import stamps
from provisor.manifest.project import Document
from provisor.packages.context import PackContext
from provisor.packages.wheel.site import added_files
from provisor.planning.stage import Stage
from provisor.project.contents import license_files, python_packages, source_files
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


def pack_cached(
    products: Sequence[PackContext],
    stages: Sequence[Stage],
    kinds: list[str],
    asked: object,
    into: Path,
    pack: Callable[[Reporter], Iterable[Path]],
) -> list[Path]:
    """`asked` stands for whatever else decides the packages.

    Packing that bundles a library of this machine, signs or warns is done each time, since its inputs are
    not all known here, and the user is to hear it again.
    """
    reporter, kept = products[0].reporter, into.with_name(_KEPT)
    record = kept / "packed.json"
    key = fingerprint(*map(os.fsencode, _facts(products, stages, kinds, asked))).hex()
    last = read_record(record)
    with suppress(OSError, KeyError, TypeError):
        if last["key"] == key and last["files"] and stamps(map(Path, last["files"])) == last["files"]:
            # Copies, so that two output folders never share a file.
            paths = [Path(shutil.copyfile(path, into / Path(path).name)) for path in last["files"]]
            reporter.note("Nothing that goes into the packages has changed")
            return paths
    shutil.rmtree(kept, ignore_errors=True)
    listener = _Listener(reporter)
    paths = list(pack(listener))
    if not listener.has_spoken and not products[0].cell.settings.sign.binaries:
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


def _facts(products: Sequence[PackContext], stages: Sequence[Stage], kinds: list[str], asked: object) -> Iterator[str]:
    yield repr((kinds, asked, _own_files(products[0].templates.replacements)))
    for product in products:
        yield repr(replace(product, templates=None, reporter=None))  # type: ignore[arg-type]
    files = [path for product in products for path in project_inputs(product, kinds)]
    for stage in stages:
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


def project_inputs(product: PackContext, kinds: list[str]) -> list[Path]:
    """Some may not exist. A packer that comes to read another of the project's files must add it here."""
    folder, project, settings = product.folder, product.project, product.cell.settings
    documents = [project.readme, project.license, "README.md", "README.rst"]
    documents += [alias.readme for alias in product.cell.aliases]
    names = [item.file if isinstance(item, Document) else item for item in documents]
    # Litter is left in, since telling it apart costs an import and it can only cause a needless packing.
    files = [*(folder / name for name in names if name), *license_files(folder, project, litter=()).values()]
    if "wheel" in kinds:
        files += python_packages(folder, settings.wheel.packages, project.name, litter=()).values()
        files += added_files(folder, settings.wheel.files).values()
    for path in settings.nuget.headers if "nuget" in kinds else ():
        files += source_files(folder / path, path, litter=()).values()
    return files
