"""HTTP as publishing needs it: streamed bodies, retries, and credentials that stay with their host."""

import base64
import http.client
import json
import re
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.message import Message
from email.utils import parsedate_to_datetime
from itertools import count
from pathlib import Path
from secrets import token_hex
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

from provisor.formats.archive import CHUNK
from provisor.manifest.publishing import is_loopback
from provisor.manifest.values import origin
from provisor.release.publishing.packages import Package
from provisor.support.about import __version__
from provisor.support.errors import PrerequisiteError, UsageError, WorkError
from provisor.support.events import Reporter

Headers = Mapping[str, str]
_SILENCE_SECONDS = 300
_LONGEST_WAIT_SECONDS = 3600
_MAX_REDIRECTS = 10
_MAX_PAGE_BYTES = 64 * 1024**2
_PASSING = (408, 429, 500, 502, 503, 504)
_REDIRECTS = (301, 302, 303, 307, 308)


@dataclass(frozen=True)
class Body:
    content_type: str
    size: int
    chunks: Callable[[], Iterator[bytes]]


def json_body(document: object) -> Body:
    data = json.dumps(document).encode()
    return Body("application/json", len(data), lambda: iter([data]))


def form_body(fields: Sequence[tuple[str, str]], part: str, package: Package, reporter: Reporter) -> Body:
    """multipart/form-data (RFC 7578), with the package as its last part."""
    boundary = token_hex(16)
    start = f"--{boundary}\r\nContent-Disposition: form-data; name="
    head = "".join(f'{start}"{name}"\r\n\r\n{value}\r\n' for name, value in fields).encode()
    head += f'{start}"{part}"; filename="{package.file}"\r\nContent-Type: application/octet-stream\r\n\r\n'.encode()
    tail = f"\r\n--{boundary}--\r\n".encode()

    def chunks() -> Iterator[bytes]:
        yield head
        for done, chunk in enumerate(package.chunks()):
            reporter.progress(done, -(-package.size // CHUNK), "MiB")
            yield chunk
        yield tail

    return Body(f"multipart/form-data; boundary={boundary}", len(head) + package.size + len(tail), chunks)


@dataclass(frozen=True)
class Answer:
    url: str
    status: int
    reason: str
    headers: Message
    content: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def text(self) -> str:
        return self.content.decode(errors="replace")

    def field(self, name: str) -> Any:
        """A member of the JSON object that was sent, or None."""
        with suppress(ValueError, AttributeError, RecursionError):
            return json.loads(self.content).get(name)
        return None


def shown(url: str) -> str:
    """Without the parts in which servers put secrets."""
    return re.sub(r"(?<=://)[^/]*@|[?#].*|[^!-~]", "", url)


def same_host(url: str, other: str) -> bool:
    return urlsplit(url).netloc.lower() == urlsplit(other).netloc.lower()


def check_secure(url: str, *, allow_http: bool) -> None:
    parts = urlsplit(url)
    if parts.scheme != "https" and not (parts.scheme == "http" and (allow_http or is_loopback(parts.hostname or ""))):
        raise UsageError(
            f"{shown(url)} is not protected by TLS. Use https, or on a trusted network --allow-http.", origin(url)
        )


def asked_wait(answer: Answer) -> float | None:
    """Retry-After is seconds or a date (RFC 9110, 10.2.3). nuget.org's rate limit puts it in its message."""
    text = answer.headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        return float(text)
    with suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(text)
        return max(0.0, (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds())
    match = re.search(r"Try again in ([0-9]+) seconds", answer.text) if answer.status == 429 else None
    return float(match[1]) if match else None


class _Connection(http.client.HTTPConnection):
    def request(self, *arguments: Any, **options: Any) -> None:
        """A server may refuse a large upload and hang up before its end. Its answer can still be read."""
        try:
            super().request(*arguments, **options)
        except (BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
            if self.sock is None:
                raise


class _SecureConnection(_Connection, http.client.HTTPSConnection):
    pass


class _Handler(urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
    def http_open(self, req: urllib.request.Request) -> http.client.HTTPResponse:
        return self.do_open(_Connection, req)

    def https_open(self, req: urllib.request.Request) -> http.client.HTTPResponse:
        return self.do_open(_SecureConnection, req)


class Session:
    """Knows every secret of a run, so that it can keep them out of what servers say back."""

    def __init__(self, reporter: Reporter, *, retries: int, allow_http: bool = False) -> None:
        self.reporter, self.retries, self.allow_http = reporter, retries, allow_http
        self._secrets: set[str] = set()

    def secret(self, text: str) -> str:
        self._secrets |= {text, quote(text, safe=""), json.dumps(text)[1:-1]} - {""}
        return text

    def basic(self, user: str, password: str) -> Headers:
        pair = base64.b64encode(f"{user}:{self.secret(password)}".encode(errors="surrogateescape")).decode()
        return {"Authorization": f"Basic {self.secret(pair)}"}

    def quoted(self, text: str) -> str:
        """A server's words as one short line, with no secret and nothing that a terminal or a CI system obeys."""
        from html import unescape

        for decode in (str, unescape):
            text = decode(text)
            for secret in sorted(self._secrets, key=len, reverse=True):
                text = text.replace(secret, "***")
        text = re.sub(r"(?is)<(head|style|script)\b.*?</\1>|<[^<>]*>", " ", text[:20_000])
        return re.sub("#+", "#", " ".join("".join(c if c.isprintable() else " " for c in text).split()))[:500]

    def describe(self, answer: Answer) -> str:
        said = f"{answer.status} {answer.reason}: {answer.text}"
        if answer.status in _REDIRECTS:
            said = f"{answer.status}, pointing to {shown(answer.headers.get('Location', ''))}"
        return f"{shown(answer.url)} answered {self.quoted(said).rstrip(':. ')}"

    def refusal(self, answer: Answer, what: str, credentials: str) -> WorkError | PrerequisiteError:
        if answer.status in (401, 403):
            return PrerequisiteError(f"cannot {what}: {self.describe(answer)}. {credentials}")
        fix = "Check the URL." if answer.status in (*_REDIRECTS, 404, 405) else "Run again once that is put right."
        return WorkError(f"cannot {what}: {self.describe(answer)}. {fix}")

    def pause(self, attempt: int, cause: str, asked: float | None = None) -> None:
        """Waits before another try, or raises when there is to be none."""
        seconds = min(2**attempt, 60) if asked is None else asked
        if attempt >= self.retries or seconds > _LONGEST_WAIT_SECONDS:
            wait = f", and asks for a wait of {seconds:.0f} s" if asked else ""
            raise WorkError(f"{cause}{wait}. Run the same command again later: it goes on where it stopped.")
        self.reporter.warn(f"{cause}. Trying again in {seconds:.0f} s.")
        time.sleep(seconds)

    def get(self, url: str, headers: Headers, *, into: Path | None = None, stay: bool = False) -> Answer:
        """Follows redirects, without `headers` once one leaves the host. With `stay`, that one is returned."""
        for _ in range(_MAX_REDIRECTS):
            answer = self.send("GET", url, headers, into=into)
            if answer.status not in _REDIRECTS or "Location" not in answer.headers:
                return answer
            try:
                target = urljoin(url, answer.headers["Location"])
            except ValueError:
                raise WorkError(f"{shown(url)} redirects to something that is no URL. Check the server.") from None
            if stay and not same_host(url, target):
                return answer
            if not same_host(url, target) or (url.startswith("https:") and not target.startswith("https:")):
                headers = {}
            url = target
        raise WorkError(f"{shown(url)} redirects without end. Check the URL.")

    def send(
        self,
        method: str,
        url: str,
        headers: Headers | Callable[[], Headers],
        body: Body | None = None,
        *,
        into: Path | None = None,
    ) -> Answer:
        """Follows no redirect. `headers` may be a function, since a token can expire during the waits."""
        check_secure(url, allow_http=self.allow_http)
        for attempt in count():
            try:
                answer = self._once(method, url, headers() if callable(headers) else headers, body, into)
            except (OSError, http.client.HTTPException, ValueError) as error:
                reason = getattr(error, "reason", None) if type(error) is urllib.error.URLError else error
                if isinstance(reason, ssl.SSLCertVerificationError):
                    raise PrerequisiteError(
                        f"the certificate of {shown(url)} is not trusted: {reason.verify_message}. "
                        "Check the URL, or name your authority's certificates in SSL_CERT_FILE."
                    ) from None
                if isinstance(reason, ValueError | http.client.InvalidURL):
                    # Python's own message would quote the URL or the header.
                    raise WorkError(f"cannot ask {shown(url)}: the URL or a credential is malformed.") from None
                self.pause(attempt, f"{shown(url)} gave no answer: {self.quoted(str(reason))}")
                continue
            asked = None if answer.status < 400 else asked_wait(answer)
            # nuget.org answers 403 when a quota is used up, so a 403 that names a wait is no refusal.
            if answer.status not in _PASSING and not (answer.status == 403 and asked is not None):
                break
            self.pause(attempt, self.describe(answer), asked)
        return answer

    def _once(self, method: str, url: str, headers: Headers, body: Body | None, into: Path | None) -> Answer:
        headers = {"User-Agent": f"provisor/{__version__}", **headers}
        if body:
            headers |= {"Content-Type": body.content_type, "Content-Length": str(body.size)}
        opener = urllib.request.OpenerDirector()
        opener.add_handler(urllib.request.ProxyHandler({} if is_loopback(urlsplit(url).hostname or "") else None))
        opener.add_handler(_Handler())
        request = urllib.request.Request(url, body.chunks() if body else None, headers, method=method)
        with opener.open(request, timeout=_SILENCE_SECONDS) as response:
            content = b""
            if into and response.status == 200:
                with into.open("wb") as file:
                    file.writelines(iter(lambda: response.read(CHUNK), b""))
            else:
                content = response.read(_MAX_PAGE_BYTES)
            if response.length and response.status == 200:
                raise http.client.IncompleteRead(b"", response.length)
            return Answer(url, response.status, response.reason, response.headers, content)
