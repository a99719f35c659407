"""Pairs the members of an old package with those of a new one."""

import re
from collections import Counter
from collections.abc import Callable, Collection

from provisor.audit.artifact import Artifact, Member
from provisor.release.packages import mask_version

_REPAIR_HASH = re.compile(r"-[0-9a-f]{8}(?:[0-9a-f]{24})?(?=[.-])")


def pair_members(old: Artifact, new: Artifact, versions: tuple[str, str]) -> dict[str, str]:
    """Map new members to their old paths, allowing for versioned folders and the hash that repair adds to a name."""
    paired = {path: path for path in new.files if path in old.files}
    for keys in (
        (_make_normalizer(old), _make_normalizer(new)),
        (_make_normalizer(old, versions[0]), _make_normalizer(new, versions[1])),
        (_strip_hash, _strip_hash),
    ):
        paired |= pair_by(old.files.keys() - paired.values(), new.files.keys() - paired.keys(), *keys)
    return paired


def pair_binaries(old: Artifact, new: Artifact, paired: dict[str, str]) -> dict[str, str]:
    """Map new binaries to their old paths, even if a version, a Python tag or a repair hash changed the name."""
    both = {path: was for path, was in paired.items() if new.files[path].binaries and old.files[was].binaries}
    taken = set(both.values())
    left = [path for path, member in old.files.items() if member.binaries and path not in taken]
    right = [path for path, member in new.files.items() if member.binaries and path not in both]
    old_key, new_key = _make_normalizer(old), _make_normalizer(new)
    return both | pair_by(
        left, right, lambda path: normalize_name(old_key(path)), lambda path: normalize_name(new_key(path))
    )


def pair_by(
    old: Collection[str], new: Collection[str], old_key: Callable[[str], str], new_key: Callable[[str], str]
) -> dict[str, str]:
    """Pair the paths whose keys are equal, and unique on each side."""
    before, after = {path: old_key(path) for path in old}, {path: new_key(path) for path in new}
    counts, new_counts = Counter(before.values()), Counter(after.values())
    by_key = {key: path for path, key in before.items()}
    return {path: by_key[key] for path, key in after.items() if counts[key] == 1 == new_counts[key]}


def normalize_name(path: str) -> str:
    folder, slash, name = path.rpartition("/")
    name = _REPAIR_HASH.sub("", name)
    name = re.sub(r"\.(cpython-[\w-]+|cp3[\w-]+|abi3t?)(?=\.(so|pyd)$)", "", name)
    name = re.sub(r"(?<=\.so)(\.\d+)+$|(\.\d+)+(?=\.dylib$)|([_-]\d+)+(?=\.dll$)", "", name)
    return re.sub(r"[^/]+\.libs$", ".libs", folder) + slash + name


def is_same(old: Member, new: Member) -> bool:
    """Return whether two members are identical. A member is left unhashed only if it differs from all others."""
    digest = old.digests.get("sha256")
    return digest is not None and (digest, old.link) == (new.digests.get("sha256"), new.link)


def _strip_hash(path: str) -> str:
    folder, slash, name = path.rpartition("/")
    return folder + slash + (_REPAIR_HASH.sub("", name) if folder.endswith(".libs") else name)


def _make_normalizer(artifact: Artifact, version: str = "") -> Callable[[str], str]:
    """Return a function that removes from a member's path the parts that differ from release to release."""
    # An sdist or an SDK archive unpacks to one folder.
    tops = {path.partition("/")[0] + path.partition("/")[1] for path in artifact.files}
    top = tops.pop() if len(tops) == 1 and not artifact.api.is_installable else ""

    def normalize(path: str) -> str:
        path = re.sub(r"^[^/]+\.(dist-info|data)/", r"\1//", path.removeprefix(top) if top.endswith("/") else path)
        folder, slash, name = path.rpartition("/")
        return artifact.reader.stable_name(path) or mask_version(folder, version) + slash + name

    return normalize
