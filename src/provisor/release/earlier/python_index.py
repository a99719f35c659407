"""Lists a project's files on the simple indexes of PEP 503 and PEP 691."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from html.parser import HTMLParser
from urllib.parse import unquote, urljoin, urlsplit

from packaging.utils import canonicalize_name

from provisor.release.earlier.downloading import Downloader, local_path
from provisor.release.packages import Package, named
from provisor.support.errors import PrerequisiteError
from provisor.support.urls import without_secrets
from provisor.toolchains.mirrors import pip_settings

_PYPI = "https://pypi.org/simple"
_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"


@dataclass(frozen=True)
class Listed:
    package: Package
    is_yanked: bool


@dataclass(frozen=True)
class _Link:
    url: str
    sha256: str | None
    is_yanked: bool = False


def users_places() -> tuple[list[str], list[str]]:
    """The indexes, and the pages or folders of links, that pip or uv would look in."""
    pip = pip_settings()
    links = [*os.environ.get("UV_FIND_LINKS", "").split(","), *pip.get("find-links", "").split()]
    first = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL") or pip.get("index-url") or _PYPI
    more = [os.environ.get("UV_INDEX", ""), os.environ.get("UV_EXTRA_INDEX_URL", ""), pip.get("extra-index-url", "")]
    indexes = [re.sub(r"^[\w-]+=", "", url) for url in (first, *" ".join(more).split())]
    no_index = pip.get("no-index", "").lower() in ("1", "true", "yes", "on")
    return [] if no_index else list(dict.fromkeys(indexes)), list(filter(None, links))


def list_files(name: str, index: str | None, downloader: Downloader) -> list[Listed]:
    """Of every version. With no `index`, from wherever the user's settings say."""
    project = canonicalize_name(name)
    indexes, pages = ([index], []) if index else users_places()
    pages += [f"{url.rstrip('/')}/{project}/" for url in indexes]
    found: dict[str, Listed] = {}
    for link in (link for page in pages for link in _links(page, downloader)):
        file = unquote(urlsplit(link.url).path.rpartition("/")[2])
        package = named(file, partial(downloader.file, link.url, file, link.sha256))
        is_plain = re.fullmatch(r"[\w.+!-]+", file)
        if is_plain and package.kind in ("wheel", "sdist") and package.family[1] == project:
            found.setdefault(file, Listed(package, link.is_yanked))
    return [found[file] for file in sorted(found)]


def _links(page: str, downloader: Downloader) -> Iterator[_Link]:
    if (path := local_path(page)) is not None:
        path = path.absolute()
        listing = path / "index.html" if path.is_dir() else path
        if listing.is_file():
            yield from _anchors(listing.read_bytes(), listing.as_uri())
        elif path.is_dir():
            yield from (_Link(file.as_uri(), None) for file in path.iterdir())
    elif answer := downloader.page(page, _ACCEPT):
        content, base = answer
        try:
            links = _entries(content, base) if content.lstrip().startswith(b"{") else _anchors(content, base)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise PrerequisiteError(
                f"{without_secrets(page)} is not a page of a simple index. Check the index's address."
            ) from None
        # A server's page may not point at this machine's files.
        yield from (link for link in links if link.url.startswith(("http://", "https://")))


def _entries(content: bytes, base: str) -> list[_Link]:
    return [
        _Link(urljoin(base, entry["url"]), entry.get("hashes", {}).get("sha256"), bool(entry.get("yanked")))
        for entry in json.loads(content)["files"]
    ]


def _anchors(content: bytes, base: str) -> list[_Link]:
    links = []

    class Anchors(HTMLParser):
        def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
            given = dict(attrs)
            if tag == "a" and (href := given.get("href")):
                url, _, fragment = urljoin(base, href).partition("#")
                sha256 = fragment.removeprefix("sha256=") if fragment.startswith("sha256=") else None
                links.append(_Link(url, sha256, "data-yanked" in given))

    Anchors().feed(content.decode(errors="replace"))
    return links
