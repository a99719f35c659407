"""The public functions and types. The functions print nothing, and raise ProvisorError."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from provisor.adopt.initializing import InitResult, init
    from provisor.audit.validate import inspect, validate
    from provisor.builder.build import BuildResult, build
    from provisor.builder.merge import merge
    from provisor.builder.options import BuildOptions
    from provisor.ci.generate import generate_pipelines
    from provisor.manifest.model import Waiver
    from provisor.packages.sdist.packer import sdist
    from provisor.planning.model import Selection
    from provisor.project.plans import plan
    from provisor.publishing.docs import docs
    from provisor.publishing.publish import publish
    from provisor.release.check import ReleaseOptions, check_release
    from provisor.release.diff.command import diff
    from provisor.support.errors import ProvisorError
    from provisor.support.events import Reporter
    from provisor.testing.suites import SuiteOptions, run_suites
    from provisor.toolchains.doctor import doctor
    from provisor.toolchains.locking import lock

__all__ = [
    "BuildOptions", "BuildResult", "InitResult", "ProvisorError", "ReleaseOptions", "Reporter", "Selection",
    "SuiteOptions", "Waiver", "build", "check_release", "diff", "docs", "doctor", "generate_pipelines", "init",
    "inspect", "lock", "merge", "plan", "publish", "run_suites", "sdist", "validate",
]  # fmt: skip

_MODULES = {
    "adopt.initializing": ("InitResult", "init"),
    "audit.validate": ("inspect", "validate"),
    "builder.build": ("BuildResult", "build"),
    "builder.merge": ("merge",),
    "builder.options": ("BuildOptions",),
    "packages.sdist.packer": ("sdist",),
    "ci.generate": ("generate_pipelines",),
    "manifest.model": ("Waiver",),
    "planning.model": ("Selection",),
    "project.plans": ("plan",),
    "publishing.docs": ("docs",),
    "publishing.publish": ("publish",),
    "release.check": ("ReleaseOptions", "check_release"),
    "release.diff.command": ("diff",),
    "support.errors": ("ProvisorError",),
    "support.events": ("Reporter",),
    "testing.suites": ("SuiteOptions", "run_suites"),
    "toolchains.doctor": ("doctor",),
    "toolchains.locking": ("lock",),
}


def __getattr__(name: str) -> object:
    """Import a public name on first use, so that a command loads only the code that it runs."""
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"provisor.{module}"), name)
    raise AttributeError(f"module 'provisor' has no attribute {name!r}")
