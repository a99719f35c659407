"""Publishes wheels and sdists to a Python index (https://docs.pypi.org/api/upload/) or to a static one."""

import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from provisor.formats.archive import FormatError
from provisor.formats.wheel import parse_name
from provisor.manifest.publishing import INDEX_PASSWORD, INDEX_USERNAME, PYPI_AUDIENCES, Destinations
from provisor.packages.interface import PackageRepository
from provisor.publishing.delivery import Destination, Presence, resolve_destination
from provisor.publishing.packages import PublishFile, RegistryMetadata, read_metadata_file
from provisor.publishing.static_index import StaticIndex
from provisor.publishing.transport import (
    Headers,
    RefreshingToken,
    Session,
    form_body,
    read_variable,
    request_index_token,
)
from provisor.release.previous.downloading import SIMPLE_TYPES, IndexLink, parse_links
from provisor.support.errors import PrerequisiteError, WorkError
from provisor.support.files import sha256_of
from provisor.support.templates import Templates
from provisor.support.urls import redact_url, same_host

_CREDENTIALS = (
    f"Set {INDEX_PASSWORD} to a token that may upload this project, and {INDEX_USERNAME} if the index needs a name. "
    'For trusted publishing, give the job "id-token: write" on GitHub, or `id_tokens` on GitLab.'
)
# How PyPI, GitLab, Nexus and Artifactory say that a name is in use.
_TAKEN = re.compile(r"already exist|already been taken|updating asset|overwrite artifact", re.I)
# Where the form's name for a field is not the one that `packaging` has.
_FORM_NAMES = {"platforms": "platform", "supported_platforms": "supported_platform", "license_files": "license_file"}


def simple_url(upload_url: str) -> str:
    if urlsplit(upload_url).hostname == "upload.pypi.org":
        return "https://pypi.org/simple/"
    parts = urlsplit(upload_url)
    return parts._replace(path=re.sub(r"/(legacy|upload|simple)$", "", parts.path.rstrip("/")) + "/simple/").geturl()


def make_form_fields(package: PublishFile) -> list[tuple[str, str]]:
    is_wheel = package.kind == "wheel"
    fields = [
        (":action", "file_upload"),
        ("protocol_version", "1"),
        ("filetype", "bdist_wheel" if is_wheel else "sdist"),
        ("pyversion", ".".join(parse_name(package.file).pythons) if is_wheel else "source"),
        ("sha256_digest", package.sha256),
    ]
    for name, value in parse_email(package.metadata)[0].items():
        if isinstance(value, dict):
            value = [f"{label}, {url}" for label, url in value.items()]
        elif name == "keywords" and isinstance(value, list):
            value = ", ".join(value)
        fields += [(_FORM_NAMES.get(name, name), str(item)) for item in (value if isinstance(value, list) else [value])]
    return fields


class PythonIndex:
    kind = "index"
    package_kinds: tuple[str, ...] = ("wheel", "sdist")

    def __init__(self, url: str, check_url: str | None, session: Session) -> None:
        self.place, self._session = url, session
        self._simple = (check_url or simple_url(url)).rstrip("/") + "/"
        self._pages: dict[str, dict[str, IndexLink]] = {}
        self._is_stale = False
        self._first_sent: PublishFile | None = None
        password = read_variable(INDEX_PASSWORD)
        self._login = session.basic_auth(read_variable(INDEX_USERNAME) or "__token__", password) if password else {}
        self._token = RefreshingToken(lambda: request_index_token(session, url))

    def _download_auth(self, url: str) -> Headers:
        return self._login if same_host(url, self.place) else {}

    def _upload_auth(self) -> Headers:
        return self._login or (self._session.basic_auth("__token__", token) if (token := self._token()) else {})

    def _list_files(self, name: str) -> dict[str, IndexLink]:
        url = f"{self._simple}{name}/"
        headers = {"Accept": SIMPLE_TYPES, "Cache-Control": "no-cache", **self._download_auth(url)}
        page = self._session.get(url, headers, stay=True)
        # Private indexes redirect to PyPI for a project that they lack, and PyPI's files are not theirs.
        if page.status == 404 or 300 <= page.status < 400:
            return {}
        if not page.ok:
            raise self._session.make_error(page, f"see which files of {name} the index has", _CREDENTIALS)
        try:
            return {link.file: link for link in parse_links(page.content, page.url)}
        except FormatError as error:
            raise WorkError(f"{redact_url(page.url)} {error}. Name that with --check-url.") from None

    def find(self, package: PublishFile) -> Presence:
        if self._is_stale or package.name not in self._pages:
            self._pages[package.name] = self._list_files(package.name)
        if (link := self._pages[package.name].get(package.file)) is None:
            return Presence.ABSENT
        return Presence.SAME if (link.sha256 or self._hash_url(link.url)).lower() == package.sha256 else Presence.OTHER

    def _hash_url(self, url: str) -> str:
        with TemporaryDirectory(prefix="provisor-") as scratch:
            response = self._session.get(url, self._download_auth(url), into=Path(scratch, "file"))
            if response.status != 200:
                raise self._session.make_error(response, "compare with the published file", _CREDENTIALS)
            return sha256_of(Path(scratch, "file"))

    def sign_in(self) -> None:
        # Other indexes may take uploads from anyone.
        if not self._upload_auth() and urlsplit(self.place).hostname in PYPI_AUDIENCES:
            raise PrerequisiteError(f"there are no credentials for {self.place}. {_CREDENTIALS}")

    def put(self, package: PublishFile) -> bool:
        body = form_body(make_form_fields(package), "content", package, self._session.reporter)
        response = self._session.send("POST", self.place, self._upload_auth, body)
        if response.ok:
            self._first_sent = self._first_sent or package
            return True
        if response.status == 409 or (
            response.status in (400, 403) and _TAKEN.search(f"{response.reason} {response.text}")
        ):
            self._is_stale = True
            return False
        raise self._session.make_error(response, f"upload {package.file}", _CREDENTIALS)

    def finish(self) -> None:
        """Warn if an upload is not listed, since a wrong URL for the simple API looks like an empty index."""
        sent = self._first_sent
        if (
            sent
            and urlsplit(self.place).hostname not in PYPI_AUDIENCES
            and sent.file not in self._list_files(sent.name)
        ):
            self._session.reporter.warn(
                f"{self._simple} does not list {sent.file} yet. If that is not this index's simple API, name it "
                "with --check-url, or a later run cannot tell what is published."
            )


class PythonRepository(PackageRepository):
    def read_metadata(self, path: Path, kind: str) -> RegistryMetadata:
        text = read_metadata_file(path, r"[^/]+/PKG-INFO" if kind == "sdist" else r"[^/]+\.dist-info/METADATA")
        fields, _ = parse_email(text)
        needs: set[str] = set()
        extra_needs: set[str] = set()
        for item in map(Requirement, fields.get("requires_dist", ())):
            (extra_needs if re.search(r"\bextra\b", str(item.marker)) else needs).add(canonicalize_name(item.name))
        name, version = canonicalize_name(fields.get("name", "")), fields.get("version", "")
        return RegistryMetadata(
            name=name, version=version, metadata=text, needs=frozenset(needs), extra_needs=frozenset(extra_needs)
        )

    def destinations(
        self, chosen: Destinations, base: Path, templates: Templates, session: Session
    ) -> Iterator[Destination]:
        if chosen.static_index:
            yield StaticIndex(resolve_destination(base, chosen.static_index), templates, session.reporter)
        if chosen.index:
            yield PythonIndex(chosen.index, chosen.check_url, session)
