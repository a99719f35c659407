"""Compares two packages, or each package of a release with the one that it follows."""

import filecmp
from collections.abc import Iterable, Sequence
from dataclasses import replace

from provisor.formats.spool import scratch_file
from provisor.manifest.release import RISK_KINDS
from provisor.release.diff.binaries import compare_binaries
from provisor.release.diff.contents import read_all_contents
from provisor.release.diff.coverage import lost_between, lost_within
from provisor.release.diff.files import is_same, pair_binaries, pair_members
from provisor.release.diff.metadata import compare_dependencies, compare_fields
from provisor.release.diff.model import Diff, FileChange, PackageDiff, Risk
from provisor.release.diff.risks import risks_of
from provisor.release.diff.text import MAX_TEXT, unified
from provisor.release.packages import ReleaseFile, pair_up
from provisor.support.events import Reporter


def compare_packages(
    old: ReleaseFile,
    new: ReleaseFile,
    max_growth: str,
    lost: Iterable[Risk] | None = None,
    reporter: Reporter | None = None,
) -> Diff:
    """`lost` is what the releases that the two come from have lost, where those are known."""
    package, risks = _compare(old, new, max_growth, reporter or Reporter())
    risks += lost_within([old], [new]) if lost is None else lost
    return Diff(old=old.file, new=new.file, risks=_gathered(risks), packages=(package,), is_one_package=True)


def compare_releases(
    old: Sequence[ReleaseFile], new: Sequence[ReleaseFile], labels: tuple[str, str], max_growth: str, reporter: Reporter
) -> Diff:
    """A package that has no partner is never fetched."""
    pairs = pair_up(old, new)
    packages, changed, risks = [], [], list(lost_between(old, new))
    for done, (before, after) in enumerate(pairs):
        reporter.progress(done, len(pairs), after.file)
        if after.kind == "extra":
            changed += _compare_files(before, after)
        else:
            package, found = _compare(before, after, max_growth, Reporter() if len(pairs) > 1 else reporter)
            packages.append(package)
            risks += found
    kept, followers = {before.file for before, _ in pairs}, {after.file for _, after in pairs}
    return Diff(
        old=labels[0],
        new=labels[1],
        risks=_gathered(risks),
        packages=tuple(packages),
        added=tuple(package.file for package in new if package.file not in followers),
        removed=tuple(package.file for package in old if package.file not in kept),
        changed=tuple(changed),
    )


def _gathered(risks: Iterable[Risk]) -> tuple[Risk, ...]:
    """The gravest kinds first, and what several packages have in common once."""
    gathered: dict[Risk, list[str]] = {}
    for risk in sorted(risks, key=lambda risk: RISK_KINDS.index(risk.kind)):
        gathered.setdefault(replace(risk, packages=()), []).extend(risk.packages)
    return tuple(replace(risk, packages=tuple(dict.fromkeys(files))) for risk, files in gathered.items())


def _compare_files(old: ReleaseFile, new: ReleaseFile) -> list[FileChange]:
    before, after = old.fetch(), new.fetch()
    if filecmp.cmp(before, after, shallow=False):
        return []
    sizes = before.stat().st_size, after.stat().st_size
    text = unified(before.read_bytes(), after.read_bytes(), old.file, new.file) if max(sizes) <= MAX_TEXT else None
    return [FileChange(new.file, old.file, *sizes, text)]


def _compare(
    old_package: ReleaseFile, new_package: ReleaseFile, max_growth: str, reporter: Reporter
) -> tuple[PackageDiff, list[Risk]]:
    packages = [(package.fetch(), package.kind) for package in (old_package, new_package)]
    with scratch_file() as texts:
        before, after = read_all_contents(packages, texts, reporter)
        old, new = before.artifact, after.artifact
        paired = pair_members(old, new, (old_package.version, new_package.version))
        changed, has_code = [], new.kind not in ("sdist", "symbols")
        for path, was in sorted(paired.items()):
            if not is_same(old.files[was], new.files[path]):
                old_text, new_text = before.text(was), after.text(path)
                text = None if old_text is None or new_text is None else unified(old_text, new_text, was, path)
                changed.append(FileChange(path, was, old.files[was].size, new.files[path].size, text))
        package = PackageDiff(
            old=old_package.file,
            new=new_package.file,
            old_size=old.size,
            new_size=new.size,
            added=tuple(sorted(new.files.keys() - paired.keys())),
            removed=tuple(sorted(old.files.keys() - paired.values())),
            changed=tuple(changed),
            unchanged=len(paired) - len(changed),
            metadata=tuple(compare_fields(before, after)),
            dependencies=tuple(compare_dependencies(before, after)),
            binaries=tuple(compare_binaries(old, new, pair_binaries(old, new, paired))) if has_code else (),
        )
    return package, list(risks_of(old, new, package.binaries, max_growth)) if package.differs else []
