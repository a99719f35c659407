"""The one HTTP client. It loads `ssl` and `urllib.request`, so import it where it is used."""

import base64
import hashlib
import netrc
import os
import ssl
import string
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import Any
from urllib.error import URLError
from urllib.parse import quote, unquote, urljoin, urlsplit
from urllib.request import AbstractHTTPHandler, OpenerDirector, ProxyHandler, Request, UnknownHandler, getproxies

from provisor.support.about import __version__
from provisor.support.errors import PrerequisiteError, UsageError, WorkError
from provisor.support.events import Reporter
from provisor.support.files import replacing
from provisor.support.urls import same_host, shown, without_secrets

Headers = Mapping[str, str]
MAX_REDIRECTS = 10
REDIRECTS = (301, 302, 303, 307, 308)
_MIB = 1024**2
_MAX_PAGE_MIB = 256
_PAUSES = (0.5, 2.0)


class NotThereError(PrerequisiteError):
    """The server answered that it has no such thing."""


class _Connection(HTTPConnection):
    def request(self, *arguments: Any, **options: Any) -> None:
        """A server may refuse a large upload and hang up before its end. Its answer can still be read."""
        try:
            super().request(*arguments, **options)
        except (BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
            if self.sock is None:
                raise


class _SecureConnection(_Connection, HTTPSConnection):
    pass


class _Handler(AbstractHTTPHandler):
    http_request = https_request = AbstractHTTPHandler.do_request_

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        super().__init__()
        self._tls = tls

    def http_open(self, request: Request) -> HTTPResponse:
        return self.do_open(_Connection, request)

    def https_open(self, request: Request) -> HTTPResponse:
        return self.do_open(_SecureConnection, request, context=self._tls)


def request(
    method: str,
    url: str,
    headers: Headers,
    body: Iterable[bytes] | None = None,
    *,
    seconds: float,
    proxies: dict[str, str] | None = None,
    tls: ssl.SSLContext | None = None,
) -> HTTPResponse:
    """One request, whatever its status. `seconds` is the longest silence, and the default proxies are the system's."""
    opener = OpenerDirector()
    for handler in (ProxyHandler(proxies), _Handler(tls), UnknownHandler()):
        opener.add_handler(handler)
    request = Request(url, body, {"User-Agent": f"provisor/{__version__}", **headers}, method=method)
    response: HTTPResponse = opener.open(request, timeout=seconds)
    return response


def _chunks(response: HTTPResponse) -> Iterator[bytes]:
    yield from iter(lambda: response.read(_MIB), b"")
    # http.client does not notice this in a body that is read in parts. A refusal holds even so.
    if response.length and response.status < 300:
        raise HTTPException("the answer was cut short")


def read_body(response: HTTPResponse) -> bytes:
    content = bytearray()
    for chunk in _chunks(response):
        content += chunk
        if len(content) > _MAX_PAGE_MIB * _MIB:
            raise HTTPException(f"the answer is past the limit of {_MAX_PAGE_MIB} MiB")
    return bytes(content)


def save_body(response: HTTPResponse, path: Path, reporter: Reporter, name: str) -> str:
    """Returns the SHA-256 of what it wrote."""
    digest, total = hashlib.sha256(), response.length or 0
    with path.open("wb") as file:
        for chunk in _chunks(response):
            digest.update(chunk)
            file.write(chunk)
            reporter.progress(file.tell() // _MIB, total // _MIB, f"MiB of {name}")
    return digest.hexdigest()


def redirect_target(url: str, status: int, location: str | None) -> str | None:
    if status not in REDIRECTS or location is None:
        return None
    with suppress(ValueError):
        # http.client decodes headers as Latin-1.
        target = urljoin(url, quote(location, string.punctuation, "latin-1"))
        if urlsplit(target).scheme in ("http", "https"):
            return target
    raise WorkError(f"{shown(url)} redirects to something that is no URL of a server. Check the server.")


def keeps_credentials(url: str, target: str) -> bool:
    """They go neither to another host nor from TLS to plain text."""
    return same_host(url, target) and (urlsplit(url).scheme, urlsplit(target).scheme) != ("https", "http")


def encoded_login(user: str, password: str) -> str:
    return base64.b64encode(f"{user}:{password}".encode(errors="surrogateescape")).decode()


class Client:
    """Reads from servers as pip does: with its proxy and certificates, and with logins from URLs or .netrc."""

    def __init__(self, pip: Mapping[str, str], seconds: float = 60) -> None:
        self._pip, self._seconds = pip, seconds
        self._logins: dict[tuple[str, str], str] = {}

    def page(self, url: str, accept: str) -> tuple[bytes, str] | None:
        """The content, and the address that it came from in the end. None if there is no such page."""
        with suppress(NotThereError), self.opened(url, {"Accept": accept}) as response:
            return read_body(response), response.url
        return None

    def download(self, url: str, path: Path, sha256: str | None, reporter: Reporter, giver: str = "the index") -> None:
        """`path` appears whole and with the hash that `giver` gives, or not at all."""
        with replacing(path) as partial, self.opened(url, {"Accept": "*/*"}) as response:
            found = save_body(response, partial, reporter, path.name)
            if sha256 and found != sha256.lower():
                raise WorkError(
                    f"{path.name} does not have the hash that {giver} gives, but {found}. Try again, or check {giver}."
                )

    @contextmanager
    def opened(self, url: str, headers: Headers) -> Iterator[HTTPResponse]:
        """The answer at the end of any redirects. It raises Provisor's errors, also while the answer is read."""
        try:
            with self._followed(url, headers) as response:
                if (status := response.status) >= 300:
                    fix = (
                        "Put credentials in its URL or in .netrc" if status in (401, 403) else "Check it, or try later"
                    )
                    kind = NotThereError if status in (404, 410) else PrerequisiteError
                    raise kind(f"{shown(url)} answers {status}. {fix}.")
                yield response
        except (URLError, HTTPException, ConnectionError, TimeoutError, ssl.SSLError, UnicodeError) as error:
            cause = without_secrets(str(getattr(error, "reason", error)))
            raise PrerequisiteError(f"cannot read {shown(url)}: {cause}. Check the address and the network.") from None

    def _followed(self, url: str, headers: Headers) -> HTTPResponse:
        url, login = self._with_login(url)
        for _ in range(MAX_REDIRECTS):
            response = self._retried(url, {**headers, **login})
            if response.status in REDIRECTS:
                response.close()
            if (target := redirect_target(url, response.status, response.headers["Location"])) is None:
                return response
            url, login = target, login if keeps_credentials(url, target) else {}
        raise HTTPException("it redirects without end")

    def _with_login(self, url: str) -> tuple[str, Headers]:
        """The URL as it is sent. Its login is kept for the files that the host's pages link to."""
        try:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
        except ValueError:
            raise UsageError(f"{without_secrets(url)} is not an http or https address. Correct it.") from None
        login, _, host = parts.netloc.rpartition("@")
        if login:
            self._logins[parts.scheme, host] = encoded_login(*map(unquote, login.partition(":")[::2]))
        elif (parts.scheme, host) not in self._logins:
            with suppress(OSError, netrc.NetrcParseError):
                if entry := netrc.netrc(os.environ.get("NETRC")).authenticators(parts.hostname):
                    self._logins[parts.scheme, host] = encoded_login(entry[0], entry[2])
        path, query = (quote(text, string.punctuation) for text in (parts.path, parts.query))
        known = self._logins.get((parts.scheme, host))
        plain = parts._replace(netloc=host, path=path, query=query, fragment="").geturl()
        return plain, {"Authorization": f"Basic {known}"} if known else {}

    def _retried(self, url: str, headers: Headers) -> HTTPResponse:
        proxy = self._pip.get("proxy")
        proxies = getproxies() | ({"http": proxy, "https": proxy} if proxy else {})
        # Loading the authorities' certificates takes longer than a plain request.
        tls = self._tls(url) if any(place.startswith("https:") for place in (url, proxies.get("http", ""))) else None
        for pause in (*_PAUSES, None):
            response = request("GET", url, headers, seconds=self._seconds, proxies=proxies, tls=tls)
            if pause is None or (response.status < 500 and response.status != 429):
                break
            response.close()
            time.sleep(pause)
        return response

    def _tls(self, url: str) -> ssl.SSLContext:
        pip, parts = self._pip, urlsplit(url)
        context = ssl.create_default_context(cafile=pip.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE") or None)
        if pip.get("client-cert"):
            context.load_cert_chain(pip["client-cert"])
        if {parts.netloc, parts.hostname} & set(pip.get("trusted-host", "").split()):
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context
