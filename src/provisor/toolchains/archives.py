"""Download and unpack the source archives that a manifest pins by hash."""

import re
import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit

from provisor.formats.archive import FormatError
from provisor.support.errors import ProvisorError, UsageError, WorkError
from provisor.support.events import Reporter
from provisor.support.files import cache_dir, display, local_path, sha256_of
from provisor.toolchains.mirrors import pip_settings
from provisor.toolchains.packages import LockedPackage, PackageRequest

_SUFFIX = re.compile(r"\.(tar(\.\w+)?|t[gbx]z2?|zip)$", re.IGNORECASE)


def is_remote(want: PackageRequest) -> bool:
    return bool(re.match(r"https?://", want.location or ""))


def version_in(url: str) -> str:
    """Return the version in a URL's file name, such as 3.1.1 for v3.1.1.tar.gz, or an empty string."""
    name = _SUFFIX.sub("", unquote(url.partition("?")[0]).rpartition("/")[2])
    return found[-1] if (found := re.findall(r"(?<![\d.])\d+(?:\.\d+)+(?:[a-z]+\d+)?", name)) else ""


def _cache_path(package: LockedPackage) -> Path:
    return cache_dir() / "downloads" / package.sha256[0][:16] / package.name


def needs_download(want: PackageRequest, package: LockedPackage) -> bool:
    return is_remote(want) and not _cache_path(package).is_file()


def unpack(want: PackageRequest, package: LockedPackage, folder: Path, project: Path, reporter: Reporter) -> None:
    """Unpack an archive into `folder`, without its top folder if it has only one."""
    archive, unpacked = _fetch(want, package, project, reporter), folder.with_name("unpacked")
    _extract(archive, unpacked, want)
    tops = list(unpacked.iterdir())
    (tops[0] if len(tops) == 1 and tops[0].is_dir() and not tops[0].is_symlink() else unpacked).rename(folder)
    shutil.rmtree(unpacked, ignore_errors=True)


def _fetch(want: PackageRequest, package: LockedPackage, project: Path, reporter: Reporter) -> Path:
    url, (sha256,) = want.location or "", package.sha256
    if is_remote(want):
        from provisor.support.http import Client

        path = _cache_path(package)
        try:
            if not (path.is_file() and sha256_of(path) == sha256):
                Client(pip_settings()).download(url, path, sha256, reporter, giver="the manifest")
        except ProvisorError as error:
            raise type(error)(error.message, want.where) from None
        return path
    if len(urlsplit(url).scheme) > 1 and not url.startswith("file://"):
        raise UsageError("an archive comes by http or https, or lies in the project. Correct `url`.", want.where)
    path = local_path(url) or project / url.replace("\\", "/")
    if not path.is_file():
        raise UsageError(f"there is no {display(path)}. Paths start at the project's folder.", want.where)
    if (found := sha256_of(path)) != sha256:
        raise WorkError(
            f"{display(path)} is refused: its SHA-256 is {found}, and the manifest has {sha256}. "
            "The file or the hash was changed. Find out which before you go on.",
            want.where,
        )
    return path


def _extract(archive: Path, folder: Path, want: PackageRequest) -> None:
    from provisor.formats import unpacking

    folder.mkdir()
    try:
        unpacking.unpack(archive, folder, is_vouched_for=True)  # By its hash.
    except FormatError as error:
        raise UsageError(
            f"the archive of {want.what} cannot be unpacked: {error}. Name a zip, or a tar with gzip, bzip2 or xz.",
            want.where,
        ) from None
