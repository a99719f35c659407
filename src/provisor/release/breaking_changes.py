"""Which changes since the previous release fail this one."""

from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase

from provisor.audit.findings import Finding, Severity
from provisor.audit.registry import listed
from provisor.manifest.release import Accepted, RiskKind
from provisor.manifest.values import origin
from provisor.release.diff.model import Risk
from provisor.support.errors import UsageError

RULE_PREFIX = "diff-"
_FIXES: dict[RiskKind, str] = {
    "package": "Build it again",
    "platform": "Put the platform back in the manifest",
    "python": "Put that Python back in wheel.pythons",
    "architecture": "Put it back in the provider's architectures",
    "floor": "Build with the earlier toolchain and targets",
    "library": "Keep the library and its soname",
    "symbol": "Export the symbols again",
    "dependency": "Bundle the library or keep the extra",
    "size": "See what grew with `provisor inspect`",
}


def check_accepted(accepted: Iterable[Accepted]) -> None:
    for item in accepted:
        if not item.reason.strip():
            raise UsageError(f"the accepted {item.risk} change has no reason. Say why it is safe.", origin(item.reason))


def check_breaking_changes(
    risks: Iterable[Risk], failing: Collection[str], accepted: Sequence[Accepted], folder: str
) -> tuple[list[Finding], list[Finding]]:
    """The findings that stand, and those that are accepted. A kind that fails nothing is a note."""
    standing: list[Finding] = []
    waived: list[Finding] = []
    for risk in risks:
        reason = _reason(risk, [item for item in accepted if item.risk == risk.kind])
        fix = f"{_FIXES[risk.kind]}, or if this is meant, tell users and list it under release.accept."
        severity = Severity.ERROR if risk.kind in failing else Severity.NOTE
        where = f"{listed(risk.packages, 2)}:"
        finding = Finding(RULE_PREFIX + risk.kind, severity, folder, where, risk.message, fix, reason)
        (waived if reason else standing).append(finding)
    return standing, waived


def _reason(risk: Risk, accepted: Sequence[Accepted]) -> str | None:
    """Every one of its subjects must be covered, or else every one of its packages."""

    def why(name: str) -> str | None:
        fitting = (item for item in accepted if any(fnmatchcase(name, glob) for glob in item.match or ["*"]))
        return next((item.reason for item in fitting), None)

    for names in (risk.subjects, risk.packages):
        reasons = list(map(why, names))
        if reasons and all(reasons):
            return " ".join(dict.fromkeys(map(str, reasons)))
    return None
