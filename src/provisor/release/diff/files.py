"""Which member of the old package is which of the new."""

import re
from collections import Counter
from collections.abc import Callable, Collection

from provisor.audit.artifact import Artifact, Member
from provisor.release.packages import without_version

_BY_REPAIR = re.compile(r"-[0-9a-f]{8}(?:[0-9a-f]{24})?(?=[.-])")


def pair_members(old: Artifact, new: Artifact, versions: tuple[str, str]) -> dict[str, str]:
    """The old path of each new member that has one.

    It is the same, but for a folder that is named after the version, or the hash that repair gives a bundled library.
    """
    paired = {path: path for path in new.files if path in old.files}
    old_top, new_top = _top(old), _top(new)
    for old_key, new_key in (
        (lambda path: _placeless(old, path, old_top, ""), lambda path: _placeless(new, path, new_top, "")),
        (
            lambda path: _placeless(old, path, old_top, versions[0]),
            lambda path: _placeless(new, path, new_top, versions[1]),
        ),
        (_unhashed, _unhashed),
    ):
        paired |= pair_by(old.files.keys() - paired.values(), new.files.keys() - paired.keys(), old_key, new_key)
    return paired


def pair_binaries(old: Artifact, new: Artifact, paired: dict[str, str]) -> dict[str, str]:
    """Also those whose names changed with a version, a Python or the hash that repair adds."""
    both = {path: was for path, was in paired.items() if new.files[path].binaries and old.files[was].binaries}
    taken = set(both.values())
    left = [path for path, member in old.files.items() if member.binaries and path not in taken]
    right = [path for path, member in new.files.items() if member.binaries and path not in both]
    old_top, new_top = _top(old), _top(new)
    return both | pair_by(
        left,
        right,
        lambda path: plain_name(_placeless(old, path, old_top, "")),
        lambda path: plain_name(_placeless(new, path, new_top, "")),
    )


def pair_by(
    old: Collection[str], new: Collection[str], old_key: Callable[[str], str], new_key: Callable[[str], str]
) -> dict[str, str]:
    """Only where a key is one file's on each side."""
    before, after = {path: old_key(path) for path in old}, {path: new_key(path) for path in new}
    counts, new_counts = Counter(before.values()), Counter(after.values())
    by_key = {key: path for path, key in before.items()}
    return {path: by_key[key] for path, key in after.items() if counts[key] == 1 == new_counts[key]}


def plain_name(path: str) -> str:
    folder, slash, name = path.rpartition("/")
    name = _BY_REPAIR.sub("", name)
    name = re.sub(r"\.(cpython-[\w-]+|cp3[\w-]+|abi3t?)(?=\.(so|pyd)$)", "", name)
    name = re.sub(r"(?<=\.so)(\.\d+)+$|(\.\d+)+(?=\.dylib$)|([_-]\d+)+(?=\.dll$)", "", name)
    return re.sub(r"[^/]+\.libs$", ".libs", folder) + slash + name


def is_same(old: Member, new: Member) -> bool:
    """A member that was not hashed is known to be like no other."""
    digest = old.digests.get("sha256")
    return digest is not None and (digest, old.link) == (new.digests.get("sha256"), new.link)


def _top(artifact: Artifact) -> str:
    """The one folder that an sdist or an SDK archive unpacks to."""
    tops = {path.partition("/")[0] + path.partition("/")[1] for path in artifact.files}
    top = tops.pop() if len(tops) == 1 and not artifact.api.is_installable else ""
    return top if top.endswith("/") else ""


def _unhashed(path: str) -> str:
    folder, slash, name = path.rpartition("/")
    return folder + slash + (_BY_REPAIR.sub("", name) if folder.endswith(".libs") else name)


def _placeless(artifact: Artifact, path: str, top: str, version: str) -> str:
    path = re.sub(r"^[^/]+\.(dist-info|data)/", r"\1//", path.removeprefix(top))
    if stable := artifact.reader.stable_name(path):
        return stable
    folder, slash, name = path.rpartition("/")
    return without_version(folder, version) + slash + name
