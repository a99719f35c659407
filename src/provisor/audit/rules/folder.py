"""What `provisor release` finds in a folder as a whole. The checks are its own; here they are explained."""

from provisor.audit.findings import Severity
from provisor.audit.registry import RuleInfo, load_rules

CHANGE_PREFIX = "diff-"
_ERRORS = {
    "release-missing": "A package that the plan calls for, or a file of `release.extra-files`, is not in the release's "
    "folder. For a managed package that is not `required`, it is a warning.",
    "release-unexpected": "A file in the release's folder has another version or is not in the plan. It is most often "
    "what an earlier build left. Files in a subfolder get a warning.",
    "release-duplicate": "Two files fill one place in the plan, such as a `linux` and a `manylinux` wheel.",
    "release-sdist": "The source distribution does not build a whole wheel, so an install from source would fail.",
    "release-signing": "The signing command failed or spoiled a package, or a detached signature is lost.",
}
_CHANGES = {
    "package": "A package of the previous release is gone",
    "platform": "A platform of the previous release is gone",
    "python": "A Python that the previous release served is no longer served",
    "architecture": "A GPU that the previous release served has lost its code",
    "floor": "The release needs a newer system than the previous one did",
    "library": "A library of the previous release is gone, or has another soname",
    "symbol": "A library no longer exports a symbol that it did in the previous release",
    "dependency": "Users must provide something that they did not need for the previous release",
    "size": "A package has grown by more than `release.max-growth`",
}
FOLDER_RULES = {
    topic.id: topic
    for topic in (
        *(RuleInfo(name, Severity.ERROR, text) for name, text in _ERRORS.items()),
        RuleInfo(
            "release-commit",
            Severity.WARNING,
            "A wheel or the source distribution says that it was built from another commit than the project's.",
        ),
        *(
            RuleInfo(
                CHANGE_PREFIX + kind,
                Severity.NOTE,
                f"{text}. It is an error if `release.fail-on` has `{kind}`, and `release.accept` lets it pass.",
            )
            for kind, text in _CHANGES.items()
        ),
    )
}


def all_rules() -> dict[str, RuleInfo]:
    """Every id that a finding can have."""
    return dict(sorted({**load_rules(), **FOLDER_RULES}.items()))


def how_to_accept(name: str) -> str:
    if name.startswith(CHANGE_PREFIX):
        return f'--accept "{name.removeprefix(CHANGE_PREFIX)}:GLOB=REASON"'
    return f'--waive "{name}:PATH=REASON"'
