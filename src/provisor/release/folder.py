"""A release folder while it is being checked: its index, which outlasts a failure, and its signatures."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from provisor.audit.findings import Finding, Report, Severity
from provisor.manifest.interpolation import for_file
from provisor.planning.artifacts import identify
from provisor.release.index import (
    CHECKSUMS_FILE,
    INDEX_FILE,
    OWN_FILES,
    REPORT_FILE,
    Index,
    Signing,
    is_inner_path,
    read_index,
    write_index,
)
from provisor.support.errors import UsageError, WorkError
from provisor.support.events import Reporter
from provisor.support.files import display, sha256_of
from provisor.support.process import Command, Runner

_SCRATCH = ".signing-"


@dataclass(frozen=True)
class SignedCopy:
    path: Path
    signing: Signing

    def replace(self, original: Path, record: Callable[[Signing], None]) -> None:
        """The record comes first: after a kill it then describes either no file, or the signed one."""
        record(self.signing)
        for name, _ in self.signing.sidecars:
            self.path.with_name(name).replace(original.with_name(name))
        if self.signing.sha256 != self.signing.unsigned_sha256:
            self.path.replace(original)


def lost_sidecars(signing: Signing, folder: Path) -> list[str]:
    return [
        name for name, sha256 in signing.sidecars if not (folder / name).is_file() or sha256_of(folder / name) != sha256
    ]


def remove_litter(folder: Path) -> None:
    """What a run that was killed has left."""
    for path in folder.glob(f"{_SCRATCH}*"):
        shutil.rmtree(path, ignore_errors=True)


@contextmanager
def signed_copy(path: Path, words: Sequence[str], project: Path, runner: Runner) -> Iterator[SignedCopy]:
    """The copy has the package's own name, in a folder of its own on the same disk."""
    with TemporaryDirectory(dir=path.parent, prefix=_SCRATCH) as scratch:
        copy = Path(scratch, path.name).absolute()
        shutil.copyfile(path, copy)
        unsigned = sha256_of(copy)
        outcome = runner.run(Command(for_file(words, copy), cwd=project))
        if not outcome.ok:
            raise WorkError(f"the command {outcome.ending}" + (f":\n{outcome.tail}" if outcome.tail else ""))
        if not copy.is_file():
            raise WorkError("the command removed the file")
        made = sorted(item for item in copy.parent.iterdir() if item != copy and item.name[0] != "." and item.is_file())
        for item in made:
            if not is_inner_path(item.name) or item.name in OWN_FILES or identify(item.name).is_installable:
                raise WorkError(f"the command made {item.name}, which cannot be a signature's name")
        sidecars = tuple((item.name, sha256_of(item)) for item in made)
        yield SignedCopy(
            copy, Signing(file=path.name, unsigned_sha256=unsigned, sha256=sha256_of(copy), sidecars=sidecars)
        )


@dataclass
class Folder:
    path: Path
    index: Index

    @classmethod
    def reopened(cls, path: Path, reporter: Reporter) -> "Folder":
        """Takes back what an earlier run vouched for, and keeps what it signed and rebuilt."""
        folder = cls(path, Index(name="", version="", commit=None, ok=False, nightly=False, artifacts=()))
        if (path / INDEX_FILE).exists():
            try:
                folder.index = read_index(path)
            except UsageError:
                reporter.warn(f"{display(path / INDEX_FILE)} cannot be read, so it is written afresh.")
            folder.update(replace(folder.index, ok=False))
        for name in (CHECKSUMS_FILE, REPORT_FILE):
            (path / name).unlink(missing_ok=True)
        remove_litter(path)
        return folder

    def update(self, index: Index) -> None:
        self.index = index
        write_index(self.path, index)

    @property
    def sidecars(self) -> set[str]:
        return {name for signing in self.index.signings for name, _ in signing.sidecars}

    def signing_of(self, file: str, sha256: str) -> Signing | None:
        """The one that gave these very bytes."""
        return next((item for item in self.index.signings if (item.file, item.sha256) == (file, sha256)), None)

    def sign(
        self,
        commands: Mapping[str, Sequence[str]],
        hashes: Mapping[str, str],
        project: Path,
        validate: Callable[[Path], Report],
        runner: Runner,
    ) -> Iterator[Finding]:
        """Signs what is not signed yet, and stops at the first failure, since the cause is seldom the file."""
        for file, words in commands.items():
            done = self.signing_of(file, hashes[file])
            # A detached signature that is lost can be made again without touching the package.
            if done and not (done.sha256 == done.unsigned_sha256 and lost_sidecars(done, self.path)):
                continue
            try:
                with runner.reporter.step(f"Sign {file}"):
                    self._sign(file, words, project, validate, runner)
            except WorkError as error:
                fix = "Mend sign.packages or its credentials, and run this again. The file is as it was."
                yield self._error("release-signing", file, f"is not signed, since {error}", fix)
                return

    def _sign(
        self, file: str, words: Sequence[str], project: Path, validate: Callable[[Path], Report], runner: Runner
    ) -> None:
        with signed_copy(self.path / file, words, project, runner) as copy:
            signing = copy.signing
            others = {name for item in self.index.signings if item.file != file for name, _ in item.sidecars}
            for name in others.intersection(name for name, _ in signing.sidecars):
                raise WorkError(f"the command made {name} for another package too, and each needs a name of its own")
            if signing.sha256 != signing.unsigned_sha256:
                for finding in (item for item in validate(copy.path).findings if item.severity is Severity.ERROR):
                    raise WorkError(f"the signed copy breaks the rule {finding.rule}: {finding.sentence[:-1]}")
            elif not signing.sidecars:
                runner.reporter.note(f"The signing command left {file} as it was, with no file beside it.")
            copy.replace(self.path / file, self._record)

    def _record(self, signing: Signing) -> None:
        for name, _ in (pair for item in self.index.signings if item.file == signing.file for pair in item.sidecars):
            (self.path / name).unlink(missing_ok=True)
        others = [item for item in self.index.signings if item.file != signing.file]
        self.update(replace(self.index, signings=tuple(sorted([*others, signing], key=lambda item: item.file))))

    def wrong_sidecars(self, hashes: Mapping[str, str]) -> Iterator[Finding]:
        """Signatures that are lost, and those of packages that are gone or have been built again."""
        for signing in self.index.signings:
            if hashes.get(signing.file) == signing.sha256:
                for name in lost_sidecars(signing, self.path):
                    message = f"is missing, or is not what signing {signing.file} gave"
                    yield self._error("release-signing", name, message, "Restore it, or bring the unsigned package.")
            else:
                for name in (name for name, _ in signing.sidecars if (self.path / name).exists()):
                    message = f"is the signature of a {signing.file} that is no longer here"
                    yield self._error("release-unexpected", name, message, "Remove it.")

    def _error(self, rule: str, file: str, message: str, fix: str) -> Finding:
        return Finding(rule, Severity.ERROR, display(self.path), file, message, fix)
