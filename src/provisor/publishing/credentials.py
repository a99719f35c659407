"""Credentials from the environment, and short-lived ones for which a CI job trades its identity."""

import os
import re
import time
from collections.abc import Callable
from urllib.parse import quote, urljoin, urlsplit

from provisor.manifest.publishing import PYPI_AUDIENCES, id_token_name
from provisor.publishing.transport import Response, Session, json_body
from provisor.support.errors import PrerequisiteError
from provisor.support.urls import is_loopback, shown

_GITHUB_URL, _GITHUB_TOKEN = "ACTIONS_ID_TOKEN_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_TOKEN"
# PyPI's tokens last for 15 minutes, and nuget.org's keys for an hour.
_FRESH_SECONDS = 600


def variable(name: str) -> str:
    """For a secret that is not defined, GitHub passes nothing, and Azure and GitLab the reference itself."""
    value = os.environ.get(name, "").strip()
    return "" if re.fullmatch(rf"\$\([\w.]+\)|\$\{{?{name}\}}?", value) else value


def _on_github() -> bool:
    return bool(variable(_GITHUB_URL) and variable(_GITHUB_TOKEN))


def has_identity() -> bool:
    return _on_github() or bool(variable("GITLAB_CI"))


def request_identity_token(session: Session, audience: str, gitlab_variable: str) -> str | None:
    if not _on_github():
        return session.secret(variable(gitlab_variable)) or None
    url = variable(_GITHUB_URL)
    url += f"{'&' if '?' in url else '?'}audience={quote(audience, safe='')}"
    answer = session.get(url, {"Authorization": f"Bearer {session.secret(variable(_GITHUB_TOKEN))}"})
    return granted_token(session, answer, "value", 'Give the job the permission "id-token: write".')


def granted_token(session: Session, answer: Response, field: str, fix: str) -> str:
    token = answer.field(field)
    if answer.ok and token and isinstance(token, str):
        return session.secret(token)
    # A body that was meant as a grant may hold a token under some other name.
    cause = f'{shown(answer.url)} sent no "{field}"' if answer.ok else session.describe(answer)
    raise PrerequisiteError(f"trusted publishing failed: {cause}. {fix}")


def index_token(session: Session, upload_url: str) -> str | None:
    """PyPI's exchange: https://docs.pypi.org/trusted-publishers/using-a-publisher/. None where there is none."""
    audience = session.get(urljoin(upload_url, "/_/oidc/audience"), {}, stay=True).field("audience")
    if not isinstance(audience, str):
        return None
    host = urlsplit(upload_url).hostname or ""
    if audience in PYPI_AUDIENCES.values() and PYPI_AUDIENCES.get(host) != audience and not is_loopback(host):
        raise PrerequisiteError(
            f'{host} asks for a token for "{audience}", with which it could publish there in your name. '
            "Give it a password of its own."
        )
    if (identity := request_identity_token(session, audience, id_token_name(audience))) is None:
        return None
    answer = session.send("POST", urljoin(upload_url, "/_/oidc/mint-token"), {}, json_body({"token": identity}))
    return granted_token(
        session, answer, "token", "Add this repository and workflow as the project's trusted publisher."
    )


class RefreshingToken:
    """A token that is asked for again when it is old. GitLab's identity can be traded only once."""

    def __init__(self, mint: Callable[[], str | None]) -> None:
        self._mint = mint
        self._token: str | None = None
        self._minted: float | None = None

    def __call__(self) -> str | None:
        if self._minted is None or (_on_github() and time.monotonic() - self._minted > _FRESH_SECONDS):
            self._token, self._minted = self._mint() if has_identity() else None, time.monotonic()
        return self._token
