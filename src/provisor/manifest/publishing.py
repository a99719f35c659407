"""The sections that say where packages and documentation are published."""

import re
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlsplit

from provisor.manifest.commands import CommandLine, words_of
from provisor.manifest.section import Section, key
from provisor.manifest.values import RequirementText, Scalar, SourcePath
from provisor.support.urls import is_loopback as is_loopback

INDEX_USERNAME, INDEX_PASSWORD = "TWINE_USERNAME", "TWINE_PASSWORD"
NUGET_API_KEY, NUGET_USERNAME, NUGET_PASSWORD = "NUGET_API_KEY", "NUGET_FEED_USERNAME", "NUGET_FEED_PASSWORD"
NUGET_ID_TOKEN = "NUGET_ID_TOKEN"
NUGET_AUDIENCE = "https://www.nuget.org"
PAGES_TOKEN = "PROVISOR_PAGES_TOKEN"
# What each answers at /_/oidc/audience. A GitLab job must name the audience before it starts.
PYPI_AUDIENCES = {"upload.pypi.org": "pypi", "test.pypi.org": "testpypi"}


def is_url(place: str) -> bool:
    return "://" in place


def server_url(text: str) -> str:
    """No message here quotes the text, which may hold a password."""
    try:
        parts = urlsplit(text.strip())
        is_whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_whole = False
    if not is_whole or not re.fullmatch(r"[!-~]+", text.strip()):
        raise ValueError("this is not the URL of a server. Write it as https://host/path/, in ASCII with no spaces.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError(
            'the URL has a user, a "?" or a "#", where a secret would reach logs. '
            "Leave that part out, and give credentials in the environment."
        )
    return parts.geturl()


def folder_name(text: str) -> str:
    if is_url(text) or not text.strip() or "\0" in text:
        raise ValueError("this is not a folder. Give a path on the machine that publishes.")
    return text.replace("\\", "/")


def url_or_folder(text: str) -> str:
    return server_url(text) if is_url(text) else folder_name(text)


def _git_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w+-]*([./]\w[\w+-]*)*", text) or re.search(r"\.lock(/|$)|^HEAD$", text):
        raise ValueError("this is not a name that git takes. Use letters, digits, -, . and /, as in gh-pages.")
    return text


ServerUrl = Annotated[str, Scalar(server_url)]
Folder = Annotated[str, Scalar(folder_name)]
UrlOrFolder = Annotated[str, Scalar(url_or_folder)]
GitName = Annotated[str, Scalar(_git_name)]


@dataclass(frozen=True, kw_only=True)
class Destinations(Section):
    index: ServerUrl | None = key(None, "The upload URL of a Python index, such as `https://upload.pypi.org/legacy/`.")
    check_url: ServerUrl | None = key(
        None, "That index's simple API, which says what it has. By default, worked out from `index`."
    )
    nuget_feed: UrlOrFolder | None = key(None, "The URL of a NuGet feed's `index.json`, or a folder.")
    nuget_user: str | None = key(None, "The account that made the feed's trusted publishing policy.")
    static_index: Folder | None = key(None, "A folder to keep a static Python index in.")
    allow_http: bool = key(False, "Talk to other machines without TLS, credentials included.")


@dataclass(frozen=True, kw_only=True)
class Publish(Destinations):
    nightly: Destinations = key(Destinations, "Where nightlies go. They take nothing from the keys for releases.")


@dataclass(frozen=True, kw_only=True)
class Docs(Section):
    command: CommandLine | tuple[str, ...] = key(
        (), "One command, or a list of its words, that writes the pages into `{out}`. It may use `{version}`."
    )
    requires: tuple[RequirementText, ...] = key((), "Python packages for the command's own environment.")
    directory: SourcePath = key(".", "The folder that the command runs in.")
    branch: GitName = key("gh-pages", "The branch that holds the pages.")
    remote: GitName = key("origin", "The git remote that has that branch.")

    @property
    def words(self) -> list[str]:
        return words_of(self.command)


def destinations_of(publish: Publish, *, nightly: bool) -> Destinations:
    return publish.nightly if nightly else publish


def has_destination(publish: Publish, *, nightly: bool) -> bool:
    """Whether the manifest says where a nightly, or a release, goes."""
    chosen = destinations_of(publish, nightly=nightly)
    return bool(chosen.index or chosen.nuget_feed or chosen.static_index)


def secret_names(publish: Publish, *, nightly: bool) -> tuple[str, ...]:
    """The variables that a pipeline hands to `provisor publish`. Any of them may be empty."""
    chosen = destinations_of(publish, nightly=nightly)
    index = (INDEX_USERNAME, INDEX_PASSWORD) if chosen.index else ()
    return (*index, *((NUGET_API_KEY, NUGET_USERNAME, NUGET_PASSWORD) if is_url(chosen.nuget_feed or "") else ()))


def id_token_name(audience: str) -> str:
    """The variable in which twine and Provisor look for GitLab's token."""
    return re.sub(r"[^A-Z0-9_]|^\d", "_", audience.upper()) + "_ID_TOKEN"


def id_tokens(publish: Publish, *, nightly: bool) -> dict[str, str]:
    """The audience of each token for trusted publishing, by its variable on GitLab."""
    chosen = destinations_of(publish, nightly=nightly)
    audience = PYPI_AUDIENCES.get(urlsplit(chosen.index or "").hostname or "")
    tokens = {id_token_name(audience): audience} if audience else {}
    return tokens | ({NUGET_ID_TOKEN: NUGET_AUDIENCE} if chosen.nuget_user and is_url(chosen.nuget_feed or "") else {})


def uses_trusted_publishing(publish: Publish, *, nightly: bool) -> bool:
    chosen = destinations_of(publish, nightly=nightly)
    return bool(chosen.index or chosen.nuget_user)
