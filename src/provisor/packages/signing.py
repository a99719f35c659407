"""Runs the manifest's `sign.binaries` on copies of a package's binaries, once nothing else will change them."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from provisor.formats.archive import FormatError
from provisor.formats.binaries import read_binary
from provisor.manifest.commands import for_file
from provisor.packages.context import PackContext
from provisor.repair.common import writable_copy
from provisor.support.errors import WorkError
from provisor.support.fingerprints import fingerprint_of
from provisor.support.process import Command, Runner


def sign_binaries(product: PackContext, files: Mapping[str, Path], folder: Path) -> dict[str, Path]:
    """`folder` keeps what has been signed, so a library that several packages share is signed once."""
    settings, result = product.cell.settings.sign, dict(files)
    for name, path in files.items() if settings.binaries else ():
        if not _is_loaded(path):
            continue
        copy = folder / "signed" / fingerprint_of(path).hex()[:16] / Path(name).name
        if not copy.exists():
            command = Command(for_file(settings.binaries, writable_copy(path, copy)), cwd=product.folder)
            outcome = Runner(product.reporter).run(command)
            if not outcome.ok or not _is_loaded(copy):
                cause = f"{outcome.ending}:\n{outcome.tail}\n" if not outcome.ok else "left no binary there. "
                raise WorkError(
                    f"signing {name} {cause}The command must sign {{file}} in place.", settings.origins["binaries"]
                )
        result[name] = copy
    return result


def _is_loaded(path: Path) -> bool:
    with suppress(FormatError, OSError), path.open("rb") as file:
        return any(binary.kind != "object" for binary in read_binary(file))
    return False
