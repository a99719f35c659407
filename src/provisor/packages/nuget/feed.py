"""A NuGet server of protocol version 3: https://learn.microsoft.com/nuget/api/overview."""

import hashlib
import json
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote, urljoin, urlsplit

from provisor.formats.archive import FormatError
from provisor.formats.zip_reader import ZipReader
from provisor.manifest.publishing import NUGET_API_KEY, NUGET_ID_TOKEN, NUGET_PASSWORD, NUGET_USERNAME
from provisor.publishing.credentials import RefreshingToken, granted_token, request_identity_token, variable
from provisor.publishing.delivery import Presence
from provisor.publishing.packages import PublishFile
from provisor.publishing.transport import Headers, Session, form_body, json_body
from provisor.support.errors import PrerequisiteError, UsageError
from provisor.support.files import sha256_of
from provisor.support.urls import same_host

_SIGNATURE = ".signature.p7s"
_CREDENTIALS = (
    f"Set {NUGET_API_KEY} to a key that may push this package, and {NUGET_USERNAME} and {NUGET_PASSWORD} if the feed "
    'needs a login. Trusted publishing needs --nuget-user, and "id-token: write" on GitHub or `id_tokens` on GitLab.'
)


def _contents(path: Path) -> list[tuple[str, bytes]]:
    contents = []
    with path.open("rb") as file:
        for entry in ZipReader(file).entries:
            digest = hashlib.sha256()
            for chunk in entry.chunks():
                digest.update(chunk)
            contents.append((entry.name, digest.digest()))
    return contents


def is_same_package(served: Path, package: PublishFile) -> bool:
    """nuget.org signs what it is given, so a signed copy is compared by everything but its signature."""
    if sha256_of(served) == package.sha256:
        return True
    try:
        theirs, ours = _contents(served), _contents(package.path)
    except FormatError:
        return False
    unsigned = [item for item in theirs if item[0] != _SIGNATURE]
    return unsigned != theirs and unsigned == [item for item in ours if item[0] != _SIGNATURE]


class NuGetFeed:
    kind = "nuget-feed"
    takes: tuple[str, ...] = ("nuget",)

    def __init__(self, url: str, user: str | None, session: Session) -> None:
        self.place, self._session = url, session
        self._own_key, password = session.secret(variable(NUGET_API_KEY)), variable(NUGET_PASSWORD)
        self._login = session.basic(variable(NUGET_USERNAME) or "provisor", password) if password else {}
        self._traded_key = RefreshingToken(
            lambda: nuget_key(session, self._resources[NUGET_PUSH], user) if user else None
        )

    @cached_property
    def _resources(self) -> dict[str, str]:
        answer = self._session.get(self.place, self._login)
        if not answer.ok:
            raise self._session.refusal(answer, "read the feed's service index", _CREDENTIALS)
        found = nuget_resources(answer.content, answer.url)
        if lacking := [kind for kind in (NUGET_PUSH, NUGET_CONTENT) if kind not in found]:
            raise UsageError(
                f"{self.place} offers no {lacking[0]}. Give the URL of a feed that takes uploads, "
                "such as https://api.nuget.org/v3/index.json."
            )
        return found

    def _reading(self, url: str) -> Headers:
        return self._login if same_host(url, self.place) else {}

    def _writing(self) -> Headers:
        key = self._own_key or self._traded_key()
        return {**self._reading(self._resources[NUGET_PUSH]), **({"X-NuGet-ApiKey": key} if key else {})}

    def find(self, package: PublishFile) -> Presence:
        name, version = quote(package.name), package.version
        url = f"{self._resources[NUGET_CONTENT].rstrip('/')}/{name}/{version}/{name}.{version}.nupkg"
        with TemporaryDirectory(prefix="provisor-") as scratch:
            served = Path(scratch, "served.nupkg")
            answer = self._session.get(url, self._reading(url), into=served)
            if answer.status == 404:
                return Presence.ABSENT
            if answer.status != 200:
                raise self._session.refusal(answer, f"see whether the feed has {package.file}", _CREDENTIALS)
            return Presence.SAME if is_same_package(served, package) else Presence.OTHER

    def sign_in(self) -> None:
        # Other feeds may take packages from anyone.
        if not self._writing() and urlsplit(self.place).hostname == "api.nuget.org":
            raise PrerequisiteError(f"there are no credentials for {self.place}. {_CREDENTIALS}")

    def put(self, package: PublishFile) -> bool:
        # The official client adds the slash, and nuget.org asks other clients for this header.
        answer = self._session.send(
            "PUT",
            self._resources[NUGET_PUSH].rstrip("/") + "/",
            lambda: {"X-NuGet-Protocol-Version": "4.1.0", **self._writing()},
            form_body((), "package", package, self._session.reporter),
        )
        if not answer.ok and answer.status != 409:
            raise self._session.refusal(answer, f"push {package.file}", _CREDENTIALS)
        if warning := answer.headers.get("X-NuGet-Warning"):
            self._session.reporter.warn(f"{package.file}: {self._session.quoted(warning)}")
        return answer.ok

    def finish(self) -> None:
        pass


NUGET_PUSH, NUGET_CONTENT = "PackagePublish/2.0.0", "PackageBaseAddress/3.0.0"


def nuget_resources(index: bytes, base: str) -> dict[str, str]:
    """The first URL of each type of resource. What is no service index has none."""
    found: dict[str, str] = {}
    try:
        for item in json.loads(index)["resources"]:
            match item:
                case {"@id": str(url), "@type": kinds}:
                    for kind in kinds if isinstance(kinds, list) else [kinds]:
                        found.setdefault(str(kind), urljoin(base, url))
    except (ValueError, LookupError, TypeError, RecursionError):
        return {}
    return found


def nuget_key(session: Session, push_url: str, user: str) -> str | None:
    """nuget.org's exchange, as its NuGet/login action does it: /api/v2/token lies beside /api/v2/package."""
    identity = request_identity_token(session, urljoin(push_url, "/").rstrip("/"), NUGET_ID_TOKEN)
    if identity is None:
        return None
    body = json_body({"username": user, "tokenType": "ApiKey"})
    answer = session.send("POST", urljoin(push_url.rstrip("/"), "token"), {"Authorization": f"Bearer {identity}"}, body)
    return granted_token(
        session, answer, "apiKey", f'Check that "{user}" made a trusted publishing policy for this job.'
    )
