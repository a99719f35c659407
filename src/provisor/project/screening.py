"""The last check of the files that are chosen for a package: no secret goes in, and no link is lost unnoticed."""

import os
import stat
from collections.abc import Mapping
from pathlib import Path

from provisor.formats.secrets import MAX_SECRET_BYTES, Secret, find_secret, is_code
from provisor.manifest.model import Contents, Sdist
from provisor.support.errors import UsageError
from provisor.support.events import Reporter
from provisor.support.files import describe_broken_link, display


def screen_files(
    files: Mapping[str, Path], section: str, settings: Contents | Sdist, reporter: Reporter
) -> dict[str, Path]:
    """Return the files to pack, by their paths in the package, and warn of each one that is left out.

    `settings` is the manifest's `section`, whose `exclude` has been applied already.
    """
    check_links(files, section)
    kept = {}
    for name, path in files.items():
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            reporter.warn(
                f"{name} is a link to a folder that contains it. A package cannot store that loop, so it is left out. "
                f"Link to the files in that folder, or list it in {section}.exclude."
            )
        elif (secret := _read_secret(name, path, status.st_size)) and not settings.names_file(name):
            reporter.warn(
                f"{name} is {secret.what}, so it is left out. List it in {section}.exclude to silence this, "
                f"or in {section}.{settings.NAMING_KEY} if it is meant to be public."
            )
        else:
            kept[name] = path
    return kept


def check_links(files: Mapping[str, Path], section: str) -> None:
    """Raise if any of the files is a link that leads nowhere."""
    if broken := {name: path for name, path in files.items() if not path.exists() and path.is_symlink()}:
        causes = " ".join(f"{display(path)} {describe_broken_link(path)}." for path in list(broken.values())[:5])
        more = f" So are {len(broken) - 5} more." if len(broken) > 5 else ""
        raise UsageError(
            f"{causes}{more} Restore the target, remove the link, or list {next(iter(broken))} in {section}.exclude."
        )


def _read_secret(name: str, path: Path, size: int) -> Secret | None:
    content = path.read_bytes() if size <= MAX_SECRET_BYTES and not is_code(name) else b""
    secret = find_secret(name, content)
    if secret is None and path.is_symlink():
        # A link is packed as its target, whose name may be all that tells.
        secret = find_secret("/".join(Path(os.path.realpath(path)).parts[-2:]), b"")
    return secret if secret and secret.is_whole_file else None


def is_secret(name: str, path: Path) -> bool:
    return path.is_file() and _read_secret(name, path, path.stat().st_size) is not None
