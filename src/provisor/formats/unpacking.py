"""Unpacks a zip or a tar file into a folder."""

import gzip
import tarfile
import zipfile
import zlib
from pathlib import Path

from provisor.formats.archive import FormatError
from provisor.support.errors import WorkError

_ARCHIVE_ERRORS = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError)


def unpack(archive: Path, into: Path, *, is_trusted: bool = False) -> None:
    """Unpack an archive, keeping executable bits. No member lands outside `into`. Raises FormatError on failure.

    Pythons before 3.11.4 cannot keep a tar file's members inside, so there the archive must be trusted.
    """
    with archive.open("rb") as file:
        is_zip = file.read(4) in (b"PK\3\4", b"PK\5\6")
    if not (is_zip or is_trusted or hasattr(tarfile, "data_filter")):
        raise WorkError(f"unpacking {archive.name} safely needs Python 3.11.4 or later. Run Provisor with one.")
    try:
        if is_zip:
            _unzip(archive, into)
        else:
            with tarfile.open(archive) as tar:
                tar.extraction_filter = getattr(tarfile, "data_filter", None)
                tar.extractall(into)
    # zipfile raises RuntimeError for an encrypted member, and for a compression method that it lacks.
    except (*_ARCHIVE_ERRORS, RuntimeError) as error:
        raise FormatError(str(error).partition("\n")[0].rstrip(":")) from None


def _unzip(archive: Path, into: Path) -> None:
    with zipfile.ZipFile(archive) as zipped:
        for member in zipped.infolist():
            path = Path(zipped.extract(member, into))
            if member.external_attr >> 16 & 0o100:
                path.chmod(0o755)
