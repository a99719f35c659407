"""Runs the project's signing command on a package, once."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from provisor.manifest.commands import for_file
from provisor.planning.artifacts import identify
from provisor.release.index import OWN_FILES, Signing, is_inner_path
from provisor.support.errors import WorkError
from provisor.support.files import sha256_of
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
