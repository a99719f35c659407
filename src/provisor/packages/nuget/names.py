"""NuGet's spellings of ids and versions."""

from __future__ import annotations

import re
from typing import Annotated

from packaging.version import Version

from provisor.manifest.values import matching_scalar
from provisor.support.errors import Location, UsageError

_LABELS = {"a": "alpha", "b": "beta", "rc": "rc"}


# NuGet holds each number in an Int32, and compares a label that does not fit as text.
_LARGEST_NUMBER = 2**31 - 1


def nuget_version(version: Version, where: Location | None = None) -> str:
    """The SemVer 2 version that sorts among its kind as `version` does among PEP 440 versions.

    SemVer sorts labels by alphabet, which would put dev after alpha and beta. It sorts a number before
    any word, though, so a dev version's label starts with 0. A dev version of rc2 follows rc1.
    """

    def refuse(cause: str, fix: str) -> UsageError:
        return UsageError(f"version {version} cannot keep its order on NuGet: {cause}. {fix}.", where)

    release = [*version.release, 0, 0]
    while len(release) > 3 and release[-1] == 0:
        release.pop()
    if version.epoch:
        raise refuse("NuGet has no epochs", "Raise the major version instead")
    if version.post is not None:
        raise refuse("NuGet has no post-releases", "Raise the last number instead")
    if version.local:
        raise refuse('NuGet ignores what follows "+"', "Use a dev version instead")
    if len(release) > 4:
        raise refuse("NuGet takes four numbers at most", "Drop the others")
    if max(*release, version.dev or 0, version.pre[1] if version.pre else 0) > _LARGEST_NUMBER:
        raise refuse(f"NuGet's numbers end at {_LARGEST_NUMBER}", "Use a shorter number or nightly pattern")

    label = ""
    if version.pre and version.dev is not None:
        kind, number = version.pre
        if number == 0:
            raise refuse(f"no label sorts just before {_LABELS[kind]}.0", "Number pre-releases from 1")
        label = f"-{_LABELS[kind]}.{number - 1}.dev.{version.dev}"
    elif version.pre:
        label = f"-{_LABELS[version.pre[0]]}.{version.pre[1]}"
    elif version.dev is not None:
        label = f"-0.dev.{version.dev}"
    return ".".join(map(str, release)) + label


def from_nuget(text: str) -> Version | None:
    """The version that `nuget_version` maps to `text`, if there is one."""
    match = re.fullmatch(r"(\d+(?:\.\d+)*)(?:-(?:(alpha|beta|rc)\.(\d+)|0(?=\.dev))(?:\.dev\.(\d+))?)?", text)
    if not match:
        return None
    release, label, number, dev = match.groups()
    pre = f"{label}{int(number) + (dev is not None)}" if label else ""
    return Version(release + pre + (f".dev{dev}" if dev else ""))


_LABEL = r"(?:0|[1-9]\d*|\d*[A-Za-z-][0-9A-Za-z-]*)"


_VERSION = re.compile(
    rf"(\d{{1,10}}(?:\.\d{{1,10}}){{0,3}})(-{_LABEL}(?:\.{_LABEL})*)?(\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?",
    re.ASCII,
)


def normal_version(text: str) -> str | None:
    """The spelling by which NuGet compares versions, or None for one that it cannot parse."""
    match = _VERSION.fullmatch(text.strip())
    numbers = [*map(int, match[1].split(".")), 0, 0, 0][:4] if match else []
    if not match or max(numbers) >= 2**31:
        return None
    return ".".join(map(str, numbers if numbers[3] else numbers[:3])) + (match[2] or "").lower()


def part_id(identifier: str, rid: str) -> str:
    """The package of one operating system's libraries, when all of them are too large for one."""
    system = rid.partition("-")[0]
    return f"{identifier}.{ {'win': 'Windows', 'osx': 'MacOS'}.get(system, system.capitalize()) }"


NuGetId = Annotated[str, matching_scalar(r"[A-Za-z0-9_]+([.-][A-Za-z0-9_]+)*", "a NuGet id, such as Company.Product")]
