"""Finds the release before this one, and compares the two."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from provisor.manifest.values import origin
from provisor.planning.model import Plan
from provisor.planning.versions import try_version
from provisor.release.diff.compare import compare_releases
from provisor.release.diff.model import Diff
from provisor.release.index import read_index
from provisor.release.packages import ReleaseFile, last_before, list_release_files
from provisor.release.previous.published import Published, feed_kinds, parse_pin
from provisor.support.errors import UsageError
from provisor.support.events import Reporter
from provisor.support.files import display

LATEST = "latest"


@dataclass(frozen=True)
class Previous:
    label: str
    packages: Sequence[ReleaseFile]
    kinds: Collection[str] | None = None
    """The kinds of package that its source could hold; None for all."""

    def compared_with(
        self, packages: Sequence[ReleaseFile], version: str, max_growth: str, reporter: Reporter, *, is_whole: bool
    ) -> Diff:
        """A part of a release says nothing of the packages and the platforms that it leaves out."""
        own = [package for package in packages if self.kinds is None or package.kind in self.kinds]
        diff = compare_releases(self.packages, own, (self.label, version), max_growth, reporter)
        kept = tuple(risk for risk in diff.risks if risk.kind not in ("package", "platform"))
        return diff if is_whole else replace(diff, risks=kept, removed=())


def find_previous(given: str, base: Path, plan: Plan, published: Published) -> Previous | None:
    """`given` is a folder from `base`, name==version, a version, or "latest". None if that holds no release."""
    if (base / given).is_dir():
        return _in_folder(base / given, plan.context.version)
    pin, wanted = parse_pin(given), try_version(given)
    if pin and canonicalize_name(pin[0]) != canonicalize_name(plan.project.name or ""):
        packages = published.pinned(*pin)
        return Previous(pin[1], packages, ("wheel", "sdist"))
    wanted = try_version(pin[1]) if pin else wanted
    if wanted is None and given != LATEST:
        if origin(given):
            return None  # The manifest names the same folder for the first release as for the others.
        raise UsageError(f"there is no folder {display(base / given)}. Give one, a version, name==version or latest.")
    names: dict[str, dict[str, None]] = {}
    for planned in (planned for planned in plan.artifacts if planned.cell and planned.api.repository):
        names.setdefault(planned.kind, {}).update(dict.fromkeys(planned.api.published_names(planned)))
    on_index = [*dict.fromkeys([plan.project.name or "", *names["wheel"]])] if "wheel" in names else []
    on_feed = {kind: names.get(kind, ()) for kind in feed_kinds() if published.feed}
    version, packages = published.release(on_index, on_feed, wanted, plan.context.version)
    if wanted and not packages:
        raise UsageError(
            f"no package of this project has version {wanted} on the index. Check the version and release.index.",
            origin(given),
        )
    kinds = ("wheel", "sdist", *on_feed)
    return Previous(str(version), packages, kinds) if packages else None


def _in_folder(folder: Path, before: Version) -> Previous | None:
    """Of a folder that keeps several releases, the last."""
    packages = list_release_files(folder)
    versions = {package.parsed_version for package in packages if package.is_installable and package.parsed_version}
    if len(versions) > 1 and (last := last_before(versions, before)):
        packages = [package for package in packages if package.parsed_version in (last, None)]
        versions = {last}
    label = str(versions.pop()) if len(versions) == 1 else display(folder)
    with suppress(UsageError):
        # Signatures differ from release to release, and are no news.
        signatures = {item.file for item in read_index(folder).artifacts if item.signature_of}
        packages = [package for package in packages if package.file not in signatures]
    return Previous(label, packages) if any(package.kind != "extra" for package in packages) else None
