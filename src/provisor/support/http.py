"""Send HTTP requests with urllib3. It takes a while to load, so import this module where it is used."""

import base64
import hashlib
import json
import netrc
import ssl
import string
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

from urllib3 import BaseHTTPResponse, HTTPSConnectionPool, PoolManager, ProxyManager, Retry
from urllib3.connection import HTTPSConnection
from urllib3.exceptions import HTTPError, IncompleteRead, ProtocolError, ReadTimeoutError, SSLError

from provisor.support.about import __version__
from provisor.support.environment import environ
from provisor.support.errors import PrerequisiteError, UsageError, WorkError
from provisor.support.events import Reporter
from provisor.support.files import replacing
from provisor.support.urls import redact_url, same_host, without_secrets

Headers = Mapping[str, str]
Chunks = Iterable[bytes]
BodyReader = Callable[[BaseHTTPResponse], bytes]
REDIRECTS = BaseHTTPResponse.REDIRECT_STATUSES
_MAX_REDIRECTS = 10
_MIB = 1024**2
_MAX_PAGE_MIB = 256
_BUSY = (429, *range(500, 600))
_DOWNLOAD_RETRIES = Retry(
    2, connect=0, backoff_factor=1, status_forcelist=_BUSY, raise_on_status=False, respect_retry_after_header=False
)


class NotThereError(PrerequisiteError):
    """The server answered 404 or 410."""


@dataclass(frozen=True)
class Response:
    url: str
    status: int
    reason: str
    headers: Headers
    content: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def text(self) -> str:
        return self.content.decode(errors="replace")

    def field(self, name: str) -> Any:
        """Return a member of the JSON object in the body, or None."""
        with suppress(ValueError, AttributeError, RecursionError):
            return json.loads(self.content).get(name)
        return None


class _TLSConnection(HTTPSConnection):
    def connect(self) -> None:
        super().connect()
        # Or urllib3 warns about each request to a host that pip's `trusted-host` exempts from verification.
        self.is_verified = True

    def request(self, *arguments: Any, **options: Any) -> None:
        # A server may refuse an upload and disconnect before its end. urllib3 reads the response only without TLS.
        with suppress(ssl.SSLEOFError):
            super().request(*arguments, **options)


def _create_manager(url: str, pip: Mapping[str, str], use_proxy: bool) -> PoolManager:
    """Create a urllib3 manager with the proxy and certificates that pip's options select for a URL."""
    parts, tls = urlsplit(url), None
    proxy = (pip.get("proxy") or getproxies().get(parts.scheme, "")) if use_proxy else ""
    if parts.scheme == "https" or proxy.startswith("https:"):  # Loading certificates is slower than a plain request.
        tls = ssl.create_default_context(cafile=pip.get("cert") or None)
        if pip.get("client-cert"):
            tls.load_cert_chain(pip["client-cert"])
        if {parts.netloc, parts.hostname} & set(pip.get("trusted-host", "").split()):
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if not proxy or proxy_bypass(parts.netloc):
        return PoolManager(ssl_context=tls)
    address, login = _split_login(proxy if "://" in proxy else f"http://{proxy}")
    headers = {"Proxy-Authorization": login} if login else {}
    return ProxyManager(address, proxy_headers=headers, proxy_ssl_context=tls, ssl_context=tls)


def follow_redirects(
    get: Callable[[str, Headers], Response], url: str, credentials: Headers, *, stay: bool = False
) -> Response | None:
    """Call `get` for a URL and each redirect, or return None if they never end. `stay` stops at another host.

    urllib3 would apply the first host's proxy and `trusted-host` exemption to every later one.
    """
    for _ in range(_MAX_REDIRECTS):
        response = get(url, credentials)
        if response.status not in REDIRECTS or "Location" not in response.headers:
            return response
        target = ""
        with suppress(ValueError):  # http.client decodes headers as Latin-1.
            target = urljoin(url, quote(response.headers["Location"], string.punctuation, "latin-1"))
        if not target.lower().startswith(("http:", "https:")):
            raise WorkError(f"{redact_url(url)} redirects to something that is not an HTTP URL. Check the server.")
        if stay and not same_host(url, target):
            return response
        url, credentials = target, credentials if keeps_credentials(url, target) else {}
    return None


def keeps_credentials(url: str, target: str) -> bool:
    """Return whether a redirect stays on its host and does not go from TLS to plain text."""
    return same_host(url, target) and (urlsplit(url).scheme, urlsplit(target).scheme) != ("https", "http")


def read_body(raw: BaseHTTPResponse) -> bytes:
    """Read a response's body into memory, up to the size limit."""
    content = bytearray()
    for chunk in raw.stream(_MIB):
        content += chunk
        if len(content) > _MAX_PAGE_MIB * _MIB:
            raise HTTPError(f"the response is past the limit of {_MAX_PAGE_MIB} MiB")
    return bytes(content)


