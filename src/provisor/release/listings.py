"""Reads a project's page of the simple API (PEP 503, PEP 691)."""

import json
from dataclasses import dataclass
from html.parser import HTMLParser
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from provisor.formats.archive import FormatError

SIMPLE_TYPES = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"


@dataclass(frozen=True)
class IndexLink:
    file: str
    url: str
    sha256: str | None = None
    is_yanked: bool = False


def parse_links(page: bytes, base: str) -> list[IndexLink]:
    """Parse the links of an HTML or JSON page. Raise FormatError if it is neither."""
    try:
        if page.lstrip().startswith(b"{"):
            return [_parse_entry(entry, base) for entry in json.loads(page)["files"]]
        anchors = _AnchorParser(base)
        anchors.feed(page.decode(errors="replace"))
    # HTMLParser raises AssertionError at a "<![" that it does not know.
    except (ValueError, LookupError, TypeError, RecursionError, AssertionError):
        raise FormatError("is not a page of the simple API") from None
    return anchors.links


def _parse_entry(entry: object, base: str) -> IndexLink:
    match entry:
        case {"url": str(url), **rest} if isinstance(hashes := rest.get("hashes", {}), dict):
            file, sha256 = rest.get("filename") or _filename(url), hashes.get("sha256")
            if isinstance(file, str) and isinstance(sha256, str | None):
                return IndexLink(file, urljoin(base, url), sha256, bool(rest.get("yanked")))
    raise ValueError


def _filename(url: str) -> str:
    return unquote(urlsplit(url).path.rpartition("/")[2])


class _AnchorParser(HTMLParser):
    def __init__(self, base: str) -> None:
        super().__init__()
        self._base = base
        self.links: list[IndexLink] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        if tag == "a" and (href := attributes.get("href")):
            url, fragment = urldefrag(urljoin(self._base, href))
            sha256 = fragment.removeprefix("sha256=") if fragment.startswith("sha256=") else None
            self.links.append(IndexLink(_filename(url), url, sha256, "data-yanked" in attributes))
