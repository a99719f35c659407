"""List a project's files on the simple indexes of PEP 503 and PEP 691."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from packaging.utils import canonicalize_name

from provisor.formats.archive import FormatError
from provisor.release.listings import SIMPLE_TYPES, IndexLink, links_on
from provisor.release.packages import ReleaseFile, parse_filename
from provisor.release.previous.downloading import Downloader, local_path
from provisor.support.environment import environ
from provisor.support.errors import PrerequisiteError
from provisor.support.urls import without_secrets
from provisor.toolchains.mirrors import forbids_indexes, link_places, pip_settings

_PYPI = "https://pypi.org/simple"


@dataclass(frozen=True)
class Listed:
    package: ReleaseFile
    is_yanked: bool


def users_places() -> tuple[list[str], list[str]]:
    """Return the indexes and the find-links locations that pip or uv would search."""
    pip = pip_settings()
    first = environ().get("UV_DEFAULT_INDEX") or environ().get("UV_INDEX_URL") or pip.get("index-url") or _PYPI
    more = [environ().get("UV_INDEX", ""), environ().get("UV_EXTRA_INDEX_URL", ""), pip.get("extra-index-url", "")]
    indexes = [re.sub(r"^[\w-]+=", "", url) for url in (first, *" ".join(more).split())]
    return [] if forbids_indexes(pip) else list(dict.fromkeys(indexes)), link_places(pip)


def list_files(name: str, index: str | None, downloader: Downloader) -> list[Listed]:
    """List the files of every version of a project, on `index` or else on the user's configured indexes."""
    project = canonicalize_name(name)
    indexes, pages = ([index], []) if index else users_places()
    pages += [f"{url.rstrip('/')}/{project}/" for url in indexes]
    found: dict[str, Listed] = {}
    for link in (link for page in pages for link in _read_links(page, downloader)):
        package = parse_filename(link.file, partial(downloader.file, link.url, link.file, link.sha256))
        is_plain = re.fullmatch(r"[\w.+!-]+", link.file)
        if is_plain and package.kind in ("wheel", "sdist") and package.family[1] == project:
            found.setdefault(link.file, Listed(package, link.is_yanked))
    return [found[file] for file in sorted(found)]


def _read_links(page: str, downloader: Downloader) -> list[IndexLink]:
    try:
        if (path := local_path(page)) is not None:
            return _read_local_links(path.absolute())
        answer = downloader.page(page, SIMPLE_TYPES)
        # A server's page may not point at this machine's files.
        return [link for link in links_on(*answer) if link.url.startswith(("http://", "https://"))] if answer else []
    except FormatError:
        raise PrerequisiteError(
            f"{without_secrets(page)} is not a page of a simple index. Check the index's address."
        ) from None


def _read_local_links(path: Path) -> list[IndexLink]:
    listing = path / "index.html" if path.is_dir() else path
    if listing.is_file():
        return links_on(listing.read_bytes(), listing.as_uri())
    return [IndexLink(file.name, file.as_uri()) for file in path.iterdir()] if path.is_dir() else []
