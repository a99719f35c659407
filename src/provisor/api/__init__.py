"""The typed functions that compose Provisor's steps. They print nothing, and raise ProvisorError."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from provisor.api.building import BuildResult, build
    from provisor.api.checkup import doctor
    from provisor.api.diffs import diff
    from provisor.api.documenting import docs
    from provisor.api.locking import lock
    from provisor.api.merging import merge
    from provisor.api.options import BuildOptions
    from provisor.api.pipelines import generate_pipelines
    from provisor.api.plans import plan
    from provisor.api.publishing import publish
    from provisor.api.releasing import ReleaseOptions, check_release
    from provisor.api.sdists import sdist
    from provisor.api.suites import SuiteOptions, run_suites
    from provisor.api.validation import inspect, validate
    from provisor.manifest.model import Waiver
    from provisor.planning.model import Selection
    from provisor.support.errors import ProvisorError

__all__ = [
    "BuildOptions", "BuildResult", "ProvisorError", "ReleaseOptions", "Selection", "SuiteOptions", "Waiver", "build",
    "check_release", "diff", "docs", "doctor", "generate_pipelines", "inspect", "lock", "merge", "plan", "publish",
    "run_suites", "sdist", "validate",
]  # fmt: skip
_HOMES = {
    "api.building": ("BuildResult", "build"),
    "api.checkup": ("doctor",),
    "api.diffs": ("diff",),
    "api.documenting": ("docs",),
    "api.locking": ("lock",),
    "api.merging": ("merge",),
    "api.options": ("BuildOptions",),
    "api.pipelines": ("generate_pipelines",),
    "api.plans": ("plan",),
    "api.publishing": ("publish",),
    "api.releasing": ("ReleaseOptions", "check_release"),
    "api.sdists": ("sdist",),
    "api.suites": ("SuiteOptions", "run_suites"),
    "api.validation": ("inspect", "validate"),
    "manifest.model": ("Waiver",),
    "planning.model": ("Selection",),
    "support.errors": ("ProvisorError",),
}


def __getattr__(name: str) -> object:
    # Lazy, so that a command pays only for the steps that it takes.
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"provisor.{module}"), name)
    raise AttributeError(f"module 'provisor.api' has no attribute {name!r}")
