"""Which version and commit a folder of sources has, from a file or from git."""

import re
from contextlib import suppress
from pathlib import Path

from packaging.version import InvalidVersion, Version

from provisor.manifest.values import origin
from provisor.planning import versions
from provisor.support.errors import Location, UsageError
from provisor.support.files import display, read_text
from provisor.support.process import capture_output


def last_commit(folder: Path) -> tuple[str | None, int | None]:
    # The history of this folder: an sdist that is unpacked inside some other repository has none.
    if not capture_output("git", "log", "-1", "--format=%H", "--", ".", cwd=folder):
        return None, None
    commit, _, date = (
        capture_output("git", "log", "-1", "--no-show-signature", "--format=%H %ct", cwd=folder) or ""
    ).partition(" ")
    return (commit, int(date)) if date.isdigit() else (None, None)


def version_in_file(path: Path, pattern: str | None, named_at: Location | None) -> Version:
    text = read_text(path, named_at)
    if pattern:
        match = re.search(pattern, text, re.M)
        if not match:
            raise UsageError(f"the pattern matches nothing in {display(path)}. Correct it.", origin(pattern))
        found, start = ".".join(filter(None, match.groups())), match.start()
    else:
        lines = list(re.finditer(r"^[ \t]*([^#\s].*)", text, re.M))
        if len(lines) != 1:
            raise UsageError(
                f"the file has {len(lines) or 'no'} lines of text. Keep the version alone in it, "
                "or give project.version a `pattern` that finds it.",
                Location(display(path), text.count("\n", 0, lines[1].start()) + 1 if lines else 1),
            )
        found, start = lines[0][1], lines[0].start()
    return versions.parse_version(found, Location(display(path), text.count("\n", 0, start) + 1))


def version_from_tags(folder: Path, prefix: str | None, *, nightly: bool) -> Version | None:
    if last_commit(folder)[0] is None:
        return None
    globs = [f"--match={start}[0-9]*" for start in (["v", ""] if prefix is None else [prefix])]
    while described := capture_output("git", "describe", "--tags", "--long", *globs, cwd=folder):
        tag, commits, _ = described.rsplit("-", 2)
        try:
            version = Version(tag.removeprefix(prefix or ""))
        except InvalidVersion:
            globs.append(f"--exclude={tag}")
            continue
        # With two version tags on one commit, such as the last candidate and the release, the later counts.
        for other in (capture_output("git", "tag", "--points-at", f"{tag}^{{commit}}", cwd=folder) or "").split():
            with suppress(InvalidVersion):
                version = (
                    max(version, Version(other.removeprefix(prefix or "")))
                    if other.startswith(prefix or "")
                    else version
                )
        # A nightly of a tagged commit must still sort after the release.
        return versions.after_tag(version, int(commits)) if int(commits) or nightly else version
    return None
