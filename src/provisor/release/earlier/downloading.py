"""Reads from an index or a feed, with the user's proxy, certificates and credentials."""

import base64
import hashlib
import netrc
import os
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlsplit
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener, getproxies, url2pathname

from provisor.formats.archive import CHUNK
from provisor.support.about import __version__
from provisor.support.errors import PrerequisiteError, UsageError, WorkError
from provisor.support.events import Reporter
from provisor.support.locks import cache_entry, fill_once
from provisor.toolchains.mirrors import pip_settings, without_secrets

_SECONDS = 60
_PAUSES = (0.5, 2.0)
_MAX_PAGE = 256 * 1024 * 1024


class NotThereError(PrerequisiteError):
    """The server answered that it has no such thing."""


def local_path(place: str) -> Path | None:
    if place.startswith("file://"):
        return Path(url2pathname(urlsplit(place).path))
    return None if "://" in place else Path(place)


@dataclass
class Downloader:
    scratch: Path
    """For files whose hash is not known beforehand, which are never cached."""
    reporter: Reporter
    _logins: dict[tuple[str, str], str] = field(default_factory=dict)

    def page(self, url: str, accept: str) -> tuple[bytes, str] | None:
        """The content, and the address that it came from in the end. None if there is no such page."""
        with suppress(NotThereError), self._opened(url, accept) as response:
            return response.read(_MAX_PAGE), response.url
        return None

    def file(self, url: str, name: str, sha256: str | None = None) -> Path:
        if (path := local_path(url)) is not None:
            return path
        if sha256 is None:
            path = self.scratch / hashlib.sha256(url.encode()).hexdigest()[:16] / name
            path.parent.mkdir(exist_ok=True)
            self._save(url, path, None)
            return path
        entry = cache_entry("wheels", name, sha256)
        fill_once(entry, lambda: self._save(url, entry / name, sha256), self.reporter, name)
        return entry / name

    def _save(self, url: str, path: Path, sha256: str | None) -> None:
        digest = hashlib.sha256()
        with self._opened(url, "*/*") as response, path.open("wb") as file:
            total = response.length or 0
            while chunk := response.read(CHUNK):
                digest.update(chunk)
                file.write(chunk)
                self.reporter.progress(file.tell() // CHUNK, total // CHUNK, f"MiB of {path.name}")
            if file.tell() < total:
                raise HTTPException("the download was cut short")
        if sha256 and digest.hexdigest() != sha256.lower():
            raise WorkError(f"{path.name} does not have the hash that the index gives. Try again, or check the index.")

    @contextmanager
    def _opened(self, url: str, accept: str) -> Iterator[Any]:
        shown = without_secrets(url).partition("?")[0]
        try:
            with self._open(self._request(url, accept)) as response:
                yield response
        except HTTPError as error:
            error.close()
            fix = "Put credentials in its URL or in .netrc" if error.code in (401, 403) else "Check it, or try later"
            kind = NotThereError if error.code in (404, 410) else PrerequisiteError
            raise kind(f"{shown} answers {error.code}. {fix}.") from None
        except (URLError, HTTPException, ConnectionError, TimeoutError, ssl.SSLError) as error:
            cause = without_secrets(str(getattr(error, "reason", error)))
            raise PrerequisiteError(f"cannot read {shown}: {cause}. Check the address and the network.") from None

    def _request(self, url: str, accept: str) -> Request:
        try:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
        except ValueError:
            raise UsageError(f"{without_secrets(url)} is not an http or https address. Correct it.") from None
        login, _, host = parts.netloc.rpartition("@")
        if login:
            self._logins[parts.scheme, host] = unquote(login if ":" in login else f"{login}:")
        elif (parts.scheme, host) not in self._logins:
            with suppress(OSError, netrc.NetrcParseError):
                if entry := netrc.netrc(os.environ.get("NETRC")).authenticators(parts.hostname):
                    self._logins[parts.scheme, host] = f"{entry[0]}:{entry[2]}"
        request = Request(parts._replace(netloc=host, fragment="").geturl().replace(" ", "%20"))
        request.add_header("Accept", accept)
        request.add_header("User-Agent", f"provisor/{__version__}")
        if known := self._logins.get((parts.scheme, host)):
            # Not sent on to wherever a redirect leads.
            request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(known.encode()).decode()}")
        return request

    @staticmethod
    def _open(request: Request) -> Any:
        pip = pip_settings()
        context = ssl.create_default_context(cafile=pip.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE") or None)
        if pip.get("client-cert"):
            context.load_cert_chain(pip["client-cert"])
        if {request.host, urlsplit(request.full_url).hostname} & set(pip.get("trusted-host", "").split()):
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        proxies = getproxies() | dict.fromkeys(("http", "https") if pip.get("proxy") else (), pip.get("proxy", ""))
        opener = build_opener(ProxyHandler(proxies), HTTPSHandler(context=context))
        for pause in _PAUSES:
            try:
                return opener.open(request, timeout=_SECONDS)
            except HTTPError as error:
                if error.code < 500 and error.code != 429:
                    raise
                error.close()
            time.sleep(pause)
        return opener.open(request, timeout=_SECONDS)
