"""`provisor publish`: select the destinations, check the folder and upload its packages."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from provisor.manifest.publishing import Destinations, is_url, parse_folder, parse_location, parse_url
from provisor.project.context import load_optional_project, load_templates
from provisor.publishing.delivery import Delivery, deliver
from provisor.publishing.packages import list_repositories, read_checked_packages
from provisor.publishing.transport import Session, check_secure
from provisor.release.index import read_index
from provisor.support.errors import UsageError
from provisor.support.events import Reporter
from provisor.support.files import display

DEFAULT_RETRIES = 6


@dataclass(frozen=True)
class PublishResult:
    name: str
    version: str
    nightly: bool
    dry_run: bool
    files: tuple[Delivery, ...]
    """In the order in which they are published."""

    def to_json(self) -> dict[str, Any]:
        return {"format": 1, **asdict(self), "files": [asdict(item) for item in self.files]}


def publish(
    folder: Path | str = "dist",
    *,
    project: Path | str | None = None,
    manifest: Path | str | None = None,
    index: str | None = None,
    check_url: str | None = None,
    nuget_feed: Path | str | None = None,
    nuget_user: str | None = None,
    static_index: Path | str | None = None,
    allow_http: bool = False,
    retries: int = DEFAULT_RETRIES,
    dry_run: bool = False,
    reporter: Reporter | None = None,
) -> PublishResult:
    """Publish a folder that `release` has passed. If any destination is given here, the manifest's are not used."""
    folder, reporter = Path(folder), reporter or Reporter()
    if retries < 0:
        raise UsageError(f"--retries is {retries}. Give 0 or more.")
    given = Destinations(
        index=_parse_flag("--index", index, parse_url),
        nuget_feed=_parse_flag("--nuget-feed", nuget_feed, parse_location),
        static_index=_parse_flag("--static-index", static_index, parse_folder),
    )
    release = read_index(folder)
    source, loaded = load_optional_project(project, manifest)
    selected, base = given, Path()
    if loaded and given == Destinations():
        selected, base = loaded.publish.select(nightly=release.nightly), source
    if not (selected.index or selected.nuget_feed or selected.static_index):
        section = "publish.nightly" if release.nightly else "publish"
        raise UsageError(
            f"no destination is named for a {'nightly' if release.nightly else 'release'}, and there is no default. "
            f"Give --index, --nuget-feed or --static-index, or those keys under `{section}` in the manifest."
        )
    selected = replace(
        selected,
        check_url=_parse_flag("--check-url", check_url, parse_url) or selected.check_url,
        nuget_user=nuget_user or selected.nuget_user,
    )
    session = Session(reporter, retries=retries, allow_http=allow_http or selected.allow_http)
    templates = load_templates(source, loaded)
    for url in filter(is_url, [selected.index or "", selected.check_url or "", selected.nuget_feed or ""]):
        check_secure(url, allow_http=session.allow_http)
    targets = [
        target for item in list_repositories() for target in item.destinations(selected, base, templates, session)
    ]
    # Folders come first, since what they receive can be removed if a later upload fails.
    targets.sort(key=lambda target: is_url(target.place))
    with reporter.step("Check the folder"):
        packages = read_checked_packages(folder, release)
    if not any(package.kind in target.package_kinds for package in packages for target in targets):
        places = " or ".join(target.place for target in targets)
        raise UsageError(f"{display(folder)} has no package for {places}. Check the folder and the destinations.")
    files = deliver(packages, targets, session, dry_run=dry_run)
    return PublishResult(release.name, release.version, release.nightly, dry_run, tuple(files))


def _parse_flag(flag: str, value: Path | str | None, parse: Callable[[str], str]) -> str | None:
    try:
        return None if value is None else parse(str(value))
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from None