def save_body(raw: BaseHTTPResponse, path: Path, reporter: Reporter, name: str) -> bytes:
    """Write a response's body to a file, and return its SHA-256 digest."""
    digest, total = hashlib.sha256(), raw.length_remaining or 0
    with path.open("wb") as file:
        for chunk in raw.stream(_MIB):
            digest.update(chunk)
            file.write(chunk)
            reporter.progress(file.tell() // _MIB, total // _MIB, f"MiB of {name}")
    return digest.digest()


def find_cause(error: BaseException) -> BaseException:
    """Return the error that urllib3 wrapped. Its own messages can quote a URL's query."""
    if isinstance(error, IncompleteRead):
        return HTTPError("the response was truncated")
    inner = [item for item in (*error.args, error.__cause__) if isinstance(item, BaseException)]
    return find_cause(inner[0]) if inner and isinstance(error, HTTPError) else error


def encode_login(user: str, password: str) -> str:
    """Encode a user name and password for basic authentication."""
    return base64.b64encode(f"{user}:{password}".encode(errors="surrogateescape")).decode()


def _split_login(url: str) -> tuple[str, str | None]:
    """Return a URL without its login, and the login as the value of an Authorization header."""
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    header = f"Basic {encode_login(*map(unquote, login.partition(':')[::2]))}" if login else None
    return parts._replace(netloc=host, fragment="").geturl(), header


class Client:
    """Sends requests with the proxy and certificates that pip's options name."""

    def __init__(self, pip: Mapping[str, str], timeout: float = 60, retries: Retry = _DOWNLOAD_RETRIES) -> None:
        self._pip = {"cert": environ().get("REQUESTS_CA_BUNDLE", ""), **pip}
        self._timeout, self._retries = timeout, retries
        self._logins: dict[tuple[str, str], str] = {}

    def send(
        self, method: str, url: str, headers: Headers, read: BodyReader, body: Chunks | None = None, proxy: bool = True
    ) -> Response:
        """Send a request and read the response with `read`, whatever its status. Redirects are not followed."""
        headers, retries = {"User-Agent": f"provisor/{__version__}", **headers}, self._retries
        options = {"body": body, "timeout": self._timeout, "preload_content": False, "decode_content": False}
        with _create_manager(url, self._pip, proxy) as manager:
            if isinstance(pool := manager.connection_from_url(url), HTTPSConnectionPool):
                pool.ConnectionCls = _TLSConnection
            while True:
                with manager.urlopen(method, url, redirect=False, headers=headers, retries=retries, **options) as raw:
                    # An error status counts even if its body is incomplete.
                    raw.enforce_content_length = raw.status < 300  # type: ignore[attr-defined]
                    try:
                        return Response(url, raw.status, raw.reason or "", raw.headers, read(raw))
                    except (ProtocolError, ReadTimeoutError, SSLError) as error:
                        # urllib3 stops retrying once it has handed over a streamed body.
                        retries = (raw.retries or retries).increment(method, url, error=error)
                retries.sleep()

    def page(self, url: str, accept: str) -> tuple[bytes, str] | None:
        """Return a page's content and its URL after any redirects, or None if it does not exist."""
        with suppress(NotThereError):
            response = self.get(url, {"Accept": accept})
            return response.content, response.url
        return None

    def download(self, url: str, path: Path, sha256: str | None, reporter: Reporter, source: str = "the index") -> None:
        """Download a file, and create `path` only if it is complete and has the hash that `source` lists."""
        with replacing(path) as partial:
            response = self.get(url, {"Accept": "*/*"}, lambda raw: save_body(raw, partial, reporter, path.name))
            if sha256 and (found := response.content.hex()) != sha256.lower():
                message = f"{path.name} has the hash {found}, not the one that {source} lists."
                raise WorkError(f"{message} Try again, or check {source}.")

    def get(self, url: str, headers: Headers, read: BodyReader = read_body) -> Response:
        """Fetch a URL with its login or that of .netrc, follow redirects, and raise unless it succeeds."""

        def get_one(target: str, login: Headers) -> Response:
            return self.send("GET", target, {**headers, **login}, lambda raw: read(raw) if raw.status < 300 else b"")

        try:
            if (response := follow_redirects(get_one, *self._find_login(url))) is None:
                raise HTTPError("it redirects too many times")
        except (HTTPError, ssl.SSLError, UnicodeError) as error:
            cause = without_secrets(str(find_cause(error)))
            raise PrerequisiteError(
                f"cannot read {redact_url(url)}: {cause}. Check the address and the network."
            ) from None
        if (status := response.status) >= 300:
            fix = "Put credentials in its URL or in .netrc" if status in (401, 403) else "Check it, or try later"
            kind = NotThereError if status in (404, 410) else PrerequisiteError
            raise kind(f"{redact_url(url)} answers {status}. {fix}.")
        return response

    def _find_login(self, url: str) -> tuple[str, Headers]:
        """Return a URL without its login, and the header to send. The login is reused for the host's other URLs."""
        try:
            plain, login = _split_login(url)
            parts = urlsplit(plain)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
        except ValueError:
            raise UsageError(f"{without_secrets(url)} is not an http or https address. Correct it.") from None
        origin = parts.scheme, parts.netloc
        if login:
            self._logins[origin] = login
        elif origin not in self._logins:
            with suppress(OSError, netrc.NetrcParseError):
                if entry := netrc.netrc(environ().get("NETRC")).authenticators(parts.hostname):
                    self._logins[origin] = f"Basic {encode_login(entry[0], entry[2])}"
        return plain, {"Authorization": self._logins[origin]} if origin in self._logins else {}
