"""Parse PEP 440 versions, and derive dev, nightly and CMake versions from them."""

from contextlib import suppress
from datetime import UTC, datetime

from packaging.version import InvalidVersion, Version

from provisor.manifest.values import origin
from provisor.support.errors import Location, UsageError


def parse_version(text: str, where: Location | None = None) -> Version:
    try:
        return Version(text)
    except InvalidVersion:
        message = f'"{text.strip()[:60]}" is not a PEP 440 version. Write it as 1.4.0, 1.4.0rc1 or 1.4.0.dev3.'
        raise UsageError(message, where or origin(text)) from None


def with_dev(version: Version, number: int | None) -> Version:
    """Return the version with this dev number, or with none, and with no local part."""
    released = version.public.partition(".dev")[0]
    return Version(released if number is None else f"{released}.dev{number}")


def nightly_version(version: Version, pattern: str, timestamp: int) -> Version:
    return with_dev(version, int(datetime.fromtimestamp(timestamp, UTC).strftime(pattern).removeprefix("dev")))


def version_after_tag(tag: Version, commits: int) -> Version:
    """Return the version of a commit after a tag: a dev version of the next release."""
    if tag.dev is not None:
        return with_dev(tag, tag.dev + commits)
    if tag.pre is not None:
        return Version(f"{tag.base_version}{tag.pre[0]}{tag.pre[1] + 1}.dev{commits}")
    *head, last = tag.release
    return Version(f"{tag.epoch}!{'.'.join(map(str, [*head, last + 1]))}.dev{commits}")


def cmake_version(version: Version) -> str:
    """Return the version in the form that `project(VERSION)` accepts: up to four numbers."""
    return ".".join(map(str, version.release[:4]))


def try_version(text: str) -> Version | None:
    with suppress(InvalidVersion):
        return Version(text)
    return None
